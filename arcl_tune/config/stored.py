"""The settings of a stored run, which may rest on defaults that have changed since."""

from collections.abc import Mapping
from typing import Any

from arcl_tune.config.datasets import dataset_facts
from arcl_tune.config.keys import Values, to_settings, to_values
from arcl_tune.config.plugins import is_plugin
from arcl_tune.config.protocol import Split
from arcl_tune.config.resolve import layer
from arcl_tune.config.rules import read_on
from arcl_tune.config.spec import StudySpec


def as_trained(stored: Mapping[str, Any], split: Split) -> Values:
    """What the run read, in today's keys."""
    # A record without this key is from a time when every validation split was carved.
    is_users_own = dataset_facts(stored["data.name"]).is_users_own
    unstated = {"data.validation": "carved"} if is_users_own else {}
    return read_on(split, unstated | dict(stored))


def changed_defaults(spec: StudySpec, params: Values, stored: Mapping[str, Any]) -> Values:
    """What must be added to a stored study's fixed settings and `params` to repeat a run today.

    It imports no plug-in, so a report can call it.
    """
    had = as_trained(stored, spec.split)
    if is_plugin(had["learner.name"]):  # its own defaults are a part of its code
        had = {key: value for key, value in had.items() if not key.startswith("learner.")}
    given = spec.fixed | params
    layered = layer(spec.preset, given)
    today = to_values(to_settings({key: value for key, value in layered.items() if key in had}))
    changed = {k: v for k, v in had.items() if k not in given and today.get(k, v) != v}
    # Other defaults may follow these.
    return changed and changed | changed_defaults(spec, params | changed, stored)


def restated(spec: StudySpec, params: Values, stored: Mapping[str, Any]) -> Values:
    """The settings to lay over the study's preset to repeat a stored run, and none unread."""
    had = as_trained(stored, spec.split)
    given = spec.fixed | params | changed_defaults(spec, params, stored)
    return {key: value for key, value in given.items() if key in had}
