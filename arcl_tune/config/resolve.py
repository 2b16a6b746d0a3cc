"""From a preset and a user's values to the complete settings of a run."""

from collections.abc import Mapping
from typing import Any

from arcl_tune.config.backbones import implied_weights
from arcl_tune.config.keys import DEFAULTS, Values, to_settings, to_values
from arcl_tune.config.learner_defaults import learner_defaults
from arcl_tune.config.presets import preset_values
from arcl_tune.config.rules import SWITCHES, missing_switch
from arcl_tune.config.training import OPTIMIZER_DEFAULTS


def layer(preset: str, given: Mapping[str, Any]) -> Values:
    """The switches' defaults, the preset, what the chosen parts imply, and `given`. Later wins."""
    base = {key: DEFAULTS[key] for key in SWITCHES}
    base |= preset_values(preset, given.get("threat.norm", base["threat.norm"]))
    chosen = base | dict(given)
    return (
        base
        | learner_defaults(preset, chosen["learner.name"], chosen["buffer.size"])
        | OPTIMIZER_DEFAULTS[chosen["train.optimizer"]]
        | implied_weights(chosen["backbone.name"])
        | dict(given)
    )


def complete(values: Mapping[str, Any]) -> Values:
    """Every setting that the run reads, and no other, with defaults filled in."""
    switches = DEFAULTS | dict(values)

    def read_only(candidates: Mapping[str, Any]) -> Values:
        return {k: v for k, v in candidates.items() if not missing_switch(k, switches)}

    return read_only(to_values(to_settings(read_only(values))))


def resolve(preset: str, given: Mapping[str, Any]) -> Values:
    """The complete settings of a run on a preset."""
    return complete(layer(preset, given))
