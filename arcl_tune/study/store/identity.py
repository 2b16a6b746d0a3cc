"""What identifies a run: its settings, and the content of whatever they only name."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from arcl_tune.config.keys import Values
from arcl_tune.config.plugins import is_plugin

DATA, WEIGHTS = "the data", "backbone.weights"
_SELECT_IMAGES = ("name", "path", "val_fraction", "train_per_class", "eval_per_class", "image_size")
_SHOWN_BY_THE_DIGEST = ("data.path", "data.validation")


def sources_of(values: Mapping[str, Any]) -> dict[str, str]:
    """Where a run's images, its pretrained weights and its plug-ins' code come from."""
    selection = ((name, values.get(f"data.{name}")) for name in _SELECT_IMAGES)
    sources = {DATA: ", ".join(f"{name}={value}" for name, value in selection if value)}
    if values.get("data.validation") == "carved":
        sources[DATA] += ", validation=carved"
    if values.get(WEIGHTS, "none") != "none":
        sources[WEIGHTS] = f"{values[WEIGHTS]} for {values['backbone.name']}"
    return sources | plugins_of(values)


def plugins_of(values: Mapping[str, Any]) -> dict[str, str]:
    """Those that train. A dataset's is identified by the images that it returns."""
    return {key: values[key] for key in ("backbone.name", "learner.name") if is_plugin(values[key])}


def digests_of(values: Mapping[str, Any], by_source: Mapping[str, str]) -> dict[str, str]:
    return {part: by_source[name] for part, name in sources_of(values).items() if name in by_source}


def without_paths(values: Mapping[str, Any], digests: Mapping[str, str]) -> Values:
    """With digests in their place, since data and weights may move."""
    portable = {key: value for key, value in values.items() if key not in _SHOWN_BY_THE_DIGEST}
    for part in sources_of(values).keys() & {DATA, WEIGHTS}:
        portable[part] = f"digest {digests[part]}" if part in digests else "given"
    return portable


def fingerprint(values: Mapping[str, Any], digests: Mapping[str, str]) -> str:
    """With a seed, this identifies a run."""
    identity = json.dumps([without_paths(values, digests), digests], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:12]
