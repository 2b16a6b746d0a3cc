"""The metrics of a report's main table, each as SCENARIO/NAME: the user's choice, or the usual."""

from collections.abc import Iterable, Sequence

from arcl_tune.analysis.estimates import has_all_images
from arcl_tune.errors import InputError, suggest
from arcl_tune.metrics import ATTACKS, METRICS, SCENARIOS
from arcl_tune.study.store.snapshot import Trial

_UNDER_ATTACK = [f"{attack}_faa" for attack in ATTACKS]
_FAA = ["balanced_faa", "clean_faa", "robust_faa", *_UNDER_ATTACK, "worst_faa"]
_NAMES = [*_FAA, *(name for name in METRICS if name not in _FAA)]
_USUAL_FAA = ("clean_faa", "robust_faa", *_UNDER_ATTACK)
_FORGETTING = ("clean_forgetting", "robust_forgetting")


def on_own_split(trial: Trial, metric: str) -> str:
    """The full name that a trial's SCENARIO/NAME has."""
    return f"{trial.runs[0].split}/{metric}"


def usual_metrics(trials: Sequence[Trial], asked_for: Iterable[str]) -> list[str]:
    """The full names in `asked_for`, FAA on all images, and forgetting in the first's scenario.

    With forgetting in both scenarios, a page would have no room for the methods' names.
    """
    further = [metric.partition("/")[2] for metric in asked_for]
    further += [f"{further[0].partition('/')[0]}/{name}" for name in _FORGETTING]
    return [
        metric
        for metric in (f"{scenario}/{name}" for scenario in SCENARIOS for name in _NAMES)
        if metric in further or metric.partition("/")[2] in _USUAL_FAA
        if any(has_all_images(trial, on_own_split(trial, metric)) for trial in trials)
    ]


def chosen_metrics(given: str | Iterable[str], trials: Sequence[Trial]) -> list[str]:
    """The metrics that the user named, in the user's order within each scenario.

    Raises an InputError for a metric that does not exist, or that none of the trials has.
    """
    texts = [given] if isinstance(given, str) else given
    words = [word.strip() for text in texts for word in str(text).split(",") if word.strip()]
    if not words:
        raise InputError("--metrics: name at least one metric, such as clean_faa,robust_faa")
    measured = {metric for trial in trials for metric in trial.means}
    metrics = list(dict.fromkeys(metric for word in words for metric in _named(word, measured)))
    scenarios = [metric.partition("/")[0] for metric in metrics]
    return sorted(metrics, key=lambda metric: scenarios.index(metric.partition("/")[0]))


def _named(word: str, measured: set[str]) -> list[str]:
    """What NAME, SCENARIO/NAME or SPLIT/SCENARIO/NAME stands for."""
    *before, name = word.split("/")
    if name not in _NAMES:
        raise InputError(f"--metrics: {name!r} is not a metric; {suggest(name, _NAMES)}")
    if before and (before[-1] not in SCENARIOS or before[:-1] not in ([], ["val"], ["test"])):
        raise InputError(
            f"--metrics: cannot read {word!r}; write {name} for both scenarios, or else "
            + " or ".join(f"{scenario}/{name}" for scenario in SCENARIOS)
        )
    if not any(f"/{metric}".endswith(f"/{word}") for metric in measured):
        raise InputError(f"--metrics: no finished trial has {word}; {_why_not(name, measured)}")
    return [f"{scenario}/{name}" for scenario in before[-1:] or SCENARIOS]


def _why_not(name: str, measured: set[str]) -> str:
    if not measured:
        return "no trial has finished on every seed yet"
    if splits := sorted({m.partition("/")[0] for m in measured if m.endswith(f"/{name}")}):
        return f"the scores are on the split {splits[0]}, so leave the split out"
    if name in METRICS:
        return "it needs two tasks or more, learnt one after another"
    if name == "worst_faa":
        return "run 'arcl-tune evaluate' on all images first"
    return f"run 'arcl-tune evaluate STUDY --attack {name.removesuffix('_faa')}' first"
