"""The health checks: reasons to distrust a study's numbers.

This module imports no statistics, so that `train` and `evaluate` can print its line quickly.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import fmean

from pydantic import BaseModel

from arcl_tune.analysis.ranking import best_first
from arcl_tune.analysis.words import counted, listed
from arcl_tune.study.store.records import RunRecord
from arcl_tune.study.store.snapshot import Snapshot

_COLLAPSED_SHARE = 0.1
_CHANCE_FACTOR = 1.1


class Health(BaseModel):
    """The findings of the health checks, counted over a study's runs."""

    runs: int  # that have ended
    findings: dict[str, int]  # by kind: the runs that have it
    of_the_best: list[str] | None  # the leading trial's kinds, if there are several trials

    def summary(self) -> str:
        """The findings in a sentence or two; empty if no run has ended."""
        checked = f"Health: the checks on {counted(self.runs, 'run')} found"
        if not self.findings:
            return f"{checked} no problem." if self.runs else ""
        kinds = [f"“{kind}” in {counted(count, 'run')}" for kind, count in self.findings.items()]
        if self.runs == 1:
            kinds = [f"“{kind}”" for kind in self.findings]
        text = f"{checked} {listed(kinds, most=len(kinds))}."
        if self.of_the_best is not None:
            own = listed([f"“{kind}”" for kind in self.of_the_best]) or "no problem"
            text += f" In the leading trial, the checks found {own}."
        return text


def health_of(snapshot: Snapshot) -> Health:
    runs = [run for _, run in snapshot.distinct_runs]
    leading = best_first(snapshot, snapshot.study.spec.objectives[0])
    return Health(
        runs=sum(run.status not in ("unfinished", "pruned") for run in runs),
        findings=dict(runs_by_finding(runs).most_common()),
        of_the_best=sorted(runs_by_finding(leading[0].runs)) if len(leading) > 1 else None,
    )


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
        yield "unused buffer", "The learner never fills its buffer, or never reads it."
    if run.status != "finished":
        return
    *earlier, last = row = run.tasks[-1].accuracies["class_il/clean"]
    held, has_buffer = run.tasks[-1].buffer, bool(run.settings.get("buffer.size"))
    others = fmean(earlier) if earlier else last
    both = f"Clean accuracy is {last:.1f} on the last task, and {others:.1f} on the others."
    if has_buffer and others < _COLLAPSED_SHARE * last:
        yield "collapsed to the last task", both
    elif fmean(row) <= _CHANCE_FACTOR * 100 / len(held):
        yield "at chance", f"The class-IL clean FAA is {fmean(row):.1f}."
    elif len(run.tasks) > 1 and last < _COLLAPSED_SHARE * others:
        yield "did not learn the last task", both
    if has_buffer and 0 in held:
        lacking = f"The final buffer lacks {held.count(0)} of the {len(held)} classes."
        yield "classes missing from the buffer", lacking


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


def code_versions(runs: list[RunRecord]) -> dict[str, list[str]]:
    """Each part of the environment, with all the values that it took."""
    found: dict[str, dict[str, None]] = {}
    for environment in (environment for run in runs for environment in run.environments):
        for name, value in environment.items():
            found.setdefault(name, {})[value] = None
    return {name: list(values) for name, values in found.items()}
