"""Which rows of several studies are compared, on which seeds, and what differs between them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from arcl_tune.analysis import ranking
from arcl_tune.analysis.cross_study.entries import Entry, Studies
from arcl_tune.analysis.differences import Differences, differences
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.snapshot import Trial

Test = Literal["paired", "unpaired", "one seed"]

MOST_PAIRS = 30
FEW_ROWS = 6


@dataclass(frozen=True)
class Pair:
    """Two finished rows of one protocol. Their gap is `one` minus `other`."""

    one: Entry
    other: Entry

    @property
    def common_seeds(self) -> tuple[int, ...]:
        return tuple(sorted(set(self.one.seeds) & set(self.other.seeds)))

    @property
    def test(self) -> Test:
        if len(self.common_seeds) > 1:
            return "paired"
        return "unpaired" if min(len(self.one.seeds), len(self.other.seeds)) > 1 else "one seed"

    @property
    def paired_seeds(self) -> tuple[int, ...]:
        """The seeds on which the gap is taken; none if each side has its own."""
        return () if self.test == "unpaired" else self.common_seeds

    @cached_property
    def sides(self) -> tuple[Trial, Trial]:
        """Both trials, with only the runs that are compared."""
        seeds = self.paired_seeds
        return on_seeds(self.one.trial, seeds), on_seeds(self.other.trial, seeds)

    @property
    def differences(self) -> Differences:
        """The settings that differ, and the weights and code that differ under one name."""
        one, other = self.sides
        found = differences([one], [other])
        ours, theirs = _contents(one), _contents(other)
        for name in sorted(ours.keys() & theirs.keys()):
            if ours[name] != theirs[name] and name.removeprefix("content of ") not in found:
                found[name] = (sorted(ours[name]), sorted(theirs[name]))
        return found


def on_seeds(trial: Trial, seeds: Sequence[int]) -> Trial:
    """The trial with its runs on these seeds, in their order. Without seeds, it keeps all."""
    runs = {run.seed: run for run in trial.runs}
    return Trial(trial.record, [runs[seed] for seed in seeds]) if seeds else trial


def _contents(trial: Trial) -> dict[str, set[str]]:
    """The digests of a trial's weights, plug-ins and code. Its runs may have had different code."""
    parts = trial.record.digests.items()
    found = {f"content of {part}": {digest[:8]} for part, digest in parts if part != DATA}
    for run in trial.runs:
        attacks = {f" in the attack {name}": done.code for name, done in run.attacks.items()}
        for use, code in {"": run.code or {}, **attacks}.items():
            for file, digest in code.items():
                found.setdefault(f"code of {file}{use}", set()).add(digest[:8])
    return found


def leaders_of(studies: Studies, entries: list[Entry], metric: str) -> list[Entry]:
    """Among one protocol's finished rows, the one that each study's own report puts first."""
    leaders = []
    for name, snapshot in studies.items():
        if rows := {e.trial.record.number: e for e in entries if e.study == name}:
            order = [*(t.record.number for t in ranking.best_first(snapshot, metric)), *rows]
            leaders.append(next(rows[number] for number in order if number in rows))
    return leaders


def chosen_pairs(entries: list[Entry], leaders: list[Entry]) -> tuple[list[Pair], bool]:
    """The comparisons among one protocol's finished rows, and whether any were left out.

    A row is compared with those of earlier studies. If that gives too many pairs, a large study
    is represented by its leading row, and then every study is. Namesakes are always compared.
    """
    every = [[entry for entry in entries if entry.study == leader.study] for leader in leaders]
    fewest = [[leader] for leader in leaders]
    main = [rows if len(rows) <= FEW_ROWS else top for rows, top in zip(every, fewest, strict=True)]
    taken = next((tier for tier in (every, main) if _pair_count(tier) <= MOST_PAIRS), fewest)
    pairs = [
        Pair(one, other)
        for earlier, later in itertools.combinations(taken, 2)
        for one, other in itertools.product(later, earlier)
    ]
    return _distinct([*pairs, *_namesakes(entries)]), taken != every


def _pair_count(rows_by_study: list[list[Entry]]) -> int:
    return sum(len(one) * len(other) for one, other in itertools.combinations(rows_by_study, 2))


def _namesakes(entries: list[Entry]) -> Iterator[Pair]:
    """Each row with the first row of that name in another study."""
    first: dict[str, Entry] = {}
    for entry in entries:
        if (earlier := first.setdefault(entry.cell, entry)).study != entry.study:
            yield Pair(entry, earlier)


def _distinct(pairs: list[Pair]) -> list[Pair]:
    """The pairs whose sides share no run. Of pairs with the same runs, the most attacked stays."""
    kept: dict[object, Pair] = {}
    for pair in (pair for pair in pairs if not pair.one.trainings & pair.other.trainings):
        compared = frozenset(
            frozenset(t for t in entry.trainings if t.seed in (pair.paired_seeds or entry.seeds))
            for entry in (pair.one, pair.other)
        )
        kept[compared] = max(kept.get(compared, pair), pair, key=_common_metrics)
    return list(kept.values())


def _common_metrics(pair: Pair) -> int:
    return len(pair.one.trial.means.keys() & pair.other.trial.means.keys())
