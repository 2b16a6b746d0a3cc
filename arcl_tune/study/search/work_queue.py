"""Queues of runs that wait for a worker. A run that stalls or loses its worker is queued again."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.outcomes import AttackPlan, attack_progress
from arcl_tune.study.store.records import RunId, RunRecord, TrialRecord
from arcl_tune.study.store.run_log import RunLog

RETRIES_AFTER_LOST_WORKER = 3
KEPT_DYING = "the worker process kept dying, perhaps out of memory; see ray.log"


class Stall(NamedTuple):
    """Why a run's worker was ended for making no progress."""

    cause: str  # words that follow the run's name
    stack: str
    retries: int  # how many such stalls at one point are tried again


class WorkQueue(ABC):
    """The runs that wait or are running. A subclass says what work is done on them."""

    def __init__(self, folder: StudyFolder, waiting: Iterable[RunId]) -> None:
        self._folder, self._study = folder, folder.read_study()
        self._waiting = deque(waiting)
        self._running: set[RunId] = set()
        self._losses: Counter[tuple[RunId, object]] = Counter()
        self._stalls: Counter[tuple[RunId, object]] = Counter()
        # By run that was ended for a stall: its error, or None if it is to be tried again.
        self._stalled: dict[RunId, str | None] = {}

    @property
    def is_exhausted(self) -> bool:
        return not (self._waiting or self._running)

    @property
    def runs_left(self) -> int:
        """The runs that are running, or could start now if there were slots for them."""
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
        self._stalled.pop((number, seed), None)
        self._folder.position_file(self._folder.read_trial(number), seed).unlink(missing_ok=True)
        self._waiting.appendleft((number, seed))

    def note_stall(self, run_id: RunId, stall: Stall) -> bool:
        """Take note that a running run's worker was ended, and return whether it is tried again."""
        trial, seed = self._folder.read_trial(run_id[0]), run_id[1]
        path = self._folder.run_folder(trial, seed)
        path.mkdir(parents=True, exist_ok=True)  # its worker may have hung in its imports
        with RunLog(path) as log:
            stack = stall.stack and f" Its stack, most recent call first:\n{stall.stack}"
            log.note(f"The run {stall.cause}. Its worker was ended.{stack}")
        point = run_id, self._point_reached(trial, self._folder.read_run(self._study, trial, seed))
        self._stalls[point] += 1
        is_retried = self._stalls[point] <= stall.retries
        error = (
            f"the run {stall.cause}. It has stalled {self._stalls[point]} times without getting "
            "further. If it is only slow, set stall_minutes in the study file"
        )
        self._stalled[run_id] = None if is_retried else error
        return is_retried

    def end(self, number: int, seed: int, reported: RunRecord | None = None) -> None:
        """Take a run back. `reported` is the record that its worker returned, unless it died."""
        self._running.remove(run_id := (number, seed))
        trial = self._folder.read_trial(number)
        run = self._folder.read_run(self._study, trial, seed)
        has_stalled, error = run_id in self._stalled, self._stalled.pop(run_id, None)
        if not reported:
            self._folder.position_file(trial, seed).unlink(missing_ok=True)
        if not (reported or has_stalled):
            error = self._count_loss(trial, run)
        if reported and reported != run:  # a network filesystem may show an older file for a while
            self._folder.write_run(trial, run := reported)
        elif not reported and not self._is_done(run):
            if not error:
                self._waiting.appendleft(run_id)
                return
            self._fail(run, error)
            self._folder.write_run(trial, run)
        self._ended(number, run)

    def _count_loss(self, trial: TrialRecord, run: RunRecord) -> str | None:
        """Take note of a lost worker, and return an error if the run has lost too many."""
        with RunLog(self._folder.run_folder(trial, run.seed)) as log:
            log.note(f"The worker was lost; see {self._folder.ray_log}.")
        # Tune's own max_failures does not cover a worker that dies as it takes on a run.
        # Losses are counted at each point reached, so a long run outlives any number of nodes.
        loss = ((trial.number, run.seed), self._point_reached(trial, run))
        self._losses[loss] += 1
        return KEPT_DYING if self._losses[loss] > RETRIES_AFTER_LOST_WORKER else None

    @abstractmethod
    def _is_done(self, run: RunRecord) -> bool:
        """Whether a lost worker had completed its work on the run."""

    @abstractmethod
    def _point_reached(self, trial: TrialRecord, run: RunRecord) -> object:
        """A value that changes whenever the work on the run makes progress."""

    def _fail(self, run: RunRecord, error: str) -> None:
        """Note in the record that the work on the run is given up."""
        run.end("failed", error)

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

    def _fail(self, run: RunRecord, error: str) -> None:
        for key in self._plan.attacks_on(run):
            done = run.every_attack.get(key)
            if not done or not (
                done.is_on_every_image or done.images >= (self._plan.images or inf)
            ):
                run.attack_errors[key] = error
