"""Names, numbers and lists as they are written in the report and the terminal."""

import math
from collections.abc import Sequence

from arcl_tune.config.keys import Values, format_point
from arcl_tune.config.spec import StudySpec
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
