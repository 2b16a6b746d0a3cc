"""The settings in which the two sides of a comparison differ, whether or not a user set them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from arcl_tune.config.keys import Values, format_value
from arcl_tune.config.protocol import Split
from arcl_tune.config.stored import as_trained, with_capture_as
from arcl_tune.study.store.snapshot import Trial

Differences = dict[str, tuple[list[Any], list[Any]]]
"""By setting: the values that each side has. None stands for runs that do not read it."""

# What None means for the settings that can be left unset.
_UNSET = {"data.train_per_class": "all", "data.eval_per_class": "all", "data.image_size": "unset"}


def differences(ours: Sequence[Trial], theirs: Sequence[Trial]) -> Differences:
    """The settings that differ, but for those balanced between the sides, as in a factorial."""
    one, other = ([trial.runs[0].settings for trial in side] for side in (ours, theirs))
    return settings_differences(one, other, ours[0].runs[0].split)


def settings_differences(
    ours: Sequence[Values], theirs: Sequence[Values], split: Split
) -> Differences:
    """The same from bare settings. Only those that a run on this split reads are compared."""
    sides = [[as_trained(settings, split) for settings in side] for side in (ours, theirs)]
    found: Differences = {}
    for key in sorted({key for side in sides for settings in side for key in settings}):
        one, other = ([_value(settings, key) for settings in side] for side in sides)
        if one != other and Counter(one) != Counter(other):
            found[key] = (list(dict.fromkeys(one)), list(dict.fromkeys(other)))
    return found


def unsearched(trials: Sequence[Trial]) -> list[str]:
    """The settings that vary between trials only because their defaults follow another's value."""
    values: dict[str, set[Any]] = {}
    for record in (trial.record for trial in trials):
        settings = with_capture_as("auto", record.settings)
        for key in settings.keys() - record.params.keys():
            values.setdefault(key, set()).add(settings[key])
    return sorted(key for key, taken in values.items() if len(taken) > 1)


def described(found: Differences) -> str:
    """The differences as text: 'aflc.enabled true vs false; only the first uses aflc.alpha=0'."""

    def text(values: list[Any]) -> str:
        return " or ".join("unused" if value is None else _short(value) for value in values)

    both = [f"{k} {text(a)} vs {text(b)}" for k, (a, b) in found.items() if [None] not in (a, b)]
    parts = [", ".join(both)]
    for side, name in enumerate(("first", "second")):
        own = [f"{k}={text(pair[side])}" for k, pair in found.items() if pair[1 - side] == [None]]
        if own:
            parts.append(f"only the {name} uses {', '.join(own)}")
    return "; ".join(filter(None, parts)) or "nothing"


def _value(settings: Values, key: str) -> Any:
    return _UNSET.get(key) if settings.get(key) is None else settings[key]


def _short(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else format_value(value)
