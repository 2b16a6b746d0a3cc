"""How many runs fit on which nodes."""

from collections import Counter
from collections.abc import Mapping, Sequence

from arcl_tune.config.spec import Resources
from arcl_tune.errors import InputError

Amounts = Mapping[str, float]
"""Amounts of Ray's resources, such as CPU and GPU."""


def place(resources: Resources, nodes: Sequence[Amounts]) -> tuple[dict[str, float], int]:
    """One run's request, and how many runs fit at once. It is an InputError if none fits."""
    has_gpus = any(node.get("GPU") for node in nodes)
    gpus = int(has_gpus) if resources.gpus is None else resources.gpus
    request = {"CPU": resources.cpus, "GPU": gpus}
    if slots := sum(slots_on(node, request) for node in nodes):
        return request, slots
    kinds = Counter(f"{node.get('CPU', 0):g} CPU and {node.get('GPU', 0):g} GPU" for node in nodes)
    listed = "; ".join(f"{count} with {kind}" for kind, count in kinds.items())
    found = f"the nodes are {listed}"
    if len(nodes) == 1:
        found = f"this machine has {next(iter(kinds))}"
    asked = f"{resources.cpus:g} CPU and {gpus:g} GPU"
    raise InputError(f"resources: a run asks for {asked} on one node, but {found}")


def slots_on(node: Amounts, request: Amounts) -> int:
    """How many runs fit on one node."""
    slots = int(node.get("CPU", 0) / request["CPU"] + 1e-6)
    if request["GPU"]:  # a share cannot span two cards
        slots = min(slots, int(node.get("GPU", 0)) * int(1 / request["GPU"] + 1e-6))
    return slots
