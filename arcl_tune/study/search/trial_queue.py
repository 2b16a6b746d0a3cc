"""Which run to train next: unfinished ones first, then new trials up to the budget."""

import math
import sys
from bisect import bisect_right
from collections import defaultdict, deque

from arcl_tune.study.search import halving
from arcl_tune.study.search.failure_limit import FailureLimit
from arcl_tune.study.search.proposals import results_awaited
from arcl_tune.study.search.proposer import Proposer
from arcl_tune.study.search.trial_scores import TrialScores
from arcl_tune.study.search.work_queue import WorkQueue
from arcl_tune.study.setup.code_changes import add_trial
from arcl_tune.study.setup.sharing import Donors
from arcl_tune.study.store.folder import CHECKPOINT, StudyFolder
from arcl_tune.study.store.records import SETTLED, RunId, RunRecord, TrialRecord
from arcl_tune.study.store.snapshot import Trial


class TrialQueue(WorkQueue):
    """Hands out the runs of a search or a sweep, and proposes a new trial when no run waits.

    Each variant of a search is proposed and judged apart from the others.
    """

    def __init__(self, folder: StudyFolder, slots: int) -> None:
        super().__init__(folder, [])
        self._spec, self._donors = self._study.spec, Donors(folder)
        self._searches = self._spec.searches()
        self._proposers = {name: Proposer(search) for name, search in self._searches.items()}
        self._budgets: dict[str | None, int] = {None: self._study.trial_count}
        self._budgets.update(self._study.budgets.items())
        self.resize(slots)
        self._scores: dict[int, TrialScores] = {}  # by trial
        self._members: dict[str | None, list[int]] = {name: [] for name in self._searches}
        self._search_of: dict[int, str | None] = {}
        # Trials with the same settings share their runs, which are queued under the first.
        self._by_fingerprint: dict[str, list[int]] = defaultdict(list)
        self._twins: dict[int, list[int]] = {}
        self._unstarted: deque[int] = deque()  # stored trials, none of whose runs has started
        self._unjudged: set[int] = set()  # trials that wait for the verdict of halving
        resumed: list[int] = []
        for record in folder.read_trials():
            if record.number in self._study.dropped:
                continue
            trial = folder.read_with_runs(self._study, record)
            if self._add(trial) == record.number:
                has_started = any(run.started_at or run.error for run in trial.runs)
                (resumed if has_started else self._unstarted).append(record.number)
        has_results = any(set(scores.statuses) & SETTLED for scores in self._scores.values())
        self._failures = FailureLimit(self._spec.kind == "sweep", has_results, resumed)
        for number in resumed:
            self._advance(number)

    @property
    def is_exhausted(self) -> bool:
        return super().is_exhausted and not self._wants_more_trials

    @property
    def runs_left(self) -> int:
        """The runs that could be under way now, given slots. Later proposals await results."""
        trials = 0
        if self._wants_more_trials:
            trials = len(self._unstarted) + sum(map(self._count_proposable, self._searches))
        return super().runs_left + trials * halving.rungs(self._spec)[0]

    def _count_proposable(self, name: str | None) -> int:
        """How many more trials a search could propose before another result, given slots."""
        search, members = self._searches[name], self._members[name]
        if not (numbers := range(len(members), self._budgets[name])):
            return 0
        busy = self._busy_trials()
        ended = next((i for i, number in enumerate(members) if number in busy), len(members))
        return bisect_right(numbers, ended, key=lambda n: results_awaited(search, n, sys.maxsize))

    def resize(self, slots: int) -> None:
        self._slots_each = math.ceil(slots / len(self._searches))

    @property
    def _wants_more_trials(self) -> bool:
        has_more = bool(self._unstarted) or len(self._scores) < self._study.trial_count
        return has_more and not self._failures.is_reached

    def start_next(self) -> RunId | None:
        while self._waiting or self._start_trial():
            if run := super().start_next():
                if not self._donors.take(self._folder.read_trial(run[0]), run[1]):
                    return run
                self.end(*run)
        return None

    def _start_trial(self) -> bool:
        """Queue the runs of one more trial, and return whether there was one."""
        if not self._wants_more_trials:
            return False
        number = self._unstarted.popleft() if self._unstarted else self._propose()
        if number is not None:
            self._advance(number)
        return number is not None

    def _add(self, trial: Trial) -> int:
        """Take note of a trial, and return the number under which its runs are queued."""
        number = trial.record.number
        search = trial.record.variant if self._spec.kind == "search" else None
        self._search_of[number] = search
        self._members[search].append(number)
        self._twins[number] = twins = self._by_fingerprint[trial.record.fingerprint]
        twins.append(number)
        self._score(trial)
        return twins[0]

    def _score(self, trial: Trial) -> None:
        number = trial.record.number
        self._scores[number] = TrialScores.of(trial, self._searches[self._search_of[number]])

    def _propose(self) -> int | None:
        """Write a new trial and return its number, or None while the sampler awaits results."""
        # Variants take turns, so that timing cannot change a trial's number.
        wanting = (v for v, members in self._members.items() if len(members) < self._budgets[v])
        variant = min(wanting, key=lambda name: len(self._members[name]))
        search, members = self._searches[variant], self._members[variant]
        known = results_awaited(search, len(members), self._slots_each)
        if not self._with_twins({busy for busy, _ in self._running}).isdisjoint(members[:known]):
            return None
        proposal = self._proposers[variant].propose([self._scores[n] for n in members], known)
        number = len(self._scores) + len(self._study.dropped)
        params = self._spec.variants.get(variant or "", {}) | proposal.params
        trial = self._study.new_trial(number, params, variant)
        trial.results_known = proposal.results_known
        if trial.fingerprint in self._by_fingerprint:  # its runs are in use, and have been checked
            self._folder.write_trial(trial)
        else:
            add_trial(self._folder, self._study, trial)
        return self._add(self._read(number))

    def _advance(self, number: int) -> None:
        """Queue the trial's next rung, prune the trial or let it wait, as halving decides."""
        self._unjudged.discard(number)
        spec, is_shared = self._spec, len(self._twins[number]) > 1
        if is_shared and "pruned" in self._scores[number].statuses:
            self._folder.withdraw_pruning(self._read(number))
            self._read_scores(number)
        own = self._scores[number]
        if not (rung := halving.next_rung(spec, own)):
            return
        # One variant's verdict must not stop the runs that another shares.
        match self._verdict(number) if spec.stopping and not is_shared else "train":
            case "train":
                left = [(number, spec.seeds[i]) for i in rung if own.statuses[i] not in SETTLED]
                queued = {*self._waiting, *self._running} if is_shared else ()
                self._waiting.extend(run for run in left if run not in queued)
            case "wait":
                self._unjudged.add(number)
            case "prune":
                self._prune(number)

    def _verdict(self, number: int) -> str:
        rivals = [n for n in self._members[self._search_of[number]] if n < number]
        busy = [self._scores[n] for n in self._busy_trials().intersection(rivals)]
        earlier = [self._scores[n] for n in rivals]
        return halving.verdict(self._spec, self._scores[number], earlier, busy)

    def _busy_trials(self) -> set[int]:
        queued = {number for number, _ in (*self._waiting, *self._running)}
        return self._with_twins(queued | self._unjudged | set(self._unstarted))

    def _with_twins(self, numbers: set[int]) -> set[int]:
        return {twin for number in numbers for twin in self._twins[number]}

    def _prune(self, number: int) -> None:
        trial = self._read(number)
        for run in trial.runs:
            if not run.is_settled:
                run.end("pruned")
                self._folder.write_run(trial.record, run)
        self._score(trial)

    def _read(self, number: int) -> Trial:
        return self._folder.read_with_runs(self._study, self._folder.read_trial(number))

    def _read_scores(self, number: int) -> None:
        for twin in self._twins[number]:
            self._score(self._read(twin))

    def _is_done(self, run: RunRecord) -> bool:
        return run.is_settled

    def _point_reached(self, trial: TrialRecord, run: RunRecord) -> object:
        checkpoint = self._folder.run_folder(trial, run.seed) / CHECKPOINT
        return checkpoint.exists() and checkpoint.stat().st_mtime_ns

    def _ended(self, number: int, run: RunRecord) -> None:
        self._failures.count(number, run.is_settled)
        self._read_scores(number)
        if self._spec.stopping:
            if number not in self._busy_trials() and "failed" not in self._scores[number].statuses:
                self._unjudged.add(number)
            for waiting in sorted(self._unjudged):
                self._advance(waiting)
