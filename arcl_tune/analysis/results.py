"""`Results`, which the Python interface returns."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arcl_tune.analysis import ranking
from arcl_tune.analysis.rows import Row, flatten, rows_of
from arcl_tune.study.store.snapshot import Snapshot, Trial

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Results:
    """The trials, runs and scores of a study, as they were when it was read.

    `search`, `sweep`, `confirm`, `train`, `evaluate` and `status` return one. A trial is one
    choice of settings, and a run is one trial on one seed. Metrics are in percent. A failed run
    raises no error, so check `is_complete`. The object does not follow a running study; call
    `arcl_tune.status` again for newer results.

    Attributes:
        path: The study's folder, as an absolute path.
        snapshot: The records from which the other attributes are computed. Its layout is
            internal, so prefer `rows`, `runs` and `trials`.
        is_running: Whether a command was working on the study when it was read.

    Example:
        >>> results = arcl_tune.status("studies/aflc_alpha")
        >>> if results.is_complete and results.best:
        ...     print(results.best["params"])
    """

    path: Path
    snapshot: Snapshot
    is_running: bool = False

    @property
    def rows(self) -> list[Row]:
        """Every run with all its details, as `arcl-tune export --format json` prints them.

        Returns:
            One dict per run, with `trial`, `seed`, `status`, `params`, `metrics`, `matrices`,
            `settings` and the other keys that docs/commands.md lists.

        Example:
            >>> errors = [row["error"] for row in results.rows if row["status"] == "failed"]
        """
        return rows_of(self.snapshot)

    @property
    def runs(self) -> "pd.DataFrame":
        """Every run as a flat table, as `arcl-tune export --format csv` prints it.

        Returns:
            A DataFrame with one row per run. Its columns are `trial`, `variant`, `seed`,
            `status`, `finished_at`, `seconds`, `error`, `reused_from`, `dropped` and `feasible`,
            and one for each setting and metric.

        Example:
            >>> results.runs.groupby("seed")["val/class_il/robust_faa"].max()
        """
        import pandas as pd

        columns, flat = flatten(self.rows)
        return pd.DataFrame(flat, columns=columns)

    @property
    def trials(self) -> "pd.DataFrame":
        """Every trial with its scores over the seeds, best first.

        Returns:
            A DataFrame with one row per trial. Its columns are `trial`, `variant`, `status`, the
            varied settings, each metric's mean, and with several seeds its sample standard
            deviation as `METRIC_std`. With constraints, the column `feasible` says which trials
            meet them, and the others follow these. Trials that did not finish on every seed come
            last and have no scores. Dropped trials are only in `rows` and `runs`.

        Example:
            >>> results.trials[["aflc.alpha", "val/class_il/robust_faa"]].head(3)
        """
        import pandas as pd

        constraints = self.snapshot.study.spec.constraints
        unranked = [trial for trial in self.snapshot.trials if trial.status != "finished"]

        def feasibility(trial: Trial) -> dict[str, bool]:
            is_feasible = trial.status == "finished" and trial.meets(constraints)
            return {"feasible": is_feasible} if constraints else {}

        return pd.DataFrame(
            {"trial": trial.record.number, "variant": trial.record.variant, "status": trial.status}
            | feasibility(trial)
            | trial.record.params
            | trial.statistics
            for trial in self.ranked + ranking.infeasible(self.snapshot) + unranked
        )

    @property
    def objectives(self) -> list[str]:
        """The metrics by which the trials are ranked.

        Returns:
            Their full names. The first decides the ranking, and later ones break ties.

        Example:
            >>> results.objectives
            ['val/class_il/balanced_faa']
        """
        return self.snapshot.study.spec.objectives

    @property
    def ranked(self) -> list[Trial]:
        """The trials that finished on every seed and meet the constraints, best first.

        Returns:
            Their records, whose layout is internal. `trials` gives the same order as a table.

        Example:
            >>> ranked_trials = len(results.ranked)
        """
        return ranking.contenders(self.snapshot)

    @property
    def best(self) -> dict[str, Any] | None:
        """The feasible trial with the best mean of the first objective.

        The best of many scores is optimistic. `arcl_tune.confirm` retrains it on fresh seeds.

        Returns:
            A dict with `trial` (its number), `variant`, `params` (its varied settings), `metrics`
            (means over the seeds) and `spread` (standard deviations; empty with one seed).
            None until a trial has finished on every seed, and if none meets the constraints.

        Example:
            >>> score = results.best["metrics"]["val/class_il/robust_faa"]
        """
        return next(map(_describe, self.ranked), None)

    @property
    def best_by_variant(self) -> dict[str, dict[str, Any] | None]:
        """The best trial of each variant.

        Returns:
            A dict like `best` for each variant's name, in the order of the study file. It is None
            for a variant that has no such trial. A study without variants gives an empty dict.

        Example:
            >>> settings = results.best_by_variant["er_at"]["params"]
        """
        best = {trial.record.variant: trial for trial in reversed(self.ranked)}
        variants = self.snapshot.study.spec.variants
        return {name: _describe(best[name]) if name in best else None for name in variants}

    @property
    def pareto_front(self) -> list[dict[str, Any]]:
        """The feasible trials that no other matches on every objective and beats on one.

        Returns:
            A dict like `best` for each trial, ordered by the first objective. With a single
            objective, the list holds the best trial and any that have exactly its score.

        Example:
            >>> settings = [trial["params"] for trial in results.pareto_front]
        """
        return [_describe(t) for t in ranking.pareto_front(self.ranked, self.objectives)]

    @property
    def counts(self) -> Counter[str]:
        """The number of runs with each status.

        Returns:
            A Counter of `finished`, `pruned`, `diverged`, `failed` and `unfinished`. The runs of
            trials that have not been proposed yet count as unfinished.

        Example:
            >>> failed_runs = results.counts["failed"]
        """
        return self.snapshot.counts

    @property
    def is_complete(self) -> bool:
        """Whether the study has nothing left to train.

        Returns:
            True if every planned run has finished, diverged or been pruned. A failed run makes it
            False, because the same command tries that run again.

        Example:
            >>> assert results.is_complete, results.counts
        """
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
