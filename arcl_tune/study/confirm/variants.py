"""The settings of a confirmation's variants: the chosen trials, and the baseline."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from arcl_tune.config.keys import (
    Values,
    format_point,
    is_plugins_own,
    plugin_methods,
)
from arcl_tune.config.method_keys import (
    keys_with,
    methods_named,
    methods_of,
    read_values,
    shared_key,
)
from arcl_tune.config.nodes import from_python
from arcl_tune.config.resolve import layer
from arcl_tune.config.rules import missing_switch
from arcl_tune.config.settings import KINDS
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.stored import changed_defaults
from arcl_tune.errors import InputError
from arcl_tune.study.store.snapshot import BASELINE, Trial


def read_settings(
    given: Mapping[str, Any] | None, option: str, runs: Sequence[Values], tuned: StudySpec
) -> Values:
    """Parse an option's settings by the methods of these runs, or by those that it names."""
    node = from_python(given, option)
    named = methods_named(node, tuned.preset)
    known = keys_with([*map(methods_of, tuned.branch_settings()), *map(methods_of, runs), named])
    return read_values(node.dotted(known), [methods_of(run) | named for run in runs], known)


@dataclass(frozen=True)
class VariantBuilder:
    """Builds the variants of a confirmation on this preset, with these values from --set."""

    tuned: StudySpec
    preset: str
    overrides: Values

    @property
    def fixed(self) -> Values:
        return self._carried(self.tuned.fixed)

    def fixed_for(self, rows: Iterable[Values]) -> Values:
        """The fixed values, but for the own settings of methods that none of these rows has."""
        read = {key for row in rows for key in self.resolve(row)}
        unread = (key for key in self.fixed if key not in read)
        left_out = [key for key in unread if any(kind.owns(key) for kind in KINDS.values())]
        return {key: value for key, value in self.fixed.items() if key not in left_out}

    def of_trial(self, trial: Trial) -> Values:
        own, number = self._params(trial), trial.record.number
        for key in self.overrides:
            if key in own or key in self.tuned.space:
                has_methods = None not in self.tuned.searches()
                remedy = "add a variant to the search" if has_methods else "use --baseline"
                raise InputError(
                    f"--set: {key}: {self.tuned.name} varies this setting, and its trials keep "
                    f"their own values; to compare the winner with another, {remedy}"
                )
        for key in own:
            if need := self._missing_switch(key, own):
                raise InputError(
                    f"trial {number} was chosen with {format_point({key: own[key]})}, which this "
                    f"confirmation would not read; it needs {need}"
                )
        self._refuse_unfit(own, f"trial {number}")
        return self.as_trained(own, trial)

    def of_baseline(self, winner: Trial, change: Values, from_defaults: bool) -> Values:
        """The winner's values or the defaults with a change, less what is then left unread."""
        own = change if from_defaults else self._params(winner) | change
        for key in change:
            if need := self._missing_switch(key, own):
                raise InputError(
                    f"--baseline: {key}: no run would read this setting; set {need}, or remove it"
                )
        read = {key: value for key, value in own.items() if not self._missing_switch(key, own)}
        self._refuse_unfit(read, "--baseline")
        return self.as_trained(read, winner)

    def of_earlier_baseline(self, earlier: StudySpec, leader: Trial) -> Values:
        """An earlier confirmation's baseline, which keeps a fixed value that is now varied."""
        kept, tuned = earlier.variants[BASELINE], self.tuned
        varied = {*tuned.space, *tuned.grid, *(k for own in tuned.variants.values() for k in own)}
        moved = (varied - self.fixed.keys()) & earlier.resolve(kept).keys()
        was_fixed = {key: value for key, value in earlier.fixed.items() if key in moved}
        return self.as_trained(was_fixed | kept, leader)

    def as_trained(self, own: Values, trial: Trial) -> Values:
        """Add to `own` the values that the trial took from defaults which have changed since.

        A default that follows something which this variant changes is left to follow it.
        """
        stored = trial.record.settings
        loaded = plugin_methods(stored).values()
        then = changed_defaults(self.tuned, trial.record.params, stored, loaded)
        now, here = self.tuned.resolve(trial.record.params), self.resolve(own)
        # A plug-in's defaults are compared here, where it may be imported.
        had = {key: value for key, value in stored.items() if is_plugins_own(key, stored)}
        then |= {key: value for key, value in had.items() if now.get(key, value) != value}
        unstated = [key for key in then if key in here and key not in self.overrides | own]
        return own | {key: then[key] for key in unstated if here[key] == now.get(key)}

    def resolve(self, own: Values) -> Values:
        elsewhere = {"preset": self.preset, "fixed": self.fixed | self.overrides}
        try:
            return self.tuned.model_copy(update=elsewhere).resolve(own)
        except ValidationError as error:  # a rule of a plug-in's own
            raise InputError("; ".join(problem["msg"] for problem in error.errors())) from None

    def _params(self, trial: Trial) -> Values:
        return self._carried(trial.record.latest_params(self.tuned), kept=["data.augment"])

    def _carried(self, values: Values, kept: Collection[str] = ()) -> Values:
        """The values that carry over. Another preset brings its own data settings."""
        if self.preset == self.tuned.preset:
            return values
        return {k: v for k, v in values.items() if k in kept or not k.startswith("data.")}

    def _refuse_unfit(self, own: Values, origin: str) -> None:
        """Refuse a value that was chosen for one method and does not suit the one that gets it."""
        given = self.fixed | self.overrides | own
        for key, node in from_python(given, origin).fields().items():
            try:
                shared_key(key, node, [methods_of(given)])
            except InputError as error:
                raise InputError(f"{error}; the value comes from {self.tuned.name}") from None

    def _missing_switch(self, key: str, own: Values) -> str | None:
        return missing_switch(key, layer(self.preset, self.fixed | self.overrides | own))
