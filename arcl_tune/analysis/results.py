"""`Results`, which the Python interface returns."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arcl_tune.analysis import ranking
from arcl_tune.analysis.attack_sets import attack_images
from arcl_tune.analysis.choices import feasibility, retrained, winning_cells
from arcl_tune.analysis.rows import Row, flatten, rows_of
from arcl_tune.study.store.folder import StudyFolder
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

    It stands for its folder wherever a study is asked for, as in `arcl_tune.confirm(results)`.
    A notebook shows it as the study's state, with the answer and the main table of its report.

    Attributes:
        path: The study's folder, as an absolute path.
        snapshot: The records from which the other attributes are computed. Its layout is
            internal, so prefer `rows`, `runs` and `trials`.
        is_running: Whether a command was working on the study when it was read.
        running: One dict for each run that a worker was training, with its `trial`, `seed`,
            `task`, `epoch`, `loss`, `node`, `idle_seconds` and the other keys that
            docs/watching.md lists.

    Example:
        >>> results = arcl_tune.status("studies/aflc_alpha")
        >>> if results.is_complete and results.best:
        ...     print(results.best["params"])
    """

    path: Path
    snapshot: Snapshot
    is_running: bool = False
    running: list[dict[str, Any]] = field(default_factory=list)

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
            `status`, `finished_at`, `seconds`, `error`, `reused_from`, `first_task_from`, `model`,
            `dropped` and `feasible`, and one for each setting and metric.

        Example:
            >>> results.runs.groupby("seed")["val/class_il/robust_faa"].max()
        """
        import pandas as pd

        columns, flat = flatten(self.rows)
        return pd.DataFrame(flat, columns=columns)

    @property
    def trials(self) -> "pd.DataFrame":
        """Every trial with its scores over the seeds, best first.

        A confirmation's trials are in the order of `ranked`, and `feasible` is about its search.

        Returns:
            A DataFrame with one row per trial. Its columns are `trial`, `variant`, `status`, the
            varied settings, each metric's mean, and with several seeds its sample standard
            deviation as `METRIC_std`. With constraints, the column `feasible` says which trials
            meet them, and the others follow these. Trials that did not finish on every seed come
            last and have no scores. Dropped trials are only in `rows` and `runs`. After
            `evaluate`, `ATTACK_images` gives the number of images of each attack. Compare scores
            under attacks, and worst cases, only where these columns agree.

        Example:
            >>> results.trials[["aflc.alpha", "val/class_il/robust_faa"]].head(3)
        """
        import pandas as pd

        spec = self.snapshot.study.spec
        has_constraints = spec.constraints or any(r.constraints for r in spec.confirmed.values())
        unranked = [trial for trial in self.snapshot.trials if trial.status != "finished"]

        def verdict(trial: Trial) -> dict[str, bool | None]:
            found = feasibility(spec, trial)
            return {"feasible": found if spec.confirms else bool(found)} if has_constraints else {}

        return pd.DataFrame(
            {"trial": trial.record.number, "variant": trial.record.variant, "status": trial.status}
            | verdict(trial)
            | trial.record.params
            | trial.statistics
            | {
                f"{name}_images": images
                for name, images in attack_images(trial, trial.means).items()
            }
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

        Test scores rank nothing. A confirmation's finished trials therefore keep the order in which
        they were chosen, feasible or not, and its baseline comes last.

        Returns:
            Their records, whose layout is internal. `trials` gives the same order as a table.

        Example:
            >>> ranked_trials = len(results.ranked)
        """
        if not (chosen := retrained(self.snapshot.study.spec)):
            return ranking.contenders(self.snapshot)
        cells = (t for t in ranking.in_file_order(self.snapshot) if t.status == "finished")
        return sorted(cells, key=lambda cell: cell.record.variant not in chosen)

    @property
    def best(self) -> dict[str, Any] | None:
        """The feasible trial with the best mean of the first objective.

        The best of many scores is optimistic. `arcl_tune.confirm` retrains it on fresh seeds.

        In a confirmation it is the search's winner, whatever the test scores are. A first pick
        takes the winner's place if it is feasible. The confirmation of a search with variants has
        no single winner, so it gives None; use `best_by_variant`.

        Returns:
            A dict with `trial` (its number), `variant`, `params` (its varied settings), `metrics`
            (means over the seeds) and `spread` (standard deviations; empty with one seed).
            None until a trial has finished on every seed, and if none meets the constraints.

        Example:
            >>> score = results.best["metrics"]["val/class_il/robust_faa"]
        """
        if self.snapshot.study.spec.confirms:
            winner = winning_cells(self.snapshot).get(None)
            return _describe(winner) if winner else None
        return next(map(_describe, self.ranked), None)

    @property
    def best_by_variant(self) -> dict[str, dict[str, Any] | None]:
        """The best trial of each variant.

        In the confirmation of a search with variants, it is each variant's winner in that search.

        Returns:
            A dict like `best` for each variant's name, in the order of the study file. It is None
            for a variant that has no such trial. A study without variants gives an empty dict.

        Example:
            >>> settings = results.best_by_variant["er_at"]["params"]
        """
        if ranking.confirms_variants(self.snapshot.study.spec):
            winners = winning_cells(self.snapshot).items()
            return {name: _describe(cell) if cell else None for name, cell in winners if name}
        best = {trial.record.variant: trial for trial in reversed(self.ranked)}
        variants = self.snapshot.study.spec.variants
        return {name: _describe(best[name]) if name in best else None for name in variants}

    @property
    def pareto_front(self) -> list[dict[str, Any]]:
        """The feasible trials that no other matches on every objective and beats on one.

        Returns:
            A dict like `best` for each trial, ordered by the first objective. With a single
            objective, the list holds the best trial and any that have exactly its score. A
            confirmation gives only its search's winners, since test scores must choose nothing.

        Example:
            >>> settings = [trial["params"] for trial in results.pareto_front]
        """
        if self.snapshot.study.spec.confirms:
            return [_describe(cell) for cell in winning_cells(self.snapshot).values() if cell]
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

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        from arcl_tune.analysis.report.notebook import summary_html  # it imports the statistics

        return summary_html(StudyFolder(self.path), self.snapshot, self.is_running)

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
