"""From a preset and a user's values to the complete settings of a run."""

from collections.abc import Mapping
from typing import Any

from arcl_tune.config.keys import DEFAULTS, Values, to_settings, to_values
from arcl_tune.config.learner_defaults import learner_defaults
from arcl_tune.config.presets import PRESETS
from arcl_tune.config.rules import SWITCHES, missing_switch


def layer(preset: str, given: Mapping[str, Any]) -> Values:
    """The switches' defaults, then the preset, the learner's defaults and `given`. Later wins."""
    base = {key: DEFAULTS[key] for key in SWITCHES} | PRESETS[preset]
    chosen = base | dict(given)
    own = learner_defaults(preset, chosen["learner.name"], chosen["buffer.size"])
    return base | own | dict(given)


def complete(values: Mapping[str, Any]) -> Values:
    """Every setting that the run reads, and no other, with defaults filled in."""
    switches = DEFAULTS | dict(values)

    def read_only(candidates: Mapping[str, Any]) -> Values:
        return {k: v for k, v in candidates.items() if not missing_switch(k, switches)}

    return read_only(to_values(to_settings(read_only(values))))


def resolve(preset: str, given: Mapping[str, Any]) -> Values:
    """The complete settings of a run on a preset."""
    return complete(layer(preset, given))
