"""The health checks: reasons to distrust a study's numbers.

This module imports no statistics, so that `train` and `evaluate` can print its line quickly.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel

from arcl_tune.analysis.ranking import best_first
from arcl_tune.analysis.words import listed
from arcl_tune.metrics import mean_accuracy
from arcl_tune.study.store.records import Code, RunRecord, TrialRecord
from arcl_tune.study.store.snapshot import Runs, Snapshot
from arcl_tune.text import counted

_COLLAPSED_SHARE = 0.1
_CHANCE_FACTOR = 1.1
_OVERFITTED_GAP, _OVERFITTED_SHARE = 30, 0.25  # in points, and of the training attack's accuracy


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


class Finding(NamedTuple):
    """One reason to distrust one run."""

    trial: TrialRecord
    run: RunRecord
    kind: str
    detail: str


def health_of(snapshot: Snapshot) -> Health:
    runs, found = [run for _, run in snapshot.distinct_runs], findings_of(snapshot)
    leading = best_first(snapshot, snapshot.study.spec.objectives[0])
    best = leading[0].record.fingerprint if len(leading) > 1 else None
    of_the_best = {each.kind for each in found if each.trial.fingerprint == best}
    return Health(
        runs=sum(run.status not in ("unfinished", "pruned") for run in runs),
        findings=dict(runs_by_finding(found).most_common()),
        of_the_best=sorted(of_the_best) if best else None,
    )


def findings_of(snapshot: Snapshot) -> list[Finding]:
    """The findings in each run, and those that only show between runs."""
    runs = snapshot.distinct_runs
    own = [Finding(trial, run, *found) for trial, run in runs for found in run_findings(run)]
    return own + list(_of_other_code(runs))


def run_findings(run: RunRecord) -> Iterator[tuple[str, str]]:
    """The kind of each finding, and its detail."""
    if run.error:
        yield run.status, run.error
    if run.kept_with:
        changed = listed(list(run.kept_with), most=10)
        yield "kept after a change of code", f"--keep-runs accepted a change to {changed}."
    for name, error in run.attack_errors.items():
        yield "failed attack", f"{name}: {error}"
    for attack in run.attacks.values():
        yield from (("sign of masked gradients", warning) for warning in attack.warnings)
    yield from (("images without a gradient", detail) for detail in _stalls(run))
    yield from (("catastrophic overfitting", detail) for detail in _overfitting(run))
    if any(task.ignored_buffer for task in run.tasks):
        yield "unused buffer", "The learner never fills its buffer, or never reads it."
    if run.status != "finished":
        return
    *earlier, last = row = run.tasks[-1].accuracies["class_il/clean"]
    held, has_buffer = run.tasks[-1].buffer, bool(run.settings.get("buffer.size"))
    faa = mean_accuracy(row, run.task_classes)
    others = mean_accuracy(earlier, run.task_classes) if earlier else last
    both = f"Clean accuracy is {last:.1f} on the last task, and {others:.1f} on the others."
    if has_buffer and others < _COLLAPSED_SHARE * last:
        yield "collapsed to the last task", both
    elif faa <= _CHANCE_FACTOR * 100 / len(held):
        yield "at chance", f"The class-IL clean FAA is {faa:.1f}."
    elif len(run.tasks) > 1 and last < _COLLAPSED_SHARE * others:
        yield "did not learn the last task", both
    if has_buffer and 0 in held:
        lacking = f"The final buffer lacks {held.count(0)} of the {len(held)} classes."
        yield "classes missing from the buffer", lacking


def runs_by_finding(findings: list[Finding]) -> Counter[str]:
    distinct = dict.fromkeys((f.kind, f.trial.run_key(f.run.seed)) for f in findings)
    return Counter(kind for kind, _ in distinct)


def _of_other_code(runs: Runs) -> Iterator[Finding]:
    """The runs and the attacks whose code is not that of the latest, where nobody accepted it."""
    trained = [
        (run.finished_at, trial, run, run.code | run.kept_with)
        for trial, run in runs
        if run.code and run.finished_at and run.ran_to_its_end
    ]
    for trial, run, files in _behind(trained):
        yield Finding(trial, run, "trained by other code", f"A later run had another {files}.")
    for name in sorted({name for _, run in runs for name in run.every_attack}):
        attacked = [
            (attack.finished_at, trial, run, attack.code)
            for trial, run in runs
            if (attack := run.every_attack.get(name))
        ]
        for trial, run, files in _behind(attacked):
            detail = f"{name}: a later attack had another {files}."
            yield Finding(trial, run, "attacked by other code", detail)


def _behind(
    results: list[tuple[datetime, TrialRecord, RunRecord, Code]],
) -> Iterator[tuple[TrialRecord, RunRecord, str]]:
    """Each run that had a file in another version than the latest result had, with those files."""
    latest: Code = {}
    for *_, code in sorted(results, key=lambda result: result[0]):
        latest |= code
    for _, trial, run, code in results:
        if files := [key for key, digest in code.items() if latest[key] != digest]:
            yield trial, run, listed(files)


def _overfitting(run: RunRecord) -> Iterator[str]:
    """Each task on which the model resisted its short training attack, and not PGD-20."""
    for number, task in enumerate(run.tasks, start=1):
        resisted, row = task.under_training_attack or 0, task.accuracies["class_il/robust"]
        robust = row[-1] if len(row) == number else mean_accuracy(row, run.task_classes)  # joint
        if resisted - robust > _OVERFITTED_GAP and robust < _OVERFITTED_SHARE * resisted:
            yield (
                f"After task {number}, the accuracy on it was {resisted:.1f} under the training "
                f"attack and {robust:.1f} under PGD-20. Train with more noise or more attack steps."
            )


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
