"""How many runs fit on which nodes, and how runs that share GPUs are spread over the cards."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from arcl_tune.config.spec import Resources
from arcl_tune.errors import InputError

Amounts = Mapping[str, float]
"""Amounts of Ray's resources, such as CPU and GPU."""

_ROUNDING = 1e-6


class Slot(NamedTuple):
    """What a run asks of Ray: so many CPUs and GPUs on any one of these nodes."""

    nodes: tuple[str, ...]
    cpus: float
    gpus: float


def place(resources: Resources, nodes: Sequence[Amounts]) -> tuple[dict[str, float], int]:
    """One run's request, and how many runs fit at once. It is an InputError if none fits."""
    request = request_of(resources, any(node.get("GPU") for node in nodes))
    if slots := sum(slots_on(node, request) for node in nodes):
        return request, slots
    raise InputError(too_large(request, nodes))


def request_of(resources: Resources, has_gpus: bool) -> dict[str, float]:
    gpus = int(has_gpus) if resources.gpus is None else resources.gpus
    return {"CPU": resources.cpus, "GPU": gpus}


def in_words(amounts: Amounts) -> str:
    return f"{amounts.get('CPU', 0):g} CPU and {amounts.get('GPU', 0):g} GPU"


def too_large(request: Amounts, nodes: Sequence[Amounts], is_cluster: bool = False) -> str:
    """The refusal of a request that none of these nodes can hold."""
    kinds = Counter(map(in_words, nodes))
    found = "the nodes are " + "; ".join(f"{count} with {kind}" for kind, count in kinds.items())
    if len(nodes) == 1:
        found = f"{'the only node' if is_cluster else 'this machine'} has {next(iter(kinds))}"
    return f"resources: a run asks for {in_words(request)} on one node, but {found}"


def slots_on(node: Amounts, request: Amounts) -> int:
    """How many runs fit on one node."""
    slots = int(node.get("CPU", 0) / request["CPU"] + _ROUNDING)
    if request["GPU"]:  # a share cannot span two cards
        slots = min(slots, int(node.get("GPU", 0)) * int(1 / request["GPU"] + _ROUNDING))
    return slots


def any_slot(nodes: Mapping[str, Amounts], request: Amounts) -> Slot:
    """The slot that leaves the node and the card to Ray."""
    return Slot(tuple(sorted(nodes)), request["CPU"], request["GPU"])


def next_slot(
    nodes: Mapping[str, Amounts], request: Amounts, taken: Sequence[Slot], runs: int
) -> Slot | None:
    """The slot of one more run, of `runs` that could be under way. None if there is no room.

    Ray fills one card before it uses the next. So a run that shares a card is sent to the node
    whose cards are least loaded, and asks for as large a share as leaves room for the others.
    """
    slots = {node: slots_on(amounts, request) for node, amounts in nodes.items()}
    if len(taken) >= sum(slots.values()):
        return None
    if not 0 < request["GPU"] <= 0.5:
        return any_slot(nodes, request)
    cards = {node: int(amounts["GPU"]) for node, amounts in nodes.items()}
    order = sorted((i / cards[node], node, i) for node in nodes for i in range(slots[node]))
    planned = Counter(node for _, node, _ in order[:runs])
    held: dict[str, list[float]] = {node: [] for node in nodes}
    for slot in taken:
        if len(slot.nodes) == 1 and slot.nodes[0] in held:
            held[slot.nodes[0]].append(slot.gpus)
    for _, node, index in order:
        if index == len(held[node]):
            count = max(planned[node], index + 1)
            share = _share(request["GPU"], cards[node], held[node], count, count == slots[node])
            if sum(held[node]) + share <= cards[node] + _ROUNDING:
                return Slot((node,), request["CPU"], share)
    return None


def _share(least: float, cards: int, held: list[float], runs: int, is_full: bool) -> float:
    """The next share on a node that is to hold so many runs. No card stays idle.

    Runs get either a whole card or one common share, since unequal shares would fragment the cards.
    """
    if (most_per_card := math.ceil(runs / cards)) == 1:
        return 1
    alone = (cards * most_per_card - runs) // (most_per_card - 1)
    is_a_card_empty = len(held) < cards or is_full
    if held.count(1) < alone and is_a_card_empty and sum(held) + 1 <= cards + _ROUNDING:
        return 1
    if most_per_card == int(1 / least + _ROUNDING):
        return least
    return 10_000 // most_per_card / 10_000  # Ray counts in ten-thousandths
