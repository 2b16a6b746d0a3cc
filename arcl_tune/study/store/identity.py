"""What identifies a run: its settings, and the content of whatever they only name."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from arcl_tune.config.backbones import is_timm
from arcl_tune.config.keys import Values, plugin_methods, to_settings, to_values
from arcl_tune.config.plugins import is_plugin
from arcl_tune.config.stored import is_added, with_capture_as, with_stand_ins

DATA, WEIGHTS = "the data", "backbone.weights"
_SELECT_IMAGES = ("name", "path", "val_fraction", "train_per_class", "eval_per_class", "image_size")
_SHOWN_BY_THE_DIGEST = ("data.path", "data.validation")


def sources_of(values: Mapping[str, Any]) -> dict[str, str]:
    """Where a run's images and its pretrained weights come from."""
    selection = ((name, values.get(f"data.{name}")) for name in _SELECT_IMAGES)
    sources = {DATA: ", ".join(f"{name}={value}" for name, value in selection if value)}
    if values.get("data.validation") == "carved":
        sources[DATA] += ", validation=carved"
    if values.get(WEIGHTS, "none") != "none":
        sources[WEIGHTS] = f"{values[WEIGHTS]} for {values['backbone.name']}"
    return sources


def plugins_of(values: Mapping[str, Any]) -> dict[str, str]:
    """A run's plug-in backbone and methods. A dataset's is identified by its images instead."""
    backbone = values["backbone.name"]
    is_own = is_plugin(backbone) and not is_timm(backbone)
    return ({"backbone.name": backbone} if is_own else {}) | plugin_methods(values)


def digests_of(values: Mapping[str, Any], by_source: Mapping[str, str]) -> dict[str, str]:
    """The digests of a run's data and weights, from a study's digests by source."""
    return {part: by_source[name] for part, name in sources_of(values).items() if name in by_source}


def without_paths(values: Mapping[str, Any], digests: Mapping[str, str]) -> Values:
    """The settings with digests in place of paths, since data and weights may move."""
    portable = {key: value for key, value in values.items() if key not in _SHOWN_BY_THE_DIGEST}
    for part in sources_of(values):
        portable[part] = f"digest {digests[part]}" if part in digests else "given"
    return with_capture_as("auto", portable)


def fingerprint(values: Mapping[str, Any], digests: Mapping[str, str]) -> str:
    """The hash of a run's settings and inputs. With a seed, it identifies the run."""
    left_out = _added_at_their_defaults(values)
    counted = {key: value for key, value in values.items() if key not in left_out}
    settings = with_capture_as(False, without_paths(counted, digests))  # as stored runs spell it
    identity = json.dumps([settings, digests], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:12]


def _added_at_their_defaults(values: Mapping[str, Any]) -> list[str]:
    """The settings that came after format 1 and stay out of the fingerprint."""
    readable = with_stand_ins(values)

    def have_defaults(*keys: str) -> bool:
        defaults = to_values(to_settings({k: v for k, v in readable.items() if k not in keys}))
        return all(values[key] == defaults[key] for key in keys)

    added = [key for key in values if is_added(key, values)]
    return added if have_defaults(*added) else list(filter(have_defaults, added))
