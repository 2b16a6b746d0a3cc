"""From a preset and a user's values to the complete settings of a run."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from arcl_tune.config.keys import DEFAULTS, Values, to_settings, to_values
from arcl_tune.config.learner_defaults import learner_defaults
from arcl_tune.config.plugins import is_plugin
from arcl_tune.config.presets import PRESETS
from arcl_tune.config.rules import SWITCHES, missing_switch


def layer(preset: str, given: Mapping[str, Any]) -> Values:
    """Later wins: defaults, the preset, the learner's defaults for it, then `given`."""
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
    return complete(layer(preset, given))


def plugins_of(values: Mapping[str, Any]) -> list[str]:
    """Those that train. A dataset's is identified by the images that it returns."""
    return [values[key] for key in ("backbone.name", "learner.name") if is_plugin(values[key])]


def weights_source(values: Mapping[str, Any]) -> str | None:
    weights = values.get("backbone.weights", "none")
    return None if weights == "none" else f"{weights} for {values['backbone.name']}"


def without_paths(values: Mapping[str, Any], digests: Mapping[str, str]) -> Values:
    """Data and weights are identified by their digests, so they may move."""
    portable = {key: value for key, value in values.items() if key != "data.path"}
    if source := weights_source(values):
        portable["backbone.weights"] = f"digest {digests[source]}" if digests else "pretrained"
    return portable


def fingerprint(values: Mapping[str, Any], data_digest: str, digests: Mapping[str, str]) -> str:
    """With a seed, this identifies a run."""
    code = [digests[name] for name in plugins_of(values)]
    identity = json.dumps([without_paths(values, digests), data_digest, *code], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:12]
