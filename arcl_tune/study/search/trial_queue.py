"""Which run to train next: unfinished ones first, then new trials up to the budget."""

from collections import deque

from arcl_tune.study.search import halving
from arcl_tune.study.search.failure_limit import FailureLimit
from arcl_tune.study.search.proposals import propose, results_awaited
from arcl_tune.study.search.trial_scores import TrialScores
from arcl_tune.study.search.work_queue import KEPT_DYING, WorkQueue
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import SETTLED, RunId, RunRecord, TrialRecord
from arcl_tune.study.store.snapshot import Trial


class TrialQueue(WorkQueue):
    """Hands out the runs of a search or a sweep, and proposes a new trial when no run waits."""

    def __init__(self, folder: StudyFolder, slots: int) -> None:
        super().__init__(folder, [])
        self._spec, self._slots = self._study.spec, slots
        if self._spec.kind == "sweep":
            self._add_new_cells()
        self._scores: list[TrialScores] = []  # by trial
        self._unstarted: deque[int] = deque()  # stored trials, none of whose runs has started
        self._unjudged: set[int] = set()  # trials that wait for the verdict of halving
        resumed: list[int] = []
        fingerprints = set()
        for record in folder.read_trials():
            trial = folder.read_with_runs(self._study, record)
            self._scores.append(TrialScores.of(trial, self._spec.objectives))
            if record.fingerprint not in fingerprints:  # cells may share their runs
                has_started = any(run.started_at or run.error for run in trial.runs)
                (resumed if has_started else self._unstarted).append(record.number)
            fingerprints.add(record.fingerprint)
        has_results = any(set(scores.statuses) & SETTLED for scores in self._scores)
        self._failures = FailureLimit(self._spec.kind == "sweep", has_results, resumed)
        for number in resumed:
            self._advance(number)

    @property
    def is_exhausted(self) -> bool:
        return super().is_exhausted and not self._wants_more_trials

    @property
    def _wants_more_trials(self) -> bool:
        has_more = bool(self._unstarted) or len(self._scores) < self._study.trial_count
        return has_more and not self._failures.is_reached

    def start_next(self) -> RunId | None:
        if not self._waiting and self._wants_more_trials:
            number = self._unstarted.popleft() if self._unstarted else self._propose()
            if number is not None:
                self._advance(number)
        return super().start_next()

    def _add_new_cells(self) -> None:
        """Write a trial for each cell of the sweep that has none yet."""
        spec, trials = self._spec, self._folder.read_trials()
        known = {spec.cell_key(trial.variant, trial.params) for trial in trials}
        new = [cell for cell in spec.cells() if spec.cell_key(*cell) not in known]
        for number, (variant, params) in enumerate(new, start=len(trials)):
            self._folder.write_trial(self._study.new_trial(number, params, variant))

    def _propose(self) -> int | None:
        """Write a new trial and return its number, or None while the sampler awaits results."""
        number = len(self._scores)
        known = results_awaited(self._spec, number, self._slots)
        if any(busy < known for busy, _ in self._running):
            return None
        params = propose(self._spec, self._scores, known)
        self._folder.write_trial(self._study.new_trial(number, params))
        self._scores.append(TrialScores.of(self._read(number), self._spec.objectives))
        return number

    def _advance(self, number: int) -> None:
        """Queue the trial's next rung, prune the trial or let it wait, as halving decides."""
        self._unjudged.discard(number)
        spec, own, earlier = self._spec, self._scores[number], self._scores[:number]
        if not (rung := halving.next_rung(spec, own)):
            return
        busy = [earlier[n] for n in self._busy_trials() if n < number] if spec.stopping else []
        match halving.verdict(spec, own, earlier, busy):
            case "train":
                left = [spec.seeds[i] for i in rung if own.statuses[i] not in SETTLED]
                self._waiting.extend((number, seed) for seed in left)
            case "wait":
                self._unjudged.add(number)
            case "prune":
                self._prune(number)

    def _busy_trials(self) -> set[int]:
        queued = {number for number, _ in (*self._waiting, *self._running)}
        return queued | self._unjudged | set(self._unstarted)

    def _prune(self, number: int) -> None:
        trial = self._read(number)
        for run in trial.runs:
            if not run.is_settled:
                run.end("pruned")
                self._folder.write_run(trial.record, run)
        self._scores[number] = TrialScores.of(trial, self._spec.objectives)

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
        self._failures.count(number, run.is_settled)
        self._scores[number] = own = TrialScores.of(self._read(number), self._spec.objectives)
        if self._spec.stopping:
            if number not in self._busy_trials() and "failed" not in own.statuses:
                self._unjudged.add(number)
            for waiting in sorted(self._unjudged):
                self._advance(waiting)
