"""What `evaluate` has measured on one run, under its own threat and under others."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from arcl_tune.config.section import NormName
from arcl_tune.metrics import SCENARIOS
from arcl_tune.study.store.attack_records import Attack, AttackRecord
from arcl_tune.study.store.records import RunRecord

Faa = dict[str, float]
"""FAA by scenario."""


class Series(NamedTuple):
    """What the points of a curve have in common."""

    norm: NormName
    attack: str
    steps: int | None
    images: int


def robustness_of(run: RunRecord) -> list[dict[str, Any]]:
    """A row's `robustness`: the score of every attack of `evaluate`, in each scenario."""
    found = sorted(attacks_of(run), key=lambda each: (series_of(*each[:2]), each[0].eps))
    return [
        {"attack": attack.name, "norm": attack.norm, "eps": attack.eps}
        | ({"steps": attack.steps} if attack.steps else {})
        | {"scenario": scenario, "faa": faa, "images": done.images}
        for attack, done, scores in found
        for scenario, faa in scores.items()
    ]


def attacks_of(run: RunRecord) -> Iterator[tuple[Attack, AttackRecord, Faa]]:
    """Each finished attack on a run, under any threat, with its record and its scores."""
    for key, done in run.every_attack.items():
        names = {scenario: f"{run.split}/{scenario}/{key}_faa" for scenario in SCENARIOS}
        faa = done.faa or {s: run.metrics[name] for s, name in names.items() if name in run.metrics}
        yield done.attack or Attack.as_usual(key, run.settings), done, faa


def series_of(attack: Attack, done: AttackRecord) -> Series:
    return Series(attack.norm, attack.name, attack.steps, done.images)
