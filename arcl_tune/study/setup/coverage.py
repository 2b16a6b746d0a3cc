"""Which stored trials a study file still covers, and where each of them stands in it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from arcl_tune.config.keys import Values, format_point, format_value, is_plugins_own, plugin_methods
from arcl_tune.config.resolve import complete
from arcl_tune.config.rules import read_on
from arcl_tune.config.spec import Cell, StudySpec
from arcl_tune.study.store.identity import digests_of, without_paths
from arcl_tune.study.store.records import TrialRecord
from arcl_tune.study.store.snapshot import Snapshot

Digests = Mapping[str, str]


@dataclass
class Coverage:
    """The stored trials as a study file sees them."""

    placed: dict[int, Cell] = field(default_factory=dict)  # by trial; if dropped, its last place
    dropped: dict[int, str] = field(default_factory=dict)  # by trial: the reason
    new_cells: list[Cell] = field(default_factory=list)  # of a sweep, without a trial so far


class TrialMatcher:
    """Compares stored trials with the settings that a study file gives today.

    The trials are given as they stood under the former file, `before`.
    """

    def __init__(self, spec: StudySpec, before: StudySpec, digests: Digests) -> None:
        self._spec, self._before, self._digests = spec, before, digests
        branches = spec.branch_settings()
        self.read_keys = {key for values in branches for key in values}
        self.plugins = {name for values in branches for name in plugin_methods(values).values()}
        self._stated = {*before.fixed, *spec.fixed, *spec.space, *spec.grid}
        old, new = _variants_of(before), _variants_of(spec)
        self._added = [name for name in new if name not in old]
        self._renamed = {a: b for a in old for b in self._added if old[a] == new[b] != new.get(a)}

    def settings_of(self, trial: TrialRecord) -> Values | None:
        """What a trial read, with settings added since. None if its plug-in cannot take that."""
        if set(plugin_methods(trial.settings).values()) - self.plugins:  # it may not exist any more
            return None
        try:
            return read_on(self._spec.split, complete(trial.settings))
        except ValidationError:
            return None

    def sides(self, trial: TrialRecord, had: Values, params: Values) -> tuple[Values, Values]:
        """What the trial had and what these values give today, with digests in place of paths."""
        today = self._spec.resolve(params)
        digests = {p: d for p, d in digests_of(today, self._digests).items() if p in trial.digests}
        stored = {part: trial.digests[part] for part in digests}
        stated = {*params, *trial.params}
        return self._portable(had, stored, stated), self._portable(today, digests, stated)

    def is_at(self, trial: TrialRecord, had: Values, params: Values) -> bool:
        was, now_is = self.sides(trial, had, params)
        return was == now_is

    def _portable(self, values: Values, digests: Digests, stated: set[str]) -> Values:
        portable = without_paths(values, digests)
        # A plug-in's own defaults are a part of its code, which is compared elsewhere.
        defaults = {key for key in values if is_plugins_own(key, values)}
        defaults -= stated | self._stated
        return {key: value for key, value in portable.items() if key not in defaults}

    def coverage(self, trials: Sequence[TrialRecord]) -> Coverage:
        """Place each trial where the file gives its very settings, and drop the others."""
        had = {t.number: values for t in trials if (values := self.settings_of(t))}
        usable = [(trial, had[trial.number]) for trial in trials if trial.number in had]
        found = self._in_cells(usable) if self._spec.kind == "sweep" else self._in_space(usable)
        # A dropped trial follows a renamed variant, since it is a part of that variant's tuning.
        names, variants = dict(self._renamed), _variants_of(self._spec)
        for trial in (trial for trial in trials if trial.variant not in variants):
            if (cell := found.placed.get(trial.number)) and cell.variant in self._added:
                names.setdefault(trial.variant, cell.variant)
        # It also keeps what its plug-in was told, which no later file may take for a default.
        unfixed = self._before.fixed.keys() - self._spec.fixed
        for trial in (trial for trial in trials if trial.number not in found.placed):
            variant = names.get(trial.variant, trial.variant)
            told = [key for key in sorted(unfixed) if is_plugins_own(key, trial.settings)]
            own = {key: self._before.fixed[key] for key in told if key in trial.settings}
            found.placed[trial.number] = Cell(variant, own | trial.params)
            found.dropped[trial.number] = self._reason(trial, variant, had.get(trial.number))
        return found

    def _in_cells(self, trials: list[tuple[TrialRecord, Values]]) -> Coverage:
        spec, found = self._spec, Coverage()
        free = dict(enumerate(spec.cells()))
        alike: dict[Any, list[int]] = defaultdict(list)
        for index, cell in free.items():
            alike[self._outline(spec.resolve(cell.params))].append(index)
        # A trial stays with its variant if it can. Otherwise, the variant may have been renamed.
        for keeps_variant in (True, False):
            for trial, had in (pair for pair in trials if pair[0].number not in found.placed):
                cells = ((i, free[i]) for i in alike[self._outline(had)] if i in free)
                for index, (variant, params) in cells:
                    is_eligible = variant == trial.variant or not keeps_variant
                    if is_eligible and self.is_at(trial, had, params):
                        found.placed[trial.number] = free.pop(index)
                        break
        found.new_cells = list(free.values())
        return found

    def _outline(self, values: Values) -> frozenset[tuple[str, Any]]:
        """The settings by which a trial's possible cells are looked up."""
        return frozenset(self._portable(values, {}, set()).items())

    def _in_space(self, trials: list[tuple[TrialRecord, Values]]) -> Coverage:
        searches, found, taken = self._spec.searches(), Coverage(), set()
        for keeps_variant in (True, False):
            for trial, had in (pair for pair in trials if pair[0].number not in found.placed):
                for variant, search in searches.items():
                    if (variant == trial.variant) != keeps_variant:
                        continue
                    # Another variant's trials would be tuning that this one has not had.
                    is_renamed = self._renamed.get(trial.variant, trial.variant) == variant
                    if trial.variant in searches and not is_renamed:
                        continue
                    point = {key: had[key] for key in search.sampling_order if key in had}
                    params = self._spec.variants.get(variant or "", {}) | point
                    place = (variant, *point.items())
                    is_inside = all(value in search.space[key] for key, value in point.items())
                    if is_inside and place not in taken and self.is_at(trial, had, params):
                        found.placed[trial.number] = Cell(variant, params)
                        taken.add(place)
                        break
        return found

    def _reason(self, trial: TrialRecord, variant: str | None, had: Values | None) -> str:
        """Why the file does not cover a trial, as a clause."""
        spec = self._spec
        if spec.confirms:
            return "a later confirm did not choose it under this name"
        if variant not in _variants_of(spec):
            gone = f"the variant {variant} is not in the file"
            return gone if variant else "no variant has its settings"
        if had is None:
            named = plugin_methods(trial.settings).values() or [trial.settings["learner.name"]]
            return f"the file does not give {' and '.join(named)} these settings"
        own = spec.variants.get(variant or "", {})
        varied = {k: v for k, v in (spec.space | spec.grid).items() if k in had and k not in own}
        if outside := {key: had[key] for key, values in varied.items() if had[key] not in values}:
            return f"{format_point(outside)} is not in the {'grid' if spec.grid else 'space'}"
        was, now_is = self.sides(trial, had, own | {key: had[key] for key in varied})
        return ", ".join(differences(was, now_is)) or "another trial has the same settings"


def _variants_of(spec: StudySpec) -> dict[str | None, Values]:
    """The variants' own values. A study without any has one that is unnamed and sets nothing."""
    return dict(spec.variants.items()) if spec.variants else {None: {}}


def stored_points(snapshot: Snapshot) -> Iterator[TrialRecord]:
    """The covered trials, and the ends of a search's space as if they were trials too."""
    study = snapshot.study
    yield from (trial.record for trial in snapshot.trials)
    ends = zip(study.branch_settings, study.spec.named_branches(ends=True), strict=False)
    for settings, (variant, given) in ends:
        params = {key: settings[key] for key in given if key in settings}
        yield TrialRecord(
            number=-1, variant=variant, params=params, settings=settings, fingerprint=""
        )


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    """A line "KEY: OLD -> NEW" for each value that differs."""
    for key in {**before, **after}:
        if before.get(key) != after.get(key):
            was, now_is = ("not set" if v.get(key) is None else v[key] for v in (before, after))
            yield f"{key}: {format_value(was)} -> {format_value(now_is)}"
