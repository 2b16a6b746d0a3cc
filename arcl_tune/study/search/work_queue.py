"""Queues of runs that wait for a worker. A run whose worker is lost is handed out again."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterable
from math import inf

from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.outcomes import AttackPlan, attack_progress
from arcl_tune.study.store.records import RunId, RunRecord, TrialRecord
from arcl_tune.study.store.run_log import RunLog

RETRIES_AFTER_LOST_WORKER = 3
KEPT_DYING = "the worker process kept dying, perhaps out of memory; see ray.log"


class WorkQueue(ABC):
    """The runs that wait or are running. A subclass says what work is done on them."""

    def __init__(self, folder: StudyFolder, waiting: Iterable[RunId]) -> None:
        self._folder, self._study = folder, folder.read_study()
        self._waiting = deque(waiting)
        self._running: set[RunId] = set()
        self._losses: Counter[tuple[RunId, object]] = Counter()

    @property
    def is_exhausted(self) -> bool:
        return not (self._waiting or self._running)

    @property
    def runs_left(self) -> int:
        """The runs that are running or are still to start, at most."""
        return len(self._waiting) + len(self._running)

    def resize(self, slots: int) -> None:  # noqa: B027 (optional)
        """Take note that the cluster now holds so many runs at once."""

    def start_next(self) -> RunId | None:
        """Hand out a run, or None if no run can start before another one ends."""
        if not self._waiting:
            return None
        run = self._waiting.popleft()
        self._running.add(run)
        return run

    def hand_back(self, number: int, seed: int) -> None:
        """Take back a run that never began, or whose node was lost. That is not held against it."""
        self._running.remove((number, seed))
        self._folder.position_file(self._folder.read_trial(number), seed).unlink(missing_ok=True)
        self._waiting.appendleft((number, seed))

    def end(self, number: int, seed: int, reported: RunRecord | None = None) -> None:
        """Take a run back. `reported` is the record that its worker returned, unless it died."""
        self._running.remove((number, seed))
        trial = self._folder.read_trial(number)
        run = self._folder.read_run(self._study, trial, seed)
        if not reported:
            self._folder.position_file(trial, seed).unlink(missing_ok=True)
            with RunLog(self._folder.run_folder(trial, seed)) as log:
                log.note(f"The worker was lost; see {self._folder.ray_log}.")
        if reported and reported != run:  # a network filesystem may show an older file for a while
            self._folder.write_run(trial, run := reported)
        elif not reported and not self._is_done(run):
            # Tune's own max_failures does not cover a worker that dies as it takes on a run.
            # Losses are counted at each point reached, so a long run outlives any number of nodes.
            loss = ((number, seed), self._point_reached(trial, run))
            self._losses[loss] += 1
            if self._losses[loss] <= RETRIES_AFTER_LOST_WORKER:
                self._waiting.appendleft((number, seed))
                return
            self._give_up(run)
            self._folder.write_run(trial, run)
        self._ended(number, run)

    @abstractmethod
    def _is_done(self, run: RunRecord) -> bool:
        """Whether a lost worker had completed its work on the run."""

    @abstractmethod
    def _point_reached(self, trial: TrialRecord, run: RunRecord) -> object:
        """A value that changes whenever the work on the run makes progress."""

    @abstractmethod
    def _give_up(self, run: RunRecord) -> None:
        """Note in the record that the run has lost too many workers."""

    def _ended(self, number: int, run: RunRecord) -> None:  # noqa: B027 (optional)
        """React to a run that has ended and will not be handed out again."""


class AttackQueue(WorkQueue):
    """Hands out the trained runs that `evaluate` attacks."""

    def __init__(self, folder: StudyFolder, plan: AttackPlan) -> None:
        super().__init__(folder, plan.runs)
        self._plan = plan

    def _is_done(self, run: RunRecord) -> bool:
        return False  # a worker that finds its attack finished returns at once

    def _point_reached(self, trial: TrialRecord, run: RunRecord) -> object:
        return tuple(
            (attack_progress(self._folder, trial, run.seed, key), key in run.every_attack)
            for key in self._plan.attacks_on(run)
        )

    def _give_up(self, run: RunRecord) -> None:
        for key in self._plan.attacks_on(run):
            done = run.every_attack.get(key)
            if not done or not (
                done.is_on_every_image or done.images >= (self._plan.images or inf)
            ):
                run.attack_errors[key] = KEPT_DYING
