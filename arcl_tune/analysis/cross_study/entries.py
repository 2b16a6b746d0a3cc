"""The rows of a report on several studies: each sweep's cells, and each search's winners."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from arcl_tune.analysis import ranking
from arcl_tune.analysis.choices import Choice, choices_of
from arcl_tune.analysis.cross_study.protocols import Protocol
from arcl_tune.analysis.words import cell_name
from arcl_tune.config.stored import as_trained
from arcl_tune.study.store.identity import without_paths
from arcl_tune.study.store.snapshot import Snapshot, Trial

Studies = Mapping[str, Snapshot]
"""The studies by name, in the order in which the user gave them."""


class Training(NamedTuple):
    """What identifies a finished run in any study: its inputs and its results.

    `reused_from` is not enough. It names a study that may have been renamed, two copies may come
    from a third study, and two studies may each have trained the same run.
    """

    seed: int
    settings: frozenset[tuple[str, Any]]
    results: str


@dataclass(frozen=True, eq=False)
class Entry:
    """One row: a trial of one of the studies."""

    number: int  # from 1, as the tables and figures show it
    study: str
    cell: str
    trial: Trial
    chosen_from: list[Trial] = field(default_factory=list)  # a search's finished trials
    choice: Choice | None = None  # how a confirmation's search chose it

    @property
    def name(self) -> str:
        return f"{self.study}: {self.cell}"

    @property
    def is_finished(self) -> bool:
        return self.trial.status == "finished"

    @property
    def is_optimistic(self) -> bool:
        """Whether a search chose the trial from several, by these very scores."""
        return len(self.chosen_from) > 1

    @property
    def seeds(self) -> list[int]:
        return sorted(run.seed for run in self.trial.runs)

    @cached_property
    def protocol(self) -> Protocol:
        return Protocol.of(self.trial)

    @cached_property
    def trainings(self) -> frozenset[Training]:
        return trainings_of(self.trial)


def entries_of(studies: Studies) -> list[Entry]:
    """Every row, study by study."""
    found = ((name, row) for name, snapshot in studies.items() for row in _rows(snapshot))
    return [Entry(number, name, *row) for number, (name, row) in enumerate(found, start=1)]


def _rows(snapshot: Snapshot) -> Iterator[tuple[str, Trial, list[Trial], Choice | None]]:
    spec = snapshot.study.spec
    if spec.kind != "search":
        chosen = {each.name: each for each in choices_of(snapshot)}
        for trial in ranking.in_file_order(snapshot):
            choice = chosen.get(trial.record.variant or "")
            name = choice.label if choice else cell_name(spec, trial)
            yield "run" if spec.kind == "train" else name, trial, [], choice
        return
    for variant, search in snapshot.searches().items():
        for winner in ranking.contenders(search)[:1]:
            finished = [trial for trial in search.trials if trial.status == "finished"]
            yield variant or "winner", snapshot.trial(winner.record.number), finished, None


def trainings_of(trial: Trial) -> frozenset[Training]:
    """The runs of a finished trial. What is only recorded does not change a training."""
    if trial.status != "finished":
        return frozenset()
    first, digests = trial.runs[0], trial.record.digests
    read = without_paths(as_trained(first.settings, first.split), digests)
    settings = frozenset(item for item in read.items() if not item[0].startswith("record."))
    return frozenset(
        Training(run.seed, settings, repr([(t.loss, t.accuracies) for t in run.tasks]))
        for run in trial.runs
    )


def originals(entries: list[Entry]) -> dict[Entry, Entry]:
    """For each row that shares a run with an earlier row, the first such row."""
    first: dict[Training, Entry] = {}
    found = {}
    for entry in entries:
        owners = (first.setdefault(training, entry) for training in entry.trainings)
        if (owner := min(owners, key=lambda e: e.number, default=entry)) is not entry:
            found[entry] = owner
    return found
