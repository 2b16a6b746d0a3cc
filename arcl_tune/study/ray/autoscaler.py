"""Ask a cluster's autoscaler for workers, and learn whether it can start any.

The request is a placement group for each run, which no present node may hold. Unlike
`request_resources`, it leaves other jobs' requests alone, and it ends with this process.
The autoscaler declines both a node that it lacks and one that it has no room for. Ray does not
publish the node types, so only the configuration file on the head tells the two apart.
"""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from arcl_tune.study.ray import cluster
from arcl_tune.study.ray.placement import Amounts

MOST_RUNS_ASKED = 128  # at a time; more are asked for as nodes join
_FIRST_REPORT_SECONDS = 20
_IDLE_REPORTS_TO_DECLINE = 4  # the first two may be older than the request


class Autoscaler(ABC):
    """This job's request to the autoscaler. A subclass reads the answer of one of its versions."""

    def __init__(self) -> None:
        self._asked: tuple[Amounts, set[str]] | None = None
        self._groups: list[Any] = []

    def ask(self, request: Amounts, runs: int, present: Collection[str]) -> None:
        """Ask for new nodes for so many runs, in place of whatever was asked before."""
        runs = min(runs, MOST_RUNS_ASKED)
        is_same = self._asked == (request, set(present))
        if is_same and runs > 1 and self.has_declined():
            runs = 1  # enough to learn when it has room again. It logs each one in every round.
        kept = runs if is_same else 0
        while len(self._groups) > kept:
            ray.util.remove_placement_group(self._groups.pop())
        if not self._groups:
            self._begin_request()
        self._asked = (request, set(present))
        bundle = {name: amount for name, amount in request.items() if amount}
        while len(self._groups) < runs:
            selectors = [cluster.besides(present)]
            self._groups.append(ray.util.placement_group([bundle], bundle_label_selector=selectors))

    @abstractmethod
    def has_declined(self) -> bool:
        """Whether the autoscaler has seen the request, and can start no node for it."""

    def has_node_type(self) -> bool:
        """Whether its configuration is known to have a type of worker for the request."""
        request = self._asked[0] if self._asked else {}
        return any(
            all(amounts.get(name, 0) >= amount for name, amount in request.items())
            for amounts in self._worker_types
        )

    @cached_property
    def _worker_types(self) -> list[Amounts]:
        head = next(node for node in cluster.nodes() if node.is_alive and node.is_head)
        port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
        with suppress(ray.exceptions.RayError):
            future = cluster.start_on(head.id, read_worker_types, port, max_calls=1)
            return ray.get(future, timeout=cluster.ANSWER_SECONDS)
        return []

    def _begin_request(self) -> None:  # noqa: B027 (optional)
        """Forget the answer to the last request."""


class _Version2(Autoscaler):
    """Lists the placement groups for which it has no node."""

    def has_declined(self) -> bool:
        requests = _status().autoscaling_state.infeasible_gang_resource_requests
        declined = " ".join(request.details for request in requests)
        return bool(self._groups) and all(group.id.hex() in declined for group in self._groups)


class _Version1(Autoscaler):
    """Reports only what it is starting, so it has declined when that stays empty."""

    def _begin_request(self) -> None:
        self._idle_reports: set[float] = set()

    def has_declined(self) -> bool:
        if not (self._groups and (status := _version_1_status())):
            return False
        report = status["autoscaler_report"]
        types = report["node_availability_summary"]["node_availabilities"].values()
        is_retrying = not all(node_type["is_available"] for node_type in types)
        if report["pending_nodes"] or report["pending_launches"] or is_retrying:
            self._idle_reports.clear()
        else:
            self._idle_reports.add(status["time"])
        return len(self._idle_reports) >= _IDLE_REPORTS_TO_DECLINE


def find_autoscaler() -> Autoscaler | None:
    """The cluster's autoscaler, or None if its nodes are started by hand."""
    if is_autoscaler_v2():
        is_managed = any(node.instance_id for node in _status().cluster_resource_state.node_states)
        return _Version2() if is_managed else None
    deadline = time.monotonic() + _FIRST_REPORT_SECONDS
    while not (status := _version_1_status()) and time.monotonic() < deadline:
        time.sleep(0.2)
    # Without an autoscaler, Ray reports each node as a type of its own, named after its id.
    types = status["autoscaler_report"]["node_type_mapping"].values() if status else ()
    by_hand = {f"node_{node.id}" for node in cluster.nodes()}
    return _Version1() if set(types) - by_hand else None


def read_worker_types(port: str) -> list[Amounts]:
    """Run on the head: read the file that its autoscaler was started with. KubeRay has none."""
    for process in psutil.process_iter(["cmdline", "cwd"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or ())
        file, address = options.get("--autoscaling-config"), options.get("--gcs-address", "")
        if file and address.endswith(f":{port}"):
            path = Path(process.info["cwd"] or "", Path(file).expanduser())
            config = yaml.safe_load(path.read_bytes())
            return [
                node_type.get("resources", {})
                for name, node_type in config["available_node_types"].items()
                if node_type.get("max_workers", name != config["head_node_type"])
            ]
    return []


def _status() -> Any:
    return GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status())


def _version_1_status() -> dict[str, Any] | None:
    """The autoscaler's latest report, if it has made one."""
    text = internal_kv_get_gcs_client().internal_kv_get(DEBUG_AUTOSCALING_STATUS.encode(), None)
    status = json.loads(text or "{}")
    return status if "autoscaler_report" in status else None
