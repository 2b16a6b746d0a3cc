"""Reasons to distrust a study's numbers."""

from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import fmean

from arcl_tune.analysis.knobs import Knob
from arcl_tune.study.store.records import RunRecord
from arcl_tune.study.store.snapshot import Trial

_COLLAPSED_SHARE = 0.1
_CHANCE_FACTOR = 1.1
_EDGE_SHARE = 0.02


def run_findings(run: RunRecord) -> Iterator[tuple[str, str]]:
    """The kind of each finding, and its detail."""
    if run.error:
        yield run.status, run.error
    for name, error in run.attack_errors.items():
        yield "failed attack", f"{name}: {error}"
    for attack in run.attacks.values():
        yield from (("sign of masked gradients", warning) for warning in attack.warnings)
    yield from (("images without a gradient", detail) for detail in _stalls(run))
    if any(task.ignored_buffer for task in run.tasks):
        yield "unused buffer", "the learner never fills or never reads it, whatever buffer.size is"
    if run.status != "finished":
        return
    *earlier, last = row = run.tasks[-1].accuracies["class_il/clean"]
    held, has_buffer = run.tasks[-1].buffer, bool(run.settings.get("buffer.size"))
    if has_buffer and earlier and fmean(earlier) < _COLLAPSED_SHARE * last:
        yield (
            "collapsed to the last task",
            f"{last:.1f} on it, and {fmean(earlier):.1f} on the others",
        )
    elif fmean(row) <= _CHANCE_FACTOR * 100 / len(held):
        yield "at chance", f"a class-IL clean FAA of {fmean(row):.1f}"
    elif len(run.tasks) > 1 and last < _COLLAPSED_SHARE * fmean(earlier):
        yield (
            "did not learn the last task",
            f"{last:.1f} on it, and {fmean(earlier):.1f} on the others",
        )
    if has_buffer and 0 in held:
        yield "classes missing from the buffer", f"{held.count(0)} of {len(held)} at the end"


def runs_by_finding(runs: Iterable[RunRecord]) -> Counter[str]:
    return Counter(kind for run in runs for kind in dict(run_findings(run)))


def _stalls(run: RunRecord) -> Iterator[str]:
    """For each scenario, the last evaluation in which PGD stalled."""
    latest = {
        scenario: (number, stalls)
        for number, task in enumerate(run.tasks, start=1)
        for scenario, stalls in task.stalled.items()
    }
    for scenario, (number, stalls) in latest.items():
        when = "in the last evaluation" if number == len(run.tasks) else f"after task {number}"
        yield (
            f"{scenario}: PGD-20 had no gradient on {stalls.images} images {when}; a "
            f"gradient-free attack broke {stalls.images - stalls.robust}, and {stalls.robust} "
            "count as robust"
        )


def edge_of(knob: Knob, trial: Trial) -> str | None:
    """Which end of its range the trial's value is at, if any. Of two values, each is an end."""
    value = trial.record.params.get(knob.key)
    if value is None or not knob.is_numeric or knob.dimension.size < 3:
        return None
    (share,) = knob.positions([value])
    return "lower" if share <= _EDGE_SHARE else "upper" if share >= 1 - _EDGE_SHARE else None


def code_versions(runs: list[RunRecord]) -> dict[str, list[str]]:
    """Each part of the environment, with all the values that it took."""
    found: dict[str, dict[str, None]] = {}
    for environment in (environment for run in runs for environment in run.environments):
        for name, value in environment.items():
            found.setdefault(name, {})[value] = None
    return {name: list(values) for name, values in found.items()}
