"""The settings of a stored run, which may rest on defaults that have changed since."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from arcl_tune.config.datasets import dataset_facts
from arcl_tune.config.keys import (
    DEFAULTS,
    Values,
    is_plugins_own,
    plugin_methods,
    to_settings,
    to_values,
)
from arcl_tune.config.protocol import Split
from arcl_tune.config.resolve import layer
from arcl_tune.config.rules import missing_switch, read_on
from arcl_tune.config.settings import KINDS
from arcl_tune.config.spec import StudySpec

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
_BY_METHOD = ("learner", "defense")  # the sections that the table lists by method


def is_added(key: str, values: Mapping[str, Any]) -> bool:
    """Whether a run's setting came after format 1. A plug-in's own settings never count as such."""
    section, name = key.split(".")
    if is_plugins_own(key, values):
        return False
    if section not in _BY_METHOD:
        return name not in _FORMAT_1.get(section, "").split()
    return name not in ("name", *_FORMAT_1.get(values[f"{section}.name"], "").split())


@cache
def _added_keys() -> list[str]:
    """The keys that came after format 1, for at least one built-in method."""
    points = [{kind.key: name} for kind in KINDS.values() for name in kind.built_in]
    runs = [to_values(to_settings(point)) for point in points]
    return sorted({key for run in runs for key in run if is_added(key, run)})


def is_defended(stored: Mapping[str, Any]) -> bool:
    """Whether a run has a defense. A plug-in counts as one, whether or not it attacks."""
    return bool(stored["defense.name"] != "none")


def with_stand_ins(values: Mapping[str, Any], loaded: Collection[str] = ()) -> Values:
    """A run's values with a built-in method in place of each plug-in that is not `loaded`.

    No plug-in's own setting is left, so that the rest can be read without importing any.
    """
    replaced = [key for key, name in plugin_methods(values).items() if name not in loaded]
    stand_ins = DEFAULTS | {"learner.name": _learner_that_reads(values)}
    kept = {key: value for key, value in values.items() if not is_plugins_own(key, values)}
    return kept | {key: stand_ins[key] for key in replaced}


def _learner_that_reads(values: Mapping[str, Any]) -> str:
    """A built-in learner that has a buffer and a schedule only if this run has."""
    if "buffer.size" not in values:
        return "sgd"
    return "er" if values.keys() & {"train.schedule", "train.lr_drops"} else "gdumb"


def with_capture_as(spelling: str | bool, values: Mapping[str, Any]) -> Values:
    """The values with one spelling for `train.capture` auto and false, which give the same run."""
    is_either = values.get("train.capture") in ("auto", False)
    return {**values, "train.capture": spelling} if is_either else dict(values)


def as_trained(stored: Mapping[str, Any], split: Split) -> Values:
    """Every setting that the run read, with the default for one that was added after it."""
    values, switches = with_capture_as("auto", stored), DEFAULTS | with_stand_ins(stored)
    if dataset_facts(stored["data.name"]).is_users_own:
        values.setdefault("data.validation", "carved")  # as every validation split once was
    added = [key for key in _added_keys() if key not in values and is_added(key, stored)]
    if read := [key for key in added if not missing_switch(key, switches)]:
        today = to_values(to_settings(with_stand_ins(stored)))
        values |= {key: today[key] for key in read}
    return read_on(split, values)


def changed_defaults(
    spec: StudySpec, params: Values, stored: Mapping[str, Any], loaded: Collection[str] = ()
) -> Values:
    """What must be added to a stored study's fixed settings and `params` to repeat a run today.

    It asks only the `loaded` plug-ins, so a report can call it. The defaults that follow any other
    may be listed although they have not changed. A plug-in's own are a part of its code.
    """
    had = with_stand_ins(as_trained(stored, spec.split), loaded)
    given = spec.fixed | params | {key: had[key] for key in plugin_methods(stored)}
    layered = layer(spec.preset, given)
    today = to_values(to_settings({key: value for key, value in layered.items() if key in had}))
    changed = {k: v for k, v in had.items() if k not in given and today.get(k, v) != v}
    # Other defaults may follow these.
    return changed and changed | changed_defaults(spec, params | changed, stored, loaded)


def restated(spec: StudySpec, params: Values, stored: Mapping[str, Any]) -> Values:
    """The settings to lay over the study's preset to repeat a stored run, and none unread."""
    had = as_trained(stored, spec.split)
    given = spec.fixed | params | changed_defaults(spec, params, stored)
    return {key: value for key, value in given.items() if key in had}
