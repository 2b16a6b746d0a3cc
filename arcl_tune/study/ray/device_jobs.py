"""Call a job on each kind of device in a pool, as the choice of precision does."""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray

from arcl_tune.study.ray import cluster
from arcl_tune.study.ray.dispatcher import LOOK_SECONDS, START_SECONDS
from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.ray.node_pool import NodePool
from arcl_tune.study.ray.placement import Slot, any_slot


@dataclass(frozen=True)
class _Call:
    """The job's task for one kind of device."""

    future: Any
    slot: Slot
    marker: Path  # which the task makes as it begins
    started_at: float

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self.started_at > START_SECONDS and not self.marker.exists()


def on_each_device(
    pool: NodePool, on_device: Callable[..., Any], launch: Launch, scratch: Path, job: Any
) -> list[Any]:
    """Call a job with a run's resources on one worker of each kind of device in the pool."""
    remote = ray.remote(num_cpus=pool.request["CPU"], num_gpus=pool.request["GPU"], max_calls=1)
    task, launch = remote(_marked), replace(launch, benchmarks={})
    results: dict[str, Any] = {}
    calls: dict[str, _Call] = {}
    while True:
        # It returns at once unless a node has just joined, or all are lost.
        pool.gather([call.slot for call in calls.values() if call.is_overdue])
        kinds: dict[str, dict[str, Any]] = defaultdict(dict)
        for node, amounts in pool.amounts.items():
            kinds[pool.usable[node].device][node] = amounts
        if results.keys() >= kinds.keys():
            return list(results.values())
        slots = {
            kind: any_slot(kinds[kind], pool.request) for kind in kinds.keys() - results.keys()
        }
        for kind, call in list(calls.items()):
            is_lost = kinds[kind].keys().isdisjoint(call.slot.nodes)
            # A node that has joined since may have the room that the others lack.
            if is_lost or (call.is_overdue and call.slot != slots[kind]):
                ray.cancel(calls.pop(kind).future, force=True)
        for kind, slot in slots.items():
            if kind not in calls:
                there = task.options(label_selector=cluster.among(slot.nodes))
                future = there.remote(marker := scratch / uuid.uuid4().hex, on_device, launch, job)
                calls[kind] = _Call(future, slot, marker, time.monotonic())
            try:
                results[kind] = ray.get(calls[kind].future, timeout=LOOK_SECONDS)
            except ray.exceptions.GetTimeoutError:
                continue
            except ray.exceptions.TaskUnschedulableError:  # its nodes are lost
                pass
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error
            del calls[kind]


def _marked(marker: Path, function: Callable[..., Any], *arguments: Any) -> Any:
    marker.touch()
    return function(*arguments)
