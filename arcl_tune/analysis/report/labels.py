"""Headings and names as a paper prints them. The CSV files keep the keys of the study file."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from arcl_tune.analysis.report.blocks import Label
from arcl_tune.analysis.words import (
    SCENARIO_NAMES,
    cell_name,
    metric_name,
    setting_name,
    value_name,
)
from arcl_tune.config.keys import DEFAULTS, Values, format_point, format_value
from arcl_tune.config.settings import COMPONENTS
from arcl_tune.config.spec import StudySpec
from arcl_tune.metrics import metric_of
from arcl_tune.study.store.snapshot import BASELINE, Trial

# The settings that a method's name stands for, in the name's order.
_METHOD_KEYS = (
    *("learner.name", "defense.name"),
    *(f"{component}.enabled" for component in COMPONENTS),
    *("regulariser.name", "buffer.policy"),
)
_PLAIN_NAME = re.compile("[a-z0-9_]+")  # of a variant, which was not written for print
METHOD, TRIAL = Label("method", "Method"), Label("trial", "Trial")


def capitalised(text: str) -> str:
    """The text with a capital, unless it starts with a symbol such as ε."""
    return text[:1].upper() + text[1:] if text[:1].isascii() else text


def metric_heading(metric: str, beside: str = "", remark: str = "") -> Label:
    """A metric's heading, such as Class-IL over FAA ↑ over Clean.

    Its scenario is left out if `beside` ends with it. A `remark` follows the metric's name.
    """
    scenario, arrow = metric.split("/")[1], "↑" if metric_of(metric).sign > 0 else "↓"
    kind, _, measure = metric_name(metric, scenario).rpartition(" ")
    top = "" if beside.endswith(scenario) else SCENARIO_NAMES[scenario]
    levels = filter(None, (top, f"{measure} {arrow}", kind + remark))
    name = metric_name(metric, beside) + remark
    return Label(name, f"{name} {arrow}", list(map(capitalised, levels)))


def setting_heading(key: str, trials: Iterable[Trial]) -> Label:
    return Label(key, setting_name(key, trials))


def setting_value(key: str, value: Any) -> Label:
    return Label(format_value(value), _value(key, value))


def method_name(settings: Values) -> str:
    """A run's method as the papers name it, such as 'ER+TRADES+AFLC' or 'DER++ + AT'."""
    name = ""
    for part in filter(None, (_part(key, settings) for key in _METHOD_KEYS)):
        name += (" + " if name.endswith("+") else "+" if name else "") + part
    return name


def chosen_settings(params: Values, trial: Trial | None) -> Label:
    """Searched values, such as 'α = 2, ρ = 5'."""
    text = format_point(params)
    return Label(text, ", ".join(_settings(params, trial)) if trial else text)


def cell_label(spec: StudySpec, trial: Trial, without: Collection[str] = ()) -> Label:
    """A trial's method and the settings that tell it from the others, except those in `without`.

    A variant keeps its name, unless it is a sweep's and has a plain one such as `aflc_raer`.
    """
    variant, params = trial.record.variant, trial.record.params
    confirmed, plain = spec.confirmed.get(variant or ""), ""
    if confirmed and confirmed.variant:
        keys, name = [], variant if variant == confirmed.variant else confirmed.variant
        ending = "" if name == variant else f" (trial {confirmed.number})"
    elif spec.confirms:  # its variants were not named by the user
        searched = {key for each in spec.confirmed.values() for key in each.params}
        rows = spec.variants.values()
        keys = [k for k in params if k in searched or len({row.get(k) for row in rows}) > 1]
        name = None
        ending = f" ({BASELINE if variant == BASELINE else str(variant).replace('_', ' ')})"
    elif variant and spec.kind == "sweep" and _PLAIN_NAME.fullmatch(variant):
        keys, name, ending, plain = list(params), None, "", variant
    else:
        own = spec.variants.get(variant or "", {})
        keys = [key for key in params if key in spec.grid or key not in own]
        name, ending = variant, ""
    if name is None:
        name = method_name({k: v for k, v in trial.record.settings.items() if k not in without})
        keys = [key for key in keys if key not in _METHOD_KEYS]
    shown = {key: params[key] for key in keys if key not in without}
    text = ", ".join(filter(None, [name, *_settings(shown, trial)]))
    if plain and _adds_meaning(plain, f"{text} {format_point(spec.variants[plain])}"):
        ending = f" ({plain})"
    return Label(cell_name(spec, trial), text + ending if text else plain)


def with_notes(label: Label, notes: Sequence[str]) -> Label:
    ending = f" ({', '.join(notes)})" if notes else ""
    return Label(label + ending, label.printed + ending)


def _adds_meaning(name: str, description: str) -> bool:
    """Whether a plain name says more than its settings do, as `ours` does and `with_aflc` not."""
    words = set(name.split("_")) - {"with", "without"}
    return bool(words) and words.isdisjoint(re.findall("[a-z0-9]+", description.lower()))


def _part(key: str, settings: Values) -> str:
    """What a setting adds to a method's name; nothing if it is switched off."""
    value = settings.get(key, False)
    if isinstance(value, bool):
        return setting_name(key) if value else ""
    is_unused = value == "none" or (key == "buffer.policy" and value == DEFAULTS[key])
    return "" if is_unused else value_name(key, value)


def _settings(params: Values, trial: Trial) -> Iterator[str]:
    for key, value in params.items():
        if key not in _METHOD_KEYS:
            yield f"{_short_name(key, trial)} = {_value(key, value)}"
        elif part := _part(key, params):
            yield f"+{part}" if isinstance(value, bool) else part
        else:
            yield f"no {setting_name(key)}"


def _short_name(key: str, trial: Trial) -> str:
    """A setting's name, or its symbol alone if no other setting of the trial has that symbol."""
    name = setting_name(key, [trial])
    if len(symbol := name.rpartition("'s ")[2]) > 1:
        return name
    others = (setting_name(each, [trial]) for each in trial.record.settings if each != key)
    return name if any(other.endswith(f"'s {symbol}") for other in others) else symbol


def _value(key: str, value: Any) -> str:
    text = value_name(key, value)
    return text.replace("-", "−", 1) if isinstance(value, int | float) and value < 0 else text
