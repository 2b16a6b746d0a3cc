"""Which run to train next: unfinished ones first, then new trials up to the budget."""

import math
from collections import deque

from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.proposals import learns_from_results, propose
from arcl_tune.study.records import RunRecord, TrialRecord
from arcl_tune.study.work_queue import KEPT_DYING, Run, WorkQueue

FAILED_TRIALS_TO_GIVE_UP = 3
LEAST_SHARE_KNOWN = 2 / 3  # or a machine that fits every trial at once would search at random


class Schedule(WorkQueue):
    def __init__(self, folder: StudyFolder, slots: int) -> None:
        _add_new_cells(folder)
        snapshot = folder.snapshot()
        begun = {trial.number for trial, run in snapshot.runs if run.started_at or run.error}
        left = [(t.number, run.seed) for t, run in snapshot.distinct_runs if not run.is_settled]
        super().__init__(folder, (run for run in left if run[0] in begun))
        self._untouched = deque(dict.fromkeys(number for number, _ in left if number not in begun))
        self._trial_count = len(snapshot.trials)
        self._failed_in_a_row: set[int] = set()
        # In a study that works, a trial that fails again must not stop every later launch.
        self._is_sweep = self._study.spec.kind == "sweep"
        self._has_results = snapshot.settled_runs > 0
        self._not_counted = begun if self._has_results or self._is_sweep else set()
        # A proposal ignores the results of up to this many trials before it, which keep the other
        # slots busy, and waits for all the earlier ones. So timing cannot change what is proposed.
        self._overlap = math.ceil((slots - 1) / len(self._study.spec.seeds))

    @property
    def is_exhausted(self) -> bool:
        return super().is_exhausted and not self._wants_more_trials

    @property
    def _wants_more_trials(self) -> bool:
        has_more = bool(self._untouched) or self._trial_count < self._study.trial_count
        return has_more and len(self._failed_in_a_row) < FAILED_TRIALS_TO_GIVE_UP

    def start_next(self) -> Run | None:
        if not self._waiting and self._wants_more_trials:
            number = self._untouched.popleft() if self._untouched else self._propose()
            if number is not None:
                self._waiting.extend((number, seed) for seed in self._study.spec.seeds)
        return super().start_next()

    def _is_done(self, run: RunRecord) -> bool:
        return run.is_settled

    def _point_reached(self, trial: TrialRecord, run: RunRecord) -> object:
        checkpoint = self._folder.run_folder(trial, run.seed) / "checkpoint.pt"
        return checkpoint.exists() and checkpoint.stat().st_mtime_ns

    def _give_up(self, run: RunRecord) -> None:
        run.end("failed", KEPT_DYING)

    def _ended(self, number: int, run: RunRecord) -> None:
        if run.is_settled:
            self._has_results = True
            self._failed_in_a_row.clear()
        # A sweep's cells are all wanted, so once one has worked, no failure holds the others up.
        elif number not in self._not_counted and not (self._is_sweep and self._has_results):
            self._failed_in_a_row.add(number)

    def _propose(self) -> int | None:
        spec, number = self._study.spec, self._trial_count
        known = 0
        if learns_from_results(spec, number):
            known = max(number - self._overlap, math.ceil(number * LEAST_SHARE_KNOWN))
        if any(busy < known for busy, _ in self._running):
            return None
        params = propose(spec, self._folder.snapshot().trials, known)
        self._folder.write_trial(self._study.new_trial(number, params))
        self._trial_count += 1
        return number


def _add_new_cells(folder: StudyFolder) -> None:
    study, trials = folder.read_study(), folder.read_trials()
    if study.spec.kind == "sweep":
        known = {study.spec.cell_key(trial.variant, trial.params) for trial in trials}
        new = [cell for cell in study.spec.cells() if study.spec.cell_key(*cell) not in known]
        for number, (variant, params) in enumerate(new, start=len(trials)):
            folder.write_trial(study.new_trial(number, params, variant))
