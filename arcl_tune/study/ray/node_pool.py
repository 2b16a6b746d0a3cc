"""The nodes that a study may use, as they join, pass their check and leave."""

import math
import time
from collections.abc import Callable, Sequence

from arcl_tune.config.spec import Resources
from arcl_tune.errors import InputError, StudyError
from arcl_tune.study.ray import cluster
from arcl_tune.study.ray.autoscaler import Autoscaler
from arcl_tune.study.ray.cluster import Node
from arcl_tune.study.ray.events import Listener, Notice
from arcl_tune.study.ray.node_checks import BAD_DEVICE, Findings, NodeChecks
from arcl_tune.study.ray.placement import Amounts, Slot, in_words, request_of, slots_on, too_large
from arcl_tune.text import counted, first_lines

BAD_NODES_TO_STOP_ASKING = 3
REMINDER_SECONDS = 600
_PAUSE_SECONDS = 0.2
_NO_BFLOAT16 = "lacks bfloat16, in which this study trains"


class NodePool:
    """The checked nodes that can hold a run. It asks for more, and waits while there is none."""

    def __init__(
        self,
        resources: Resources,
        checks: NodeChecks,
        autoscaler: Autoscaler | None,
        tell: Listener,
        is_cluster: bool,
    ) -> None:
        self._resources, self._checks, self._autoscaler = resources, checks, autoscaler
        self._tell, self.is_cluster = tell, is_cluster
        self.request: Amounts = {}  # of one run
        self._live: dict[str, Node] = {}
        self._found: dict[str, Findings | None] = {}  # None while a check is under way
        self._faults: list[str] = []  # of the nodes since the last good one
        self._untold: list[str] = []
        self._needs_bfloat16 = self._has_served = self._has_asked = False
        self._has_lost_a_node = False  # that could hold a run, so that its like can be started
        self._waiting_since: float | None = None
        self._reminders = 0
        self._said_at: dict[str, float] = {}  # by each notice that is repeated while it holds

    @property
    def usable(self) -> dict[str, Findings]:
        found = ((node, self._found.get(node)) for node in self._live)
        return {node: findings for node, findings in found if findings and not findings.fault}

    @property
    def amounts(self) -> dict[str, Amounts]:
        return {node: self._live[node].amounts for node in self.usable}

    @property
    def slots(self) -> int:
        return sum(slots_on(amounts, self.request) for amounts in self.amounts.values())

    @property
    def _in_check(self) -> list[Node]:
        return [node for node in self._live.values() if self._found.get(node.id, 0) is None]

    def gather(self, overdue: Sequence[Slot] = ()) -> None:
        """Wait until every present node has been checked, and at least one can be used."""
        self.request = self.request or request_of(self._resources, self._offers_gpus())
        self.look(1, overdue)
        while self._in_check or not self.usable:
            time.sleep(_PAUSE_SECONDS)
            self.look(wanted=1)
        self._has_served = True

    def require_bfloat16(self) -> None:
        """Leave out the nodes that lack bfloat16, now and later, unless all of them lack it."""
        if not any(findings.has_bfloat16 for findings in self.usable.values()):
            self._say("This study trains in bfloat16, which no node has, so it will be slow.")
            return
        self._needs_bfloat16 = True
        for node, findings in self.usable.items():
            if not findings.has_bfloat16:
                self._leave_out(self._live[node], _NO_BFLOAT16)
        self._tell_faults()

    def look(self, wanted: int, overdue: Sequence[Slot] = ()) -> None:
        """Take note of the cluster's changes, and ask for the nodes that are lacking.

        `wanted` runs could be under way, and some of them wait for the `overdue` slots.
        """
        # The list of nodes is read last, so that it explains a verdict or a failed check.
        has_declined = not (self._has_served or self._has_lost_a_node) and self._has_declined()
        finished = self._checks.finished()
        for node in cluster.nodes():
            if node.is_alive:
                self._see(node, finished.get(node.id))
            elif node.id in self._live:
                self._lose(node)
        if not (self.usable or self._in_check):
            self._refuse_unless_nodes_may_come(has_declined)
            self._tell_faults()
            self._say_waiting()
        elif self.usable:
            self._tell_faults()
            self._waiting_since = None
        if overdue and self.usable and self.is_cluster:
            self._remind(
                "Waiting for room on the nodes, which other jobs may fill; see 'ray status'."
            )
        # A run that may take any of the nodes, and still waits, is blocked by another job.
        usable = self.usable.keys()
        blocked = sum(usable <= set(slot.nodes) for slot in overdue)
        coming = sum(slots_on(node.amounts, self.request) for node in self._in_check)
        self._ask(max(0, blocked + max(0, wanted - self.slots) - coming))

    def _has_declined(self) -> bool:
        """Whether it is no use to wait for the node that has been asked for."""
        if not (self._autoscaler and self._autoscaler.has_declined()):
            return False
        if self._faults or not self._autoscaler.has_node_type():
            return True
        self._remind("The autoscaler can start no such node now. Perhaps it is at its max_workers.")
        return False

    def _offers_gpus(self) -> bool:
        """Whether the cluster has GPUs or can start some. Only `gpus` left out depends on it."""
        if self._resources.gpus is not None:
            return False
        if not self._autoscaler:
            self._wait_until(lambda: self._has("CPU"))
            return self._has("GPU")
        if self._has("GPU"):
            return True
        self._say("No node has a GPU yet. Asking the autoscaler for one, and waiting.")
        # GPU nodes with too few CPUs for a run are a cause to refuse it, not to use CPUs.
        for cpus in (self._resources.cpus, 0) if self._resources.cpus > 1 else (1,):
            if self._can_start({"CPU": cpus, "GPU": 1}):
                return True
        self._say("The autoscaler offers no GPU now, so the runs use CPUs. --gpus 1 forbids that.")
        return False

    def _can_start(self, request: Amounts) -> bool:
        """Ask for a GPU node, and wait until one has joined or the autoscaler declines."""
        assert self._autoscaler
        self._autoscaler.ask(request, 1, [node.id for node in cluster.nodes() if node.is_alive])
        self._waiting_since = self._waiting_since or time.monotonic()
        self._wait_until(lambda: self._has("GPU") or self._has_declined())
        if not (has_gpu := self._has("GPU")):
            self._autoscaler.ask(request, 0, [])
            self._waiting_since = None
        return has_gpu

    def _has(self, resource: str) -> bool:
        """Whether a node has the resource. An autoscaler can start again a node that has left."""
        nodes = (node for node in cluster.nodes() if node.is_alive or self._autoscaler)
        return any(node.amounts.get(resource) for node in nodes)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._say_waiting()
            time.sleep(_PAUSE_SECONDS)

    def _see(self, node: Node, findings: Findings | None) -> None:
        self._live[node.id] = node
        if node.id not in self._found and slots_on(node.amounts, self.request):
            self._found[node.id] = None
            cards = int(node.amounts["GPU"]) if self.request["GPU"] else 0
            findings = self._checks.start(node.id, cards)
        if findings:
            self._judge(node, findings)

    def _judge(self, node: Node, findings: Findings) -> None:
        is_alone = len(self._live) == 1 and not (self._autoscaler or self._has_served)
        if findings.has_foreign_gpu and is_alone and self._resources.gpus is None:
            self._say("Ray counts a GPU that is not a CUDA device, so the runs use the CPU.")
            self.request = request_of(self._resources, has_gpus=False)
            del self._found[node.id]
            self._see(node, None)
        elif findings.fault:
            self._leave_out(node, findings.fault)
        elif self._needs_bfloat16 and not findings.has_bfloat16:
            self._leave_out(node, _NO_BFLOAT16)
        else:
            self._found[node.id], self._faults = findings, []
            if self._has_served or self._waiting_since is not None:
                self._say(f"The node {node.name} has joined. {self._room()}")

    def _leave_out(self, node: Node, fault: str) -> None:
        self._found[node.id] = Findings(fault)
        self._faults.append(f"{node.name} {fault}")
        self._untold.append(f"Left out of the study: {node.name} {fault.rstrip('.')}.")
        if self._autoscaler and len(self._faults) == BAD_NODES_TO_STOP_ASKING:
            self._untold.append(
                f"{len(self._faults)} nodes in a row were left out, so no more are asked for."
            )

    def _lose(self, node: Node) -> None:
        was_usable = node.id in self.usable
        self._has_lost_a_node |= was_usable or self._live[node.id] in self._in_check
        del self._live[node.id]
        if was_usable:
            self._faults = []  # its replacement may well be good
            fate = "was idle, and has been released" if node.was_released else "was lost"
            self._say(f"The node {node.name} {fate}. {self._room()}".strip())

    def _room(self) -> str:
        return f"There is room for {counted(self.slots, 'run')} at once." if self.slots else ""

    def _refuse_unless_nodes_may_come(self, has_declined: bool) -> None:
        nodes = list(self._live.values())
        if self._autoscaler:
            if not has_declined and len(self._faults) < BAD_NODES_TO_STOP_ASKING:
                return
        elif self._has_served:
            # A head without CPUs exists for workers that come and go.
            if not any(node.is_head and node.amounts.get("CPU") for node in nodes):
                return
            raise StudyError("every node that could hold a run has been lost")
        elif not any(node.amounts.get("CPU") for node in nodes):
            return
        if self._faults:
            raise InputError(self._no_node_is_ready())
        refusal = too_large(self.request, [node.amounts for node in nodes], self.is_cluster)
        if self._autoscaler:
            refusal += ", and the autoscaler can start no node that is large enough, or is full"
        raise InputError(refusal)

    def _no_node_is_ready(self) -> str:
        outcome = "the study cannot go on" if self._has_served else "nothing was started"
        lines = [f"{outcome}, because no node is ready:", *first_lines(self._faults)]
        if not self.is_cluster:
            (findings,) = self._found.values()
            lines = [f"this machine {findings and findings.fault}"]
        if self.request["GPU"] and any(BAD_DEVICE in fault for fault in self._faults):
            lines.append("To use the CPU instead, give --gpus 0.")
        return "\n".join(lines)

    def _ask(self, runs: int) -> None:
        if not self._autoscaler:
            return
        if len(self._faults) >= BAD_NODES_TO_STOP_ASKING:
            runs = 0
        if runs and self.usable and not self._has_asked:
            self._has_asked = True
            self._say(f"Asking the autoscaler for room for {counted(runs, 'more run')}.")
        self._autoscaler.ask(self.request, runs, self._live)

    def _say_waiting(self) -> None:
        if self._waiting_since is None:
            self._waiting_since, self._reminders = time.monotonic(), 0
            worker = f"a worker with {in_words(self.request)}" if self.request else "a worker"
            if self._autoscaler:
                self._say(f"Waiting for the autoscaler to start {worker}.")
            else:
                self._say(f"Waiting for {worker} to join the cluster.")
        waited = time.monotonic() - self._waiting_since
        if waited // REMINDER_SECONDS > self._reminders:
            self._reminders = int(waited // REMINDER_SECONDS)
            self._say(f"Still waiting for a worker after {waited // 60:.0f} min; see 'ray status'.")

    def _remind(self, text: str) -> None:
        if time.monotonic() - self._said_at.get(text, -math.inf) >= REMINDER_SECONDS:
            self._said_at[text] = time.monotonic()
            self._say(text)

    def _tell_faults(self) -> None:
        """Name the nodes that were left out. It is put off while a refusal may name them."""
        while self._untold:
            self._say(self._untold.pop(0))

    def _say(self, text: str) -> None:
        self._tell(Notice(text))
