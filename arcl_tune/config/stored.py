"""The settings of a stored run, which may rest on defaults that have changed since."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from arcl_tune.config.datasets import dataset_facts
from arcl_tune.config.keys import DEFAULTS, Values, to_settings, to_values
from arcl_tune.config.plugins import is_plugin
from arcl_tune.config.protocol import Split
from arcl_tune.config.resolve import layer
from arcl_tune.config.rules import missing_switch, read_on
from arcl_tune.config.settings import KINDS
from arcl_tune.config.spec import StudySpec

VARIANTS = {section: KINDS[section].built_in for section in ("learner", "defense")}

# The settings of format 1, by section or method. Every stored fingerprint covers them, so never
# change this table.
_FORMAT_1 = {
    "data": "name path tasks class_order val_fraction train_per_class eval_per_class image_size "
    "augment",
    "backbone": "name weights",
    "threat": "eps train_steps train_step_size eval_step_size",
    "aflc": "enabled alpha future counts in_attack",
    "raer": "enabled rho logits",
    "lider": "enabled w_target w_zero targets constant_target examples inputs",
    "ssgd": "enabled lr_decay dropout",
    "ewc": "enabled weight decay",
    "laplace": "enabled weight",
    "buffer": "size replay_from poison",
    "train": "epochs lr lr_drops lr_drop_factor batch_size drop_last momentum weight_decay "
    "precision capture",
    "record": "head_gradients task_weights",
    "er": "reduction",
    "der": "w_logits",
    "derpp": "w_logits w_labels",
    "xder": "w_logits w_labels w_constraints margin past_constraint attenuation w_contrastive "
    "temperature",
    "xder_rpc": "w_logits w_labels w_constraints margin past_constraint attenuation",
    "icarl": "w_norm",
    "gdumb": "cutmix",
    "gss": "reduction gradient_samples",
    "aser": "reduction neighbours per_class",
    "flair": "w_distill w_flatness",
    "trades": "beta",
    "fat": "extra_steps",
    "lbgat": "w_guide",
    "score": "beta label_smoothing tolerance",
}


def is_added(key: str, values: Mapping[str, Any]) -> bool:
    """Whether a run's setting came after format 1. A plug-in's own settings never count as such."""
    section, name = key.split(".")
    if section not in VARIANTS:
        return name not in _FORMAT_1.get(section, "").split()
    method = values[f"{section}.name"]
    return not is_plugin(method) and name not in ("name", *_FORMAT_1.get(method, "").split())


@cache
def _added_keys() -> list[str]:
    """The keys that came after format 1, for at least one learner or defense."""
    points = [{f"{section}.name": name} for section in VARIANTS for name in VARIANTS[section]]
    runs = [to_values(to_settings(point)) for point in points]
    return sorted({key for run in runs for key in run if is_added(key, run)})


def as_trained(stored: Mapping[str, Any], split: Split) -> Values:
    """Every setting that the run read, with the default for one that was added after it."""
    values, switches = dict(stored), DEFAULTS | dict(stored)
    if is_plugin(stored["learner.name"]):  # it must not be imported, so a built-in one stands in
        switches = {key: value for key, value in switches.items() if not key.startswith("learner.")}
        switches["learner.name"] = "er" if "buffer.size" in stored else "sgd"
    if dataset_facts(stored["data.name"]).is_users_own:
        values.setdefault("data.validation", "carved")  # as every validation split once was
    added = [key for key in _added_keys() if key not in values and is_added(key, stored)]
    if read := [key for key in added if not missing_switch(key, switches)]:
        today = to_values(to_settings({k: v for k, v in switches.items() if k in values}))
        values |= {key: today[key] for key in read}
    return read_on(split, values)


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
