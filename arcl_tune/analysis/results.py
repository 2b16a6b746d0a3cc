"""What the Python interface returns."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arcl_tune.analysis import ranking
from arcl_tune.analysis.rows import Row, flatten, to_row
from arcl_tune.study.store.snapshot import Snapshot, Trial

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Results:
    path: Path
    snapshot: Snapshot
    is_running: bool = False

    @property
    def rows(self) -> list[Row]:
        """One dict per run, as `arcl-tune export --format json` prints it."""
        return [to_row(trial, run) for trial, run in self.snapshot.runs]

    @property
    def runs(self) -> "pd.DataFrame":
        """One row per run, with a column per setting and metric."""
        import pandas as pd

        columns, flat = flatten(self.rows)
        return pd.DataFrame(flat, columns=columns)

    @property
    def trials(self) -> "pd.DataFrame":
        """One row per trial, best first. METRIC is the mean over seeds, METRIC_std the spread."""
        import pandas as pd

        unranked = [trial for trial in self.snapshot.trials if trial.status != "finished"]
        return pd.DataFrame(
            {"trial": trial.record.number, "variant": trial.record.variant, "status": trial.status}
            | trial.record.params
            | trial.statistics
            for trial in self.ranked + unranked
        )

    @property
    def objectives(self) -> list[str]:
        return self.snapshot.study.spec.objectives

    @property
    def ranked(self) -> list[Trial]:
        return ranking.ranked(self.snapshot.trials, self.objectives)

    @property
    def best(self) -> dict[str, Any] | None:
        """The leader on the first objective; None until a trial has finished every seed."""
        return next(map(_describe, self.ranked), None)

    @property
    def pareto_front(self) -> list[dict[str, Any]]:
        return [_describe(t) for t in ranking.pareto_front(self.snapshot.trials, self.objectives)]

    @property
    def counts(self) -> Counter[str]:
        return self.snapshot.counts

    @property
    def is_complete(self) -> bool:
        return self.snapshot.is_complete

    def __repr__(self) -> str:
        return f"Results({str(self.path)!r}, runs={dict(self.counts)})"


def _describe(trial: Trial) -> dict[str, Any]:
    return {
        "trial": trial.record.number,
        "variant": trial.record.variant,
        "params": trial.record.params,
        "metrics": trial.means,
        "spread": trial.spreads,
    }
