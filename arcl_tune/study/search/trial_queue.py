"""Which run to train next: unfinished ones first, then new trials up to the budget."""

from collections import deque
from itertools import pairwise

from arcl_tune.study.search import halving
from arcl_tune.study.search.proposals import propose, results_awaited
from arcl_tune.study.search.trial_scores import TrialScores
from arcl_tune.study.search.work_queue import KEPT_DYING, RunId, WorkQueue
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import SETTLED, RunRecord, TrialRecord
from arcl_tune.study.store.snapshot import Trial

FAILED_TRIALS_TO_GIVE_UP = 3


class TrialQueue(WorkQueue):
    def __init__(self, folder: StudyFolder, slots: int) -> None:
        _add_new_cells(folder)
        super().__init__(folder, [])
        self._spec, self._slots = self._study.spec, slots
        self._standings: list[TrialScores] = []
        self._untouched: deque[int] = deque()
        self._unjudged: set[int] = set()  # trials that wait to hear whether they get more seeds
        self._failed_in_a_row: set[int] = set()
        begun: list[int] = []
        fingerprints = set()
        for record in folder.read_trials():
            trial = folder.read_with_runs(self._study, record)
            self._standings.append(TrialScores.of(trial, self._spec.objectives))
            if record.fingerprint not in fingerprints:  # cells may share their runs
                is_begun = any(run.started_at or run.error for run in trial.runs)
                (begun if is_begun else self._untouched).append(record.number)
            fingerprints.add(record.fingerprint)
        self._has_results = any(set(s.statuses) & SETTLED for s in self._standings)
        # In a study that works, a trial that fails again must not stop every later launch.
        self._is_sweep = self._spec.kind == "sweep"
        self._not_counted = set(begun if self._has_results or self._is_sweep else ())
        for number in begun:
            self._advance(number)

    @property
    def is_exhausted(self) -> bool:
        return super().is_exhausted and not self._wants_more_trials

    @property
    def _wants_more_trials(self) -> bool:
        has_more = bool(self._untouched) or len(self._standings) < self._study.trial_count
        return has_more and len(self._failed_in_a_row) < FAILED_TRIALS_TO_GIVE_UP

    def start_next(self) -> RunId | None:
        if not self._waiting and self._wants_more_trials:
            number = self._untouched.popleft() if self._untouched else self._propose()
            if number is not None:
                self._advance(number)
        return super().start_next()

    def _advance(self, number: int) -> None:
        """Queue the runs of the trial's next rung, unless it is stopped or must wait to know."""
        self._unjudged.discard(number)
        own, earlier = self._standings[number], self._standings[:number]
        for done, goal in pairwise([0, *halving.rungs(self._spec)]):
            if not (left := [i for i in range(done, goal) if own.statuses[i] not in SETTLED]):
                continue
            if "pruned" in own.statuses:
                return self._prune(number)
            if self._spec.stopping and done and not self._has_begun(number, done):
                # Waiting for every rival means that timing cannot change the verdict.
                rivals = (earlier[busy] for busy in self._busy_trials() if busy < number)
                if not all(rival.finished_first(done) for rival in rivals):
                    return self._unjudged.add(number)
                if not halving.goes_on(own, earlier, done, self._spec.stopping.factor):
                    return self._prune(number)
            return self._waiting.extend((number, self._spec.seeds[index]) for index in left)

    def _has_begun(self, number: int, first_seed: int) -> bool:
        return any(run.started_at for run in self._read(number).runs[first_seed:])

    def _busy_trials(self) -> set[int]:
        queued = {number for number, _ in (*self._waiting, *self._running)}
        return queued | self._unjudged | set(self._untouched)

    def _prune(self, number: int) -> None:
        trial = self._read(number)
        for run in trial.runs:
            if not run.is_settled:
                run.end("pruned")
                self._folder.write_run(trial.record, run)
        self._standings[number] = TrialScores.of(trial, self._spec.objectives)

    def _read(self, number: int) -> Trial:
        return self._folder.read_with_runs(self._study, self._folder.read_trial(number))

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
        self._standings[number] = own = TrialScores.of(self._read(number), self._spec.objectives)
        if self._spec.stopping:
            if number not in self._busy_trials() and "failed" not in own.statuses:
                self._unjudged.add(number)
            for waiting in sorted(self._unjudged):
                self._advance(waiting)

    def _propose(self) -> int | None:
        number = len(self._standings)
        known = results_awaited(self._spec, number, self._slots)
        if any(busy < known for busy, _ in self._running):
            return None
        params = propose(self._spec, self._standings, known)
        self._folder.write_trial(self._study.new_trial(number, params))
        self._standings.append(TrialScores.of(self._read(number), self._spec.objectives))
        return number


def _add_new_cells(folder: StudyFolder) -> None:
    study = folder.read_study()
    if study.spec.kind == "sweep":
        trials = folder.read_trials()
        known = {study.spec.cell_key(trial.variant, trial.params) for trial in trials}
        new = [cell for cell in study.spec.cells() if study.spec.cell_key(*cell) not in known]
        for number, (variant, params) in enumerate(new, start=len(trials)):
            folder.write_trial(study.new_trial(number, params, variant))
