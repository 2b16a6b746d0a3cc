"""Which run to start next: unfinished ones first, then new trials up to the budget."""

import math
from collections import Counter, deque

from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.proposals import learns_from_results, propose

RETRIES_AFTER_LOST_WORKER = 3
FAILED_TRIALS_TO_GIVE_UP = 3
LEAST_SHARE_KNOWN = 2 / 3  # or a machine that fits every trial at once would search at random


class Schedule:
    def __init__(self, folder: StudyFolder, slots: int) -> None:
        self._folder = folder
        snapshot = folder.snapshot()
        self._study = snapshot.study
        self._trials = [trial.record for trial in snapshot.trials]
        self._waiting = deque(
            (t.number, run.seed) for t, run in snapshot.runs if not run.is_settled
        )
        self._running: set[tuple[int, int]] = set()
        self._lost_workers: Counter[tuple[int, int]] = Counter()
        self._failed_in_a_row: set[int] = set()
        # In a study that works, a trial that fails again must not stop every later launch.
        self._first_counted = len(self._trials) if snapshot.settled_runs else 0
        # A proposal ignores the results of up to this many trials before it, which keep the other
        # slots busy, and waits for all the earlier ones. So timing cannot change what is proposed.
        self._overlap = math.ceil((slots - 1) / len(self._study.spec.seeds))

    @property
    def is_exhausted(self) -> bool:
        return not (self._waiting or self._running or self._wants_more_trials)

    @property
    def _wants_more_trials(self) -> bool:
        gives_up = len(self._failed_in_a_row) >= FAILED_TRIALS_TO_GIVE_UP
        return len(self._trials) < self._study.trial_count and not gives_up

    def start_next(self) -> tuple[int, int] | None:
        """A trial's number and a seed; None while nothing can start before another run ends."""
        if not self._waiting and self._wants_more_trials:
            self._propose()
        if not self._waiting:
            return None
        run = self._waiting.popleft()
        self._running.add(run)
        return run

    def end(self, number: int, seed: int) -> None:
        self._running.remove((number, seed))
        trial = self._trials[number]
        run = self._folder.read_run(self._study, trial, seed).model_copy()
        if run.status == "unfinished":
            # Tune's own max_failures does not cover a worker that dies as it takes on a run.
            self._lost_workers[number, seed] += 1
            if self._lost_workers[number, seed] <= RETRIES_AFTER_LOST_WORKER:
                self._waiting.appendleft((number, seed))
                return
            run.end("failed", "the worker process kept dying, perhaps out of memory; see ray.log")
            self._folder.write_run(trial, run)
        if run.is_settled:
            self._failed_in_a_row.clear()
        elif number >= self._first_counted:
            self._failed_in_a_row.add(number)

    def _propose(self) -> None:
        spec, number = self._study.spec, len(self._trials)
        known = 0
        if learns_from_results(spec, number):
            known = max(number - self._overlap, math.ceil(number * LEAST_SHARE_KNOWN))
        if any(busy < known for busy, _ in self._running):
            return
        params = propose(spec, self._folder.snapshot().trials, known)
        self._trials.append(self._study.new_trial(number, params))
        self._folder.write_trial(self._trials[-1])
        self._waiting.extend((number, seed) for seed in spec.seeds)
