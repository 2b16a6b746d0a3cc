"""Which run to start next: unfinished ones first, then new trials up to the budget."""

import math
from collections import deque

from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.proposals import learns_from_results, propose

FAILURES_TO_GIVE_UP = 4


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
        self._failures = 0
        self._something_works = any(run.is_settled for _, run in snapshot.runs)
        # A proposal never reads the results of this many trials before it, which keep the other
        # slots busy, and waits for all the earlier ones. So timing cannot change what is proposed.
        self._overlap = math.ceil((slots - 1) / len(self._study.spec.seeds))

    @property
    def is_exhausted(self) -> bool:
        if self._failures >= FAILURES_TO_GIVE_UP and not self._something_works:
            return True
        return not self._waiting and len(self._trials) >= self._study.trial_count

    def start_next(self) -> tuple[int, int] | None:
        """A trial's number and a seed; None while the next proposal waits for a result."""
        if not self._waiting:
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
            run.end("failed", "the worker process kept dying, perhaps out of memory; see ray.log")
            self._folder.write_run(trial, run)
        self._failures += not run.is_settled
        self._something_works |= run.is_settled

    def _propose(self) -> None:
        spec, number = self._study.spec, len(self._trials)
        known = max(0, number - self._overlap) if learns_from_results(spec, number) else 0
        if any(busy < known for busy, _ in self._running):
            return
        params = propose(spec, self._folder.snapshot().trials, known)
        self._trials.append(self._study.new_trial(number, params))
        self._folder.write_trial(self._trials[-1])
        self._waiting.extend((number, seed) for seed in spec.seeds)
