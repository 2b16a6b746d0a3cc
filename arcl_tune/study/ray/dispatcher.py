"""Hand a queue's runs to the nodes of a pool, and take back those that a node has failed."""

import time
from collections import Counter
from dataclasses import dataclass

from arcl_tune.study.ray import cluster
from arcl_tune.study.ray.events import Listener, Placement
from arcl_tune.study.ray.node_pool import NodePool
from arcl_tune.study.ray.placement import Slot, any_slot, next_slot
from arcl_tune.study.search.work_queue import WorkQueue
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import RunId, RunRecord
from arcl_tune.study.store.run_log import RunLog

LOOK_SECONDS = 1
START_SECONDS = 60  # a run that has not begun by then is waiting for another job's resources
FREE_NODE_LOSSES = 20  # of one run. It may be the run that brings its nodes down.


@dataclass
class _Attempt:
    """A run that has been handed out."""

    slot: Slot
    handed_at: float
    has_begun: bool = False
    node: str | None = None  # once its worker has said

    @property
    def is_overdue(self) -> bool:
        return not self.has_begun and time.monotonic() - self.handed_at > START_SECONDS


class Dispatcher:
    """Gives each run a slot on the checked nodes, and keeps the queue and the pool in step."""

    def __init__(
        self, folder: StudyFolder, queue: WorkQueue, pool: NodePool, tell: Listener
    ) -> None:
        self._folder, self._queue, self._pool, self._tell = folder, queue, pool, tell
        self._precision = folder.read_study().auto_precision
        self._attempts: dict[RunId, _Attempt] = {}
        self._timed_out: set[RunId] = set()
        self._health_checks: dict[RunId, tuple[cluster.HealthCheck, float]] = {}
        self._node_losses: Counter[RunId] = Counter()
        self.wants_room = True  # false while no run would be started on a further node
        self._looked_at = time.monotonic()
        self._told: tuple[str, int, int] | None = None
        self.most_slots = 0
        self._follow_pool()

    @property
    def is_exhausted(self) -> bool:
        return self._queue.is_exhausted

    def look(self) -> None:
        """Follow the cluster's changes. It may be called at any rate."""
        if time.monotonic() - self._looked_at < LOOK_SECONDS:
            return
        self._looked_at = time.monotonic()
        self._close_health_checks()
        is_growing = self.wants_room or not self._pool.slots
        wanted = self._queue.runs_left if is_growing else len(self._attempts)
        self._pool.look(wanted, [each.slot for each in self._attempts.values() if each.is_overdue])
        self._follow_pool()

    def free_slot(self) -> Slot | None:
        self.wants_room = True
        taken = [attempt.slot for attempt in self._attempts.values()]
        if len(taken) >= self._pool.slots:
            return None
        return next_slot(self._pool.amounts, self._pool.request, taken, self._queue.runs_left)

    def start_next(self, slot: Slot) -> tuple[RunId, Slot] | None:
        """Hand out a run for a free slot, or None if no run can start before another one ends."""
        run = self._queue.start_next()
        if run is None:
            self.wants_room = False
            return None
        if run in self._timed_out:
            self._timed_out.remove(run)
            slot = self._any_slot()
        self._attempts[run] = _Attempt(slot, time.monotonic())
        return run, slot

    def begin(self, run: RunId, node: str | None = None) -> None:
        """Take note that a run has a worker, and on which node if that is known."""
        attempt = self._attempts[run]
        attempt.has_begun, attempt.node = True, node or attempt.node

    def needs_new_slot(self, run: RunId) -> bool:
        """Whether a run that has not begun should be given another slot."""
        attempt = self._attempts[run]
        if attempt.has_begun:
            return False
        if self._pool.usable.keys().isdisjoint(attempt.slot.nodes):
            return True
        return attempt.is_overdue and attempt.slot != self._any_slot()

    def requeue(self, run: RunId) -> None:
        """Take back a pending run."""
        if self._attempts.pop(run).is_overdue:
            self._timed_out.add(run)
        self._queue.hand_back(*run)

    def end(self, run: RunId, reported: RunRecord | None) -> None:
        """Take back a run with its record. Without one, find out whether its node is to blame."""
        attempt = self._attempts.pop(run)
        if reported or not self._pool.is_cluster or self._node_losses[run] >= FREE_NODE_LOSSES:
            self._queue.end(*run, reported)
            return
        health_check = cluster.HealthCheck([attempt.node] if attempt.node else attempt.slot.nodes)
        self._health_checks[run] = (health_check, time.monotonic() + cluster.ANSWER_SECONDS)

    def _close_health_checks(self) -> None:
        for run, (health_check, deadline) in list(self._health_checks.items()):
            is_node_lost = health_check.is_any_missing()
            if is_node_lost is None and time.monotonic() < deadline:
                continue
            del self._health_checks[run]
            if is_node_lost is False:
                self._queue.end(*run, None)
                continue
            self._node_losses[run] += 1
            self._queue.hand_back(*run)
            with RunLog(self._folder.run_folder(self._folder.read_trial(run[0]), run[1])) as log:
                log.note("The node was lost. The run goes on from its last checkpoint.")

    def _any_slot(self) -> Slot:
        return any_slot(self._pool.amounts, self._pool.request)

    def _follow_pool(self) -> None:
        usable, slots, request = self._pool.usable, self._pool.slots, self._pool.request
        device = ", ".join(sorted({findings.device for findings in usable.values()}))
        if not slots or self._told == (device, slots, len(usable)):
            return
        self._told, self.most_slots = (device, slots, len(usable)), max(self.most_slots, slots)
        self._queue.resize(slots)
        at_once = min(slots, self._queue.runs_left)
        amounts = (request["CPU"], request["GPU"])
        self._tell(Placement(device, self._precision, at_once, len(usable), *amounts))
