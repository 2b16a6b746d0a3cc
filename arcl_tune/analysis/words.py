"""Names, numbers and lists as they are written in the report and the terminal."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from arcl_tune.config.keys import Values, format_point, is_plugins_own
from arcl_tune.config.section import Section
from arcl_tune.config.settings import KINDS, Settings
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.threats import NORM_LABELS
from arcl_tune.metrics import METRICS
from arcl_tune.study.store.snapshot import Trial

SCENARIO_NAMES = {"class_il": "class-IL", "task_il": "task-IL"}
SPLIT_NAMES = {"val": "validation", "test": "test"}
_ATTACK_NAMES = {"autoattack": "AutoAttack", "rays": "RayS", "pgd": "second PGD-20", "faa": "FAA"}


def metric_name(metric: str, beside: str = "") -> str:
    """A metric's name for readers. Its scenario is left out if `beside` ends with it."""
    _, scenario, name = metric.split("/")
    label = METRICS[name].label if name in METRICS else attack_name(name)
    return label if beside.endswith(scenario) else f"{SCENARIO_NAMES[scenario]} {label}"


def attack_name(attack: str, steps: int | None = None) -> str:
    """An attack's name for readers, from its key in a run, or from its name and its steps."""
    name, _, count = attack.rpartition("_")
    if count.isdigit():
        attack, steps = name, int(count)
    if steps:
        return f"PGD-{steps}" if attack == "pgd" else f"{attack} PGD-{steps}"
    return " ".join(_ATTACK_NAMES.get(word, word) for word in attack.split("_"))


def setting_name(key: str, trials: Iterable[Trial] = ()) -> str:
    """A setting's name for readers, such as "AFLC's α", "β of TRADES and MART" or "buffer size".

    The trials tell whose setting it is. No two keys get the same name. A plug-in's own setting
    keeps its key, as does one that the trials' methods name differently.
    """
    section, _, field = key.partition(".")
    kind, read = KINDS.get(section), [t.record.settings for t in trials if key in t.record.settings]
    if any(is_plugins_own(key, values) for values in read):
        return key
    models: list[Any]
    if kind and kind.owns(key):
        used = {values[kind.key] for values in read}
        models = [model for name, model in kind.built_in.items() if name in used or not used]
    else:
        models = [kind.base if kind else Settings.model_fields[section].annotation]
    models = [model for model in models if field in model.model_fields]
    owners = list(filter(None, map(_title, models)))
    if field == "enabled" and len(owners) == 1 and not kind:
        return owners[0]
    titles = {model.model_fields[field].title for model in models}
    if len(titles) != 1 or not (title := titles.pop()):
        return key
    if len(owners) > 1:
        return f"{title} of {listed(owners, len(owners))}"
    return f"{owners[0]}'s {title}" if owners else title


def value_name(key: str, value: Any) -> str:
    """A setting's value for readers, such as 'DER++', 'on', 'L∞' or '8/255'."""
    kind = KINDS.get(key.partition(".")[0])
    if kind and key == kind.key and value in kind.built_in:
        return _title(kind.built_in[value]) or value
    if isinstance(value, bool):
        return "on" if value else "off"
    if key == "threat.norm":
        return NORM_LABELS[value]
    if key.startswith("threat.") and isinstance(value, float):
        return eps_text(value)
    return f"{value:g}" if isinstance(value, float) and float(f"{value:g}") == value else str(value)


def _title(model: type[Section]) -> str | None:
    return model.model_config.get("title")


def cell_name(spec: StudySpec, trial: Trial, separator: str = ", ") -> str:
    """A trial's variant, and its grid point or its searched values."""
    variant, params = trial.record.variant, trial.record.params
    varied = spec.grid.keys() | (spec.space.keys() - spec.variants.get(variant or "", {}).keys())
    shown = {key: value for key, value in params.items() if key in varied or not variant}
    name = separator.join(filter(None, (variant, format_point(shown, separator))))
    return name or f"trial {trial.record.number}"


def with_values(params: Values) -> str:
    """', with aflc.alpha=2'; empty for a trial that has no searched value."""
    return f", with {format_point(params)}" if params else ""


def eps_text(eps: float) -> str:
    """A radius as the papers write it, such as '8/255' or '0.1'."""
    levels = 255 * eps
    is_in_levels = math.isclose(levels, round(levels)) and eps != round(eps, 4)
    return f"{round(levels)}/255" if is_in_levels else f"{eps:g}"


def p_text(p_value: float | None) -> str:
    if p_value is None:
        return ""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def listed(items: Sequence[str], most: int = 6, separator: str = ", ") -> str:
    """'a, b and c'. Items after the first `most` are only counted."""
    if len(items) > most:
        items = [*items[:most], f"{len(items) - most} more"]
    last = " and " if separator == ", " else f"{separator}and "
    return last.join(filter(None, (separator.join(items[:-1]), *items[-1:])))
