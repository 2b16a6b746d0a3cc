"""The nodes of the Ray cluster that this process has joined, and tasks on one of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import ray
from ray.core.generated.common_pb2 import NodeDeathInfo  # type: ignore[attr-defined]
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from arcl_tune.study.ray.placement import Amounts

ANSWER_SECONDS = 180  # a first import of torch from a network filesystem is slow


@dataclass(frozen=True)
class Node:
    """A machine that is in the cluster, or has been."""

    id: str
    name: str
    amounts: Amounts
    is_alive: bool = True
    was_released: bool = False  # by the autoscaler, because it was idle

    @property
    def is_head(self) -> bool:
        return "node:__internal_head__" in self.amounts


def nodes() -> list[Node]:
    """Every node that the head knows, with those that have left."""
    return [
        Node(
            node["NodeID"],
            f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})",
            node["Resources"],
            node["Alive"],
            node["DeathReason"] == NodeDeathInfo.AUTOSCALER_DRAIN_IDLE,
        )
        for node in ray.nodes()
    ]


def among(ids: Iterable[str]) -> dict[str, str]:
    """A label selector for these nodes only."""
    return {"ray.io/node-id": f"in({','.join(ids)})"}


def besides(ids: Iterable[str]) -> dict[str, str]:
    """A label selector for all other nodes, which includes those that are yet to start."""
    return {"ray.io/node-id": f"!in({','.join(ids)})"}


def start_on(node_id: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Start a task with Ray's `options` on a node, however busy, and return its future."""
    options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node_id, soft=False)
    task = ray.remote(num_cpus=0, **options)(function)
    return task.remote(*arguments)


def is_ready(future: Any) -> bool:
    return bool(ray.wait([future], timeout=0)[0])


class HealthCheck:
    """Asks nodes whether they are still there. The head takes many seconds to miss one."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._futures = [start_on(node_id, lambda: None) for node_id in ids]

    def is_any_missing(self) -> bool | None:
        """None until every node has answered, or one is known to be lost."""
        try:
            ray.get(self._futures, timeout=0)
        except ray.exceptions.GetTimeoutError:
            return None
        except ray.exceptions.RayError:
            return True
        return False
