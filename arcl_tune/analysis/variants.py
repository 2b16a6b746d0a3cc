"""One row for each variant of a search, for the terminal and the page."""

from dataclasses import dataclass

from arcl_tune.analysis import ranking
from arcl_tune.config.keys import format_point
from arcl_tune.study.store.snapshot import Snapshot, Trial


@dataclass(frozen=True)
class VariantRow:
    """A variant's best trial, and how many of its trials have finished."""

    name: str
    best: Trial | None
    finished: int
    planned: int

    @property
    def trials(self) -> str:
        is_whole = self.finished >= self.planned
        return str(self.finished) if is_whole else f"{self.finished} of {self.planned}"

    @property
    def settings(self) -> str:
        """The best trial's searched values, or why there are none."""
        if self.best:
            return format_point(self.best.record.params) or "nothing to tune"
        return "no feasible trial" if self.finished else "no finished trial"


def variant_rows(snapshot: Snapshot) -> list[VariantRow]:
    return [
        VariantRow(
            name=name,
            best=next(iter(ranking.contenders(part)), None),
            finished=sum(trial.status == "finished" for trial in part.trials),
            planned=part.study.trial_count,
        )
        for name, part in snapshot.searches().items()
        if name
    ]
