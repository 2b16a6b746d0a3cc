"""Each learner's rate and weights on each preset: the published ones, or else the nearest."""

from functools import cache
from typing import Any

from arcl_tune.config.kinds import fields_added
from arcl_tune.config.learners import LEARNER, LEARNERS, LearnerSettings

_Table = dict[str, dict[str, Any]]


def _lr(rate: float, **own: float) -> dict[str, Any]:
    return {"train.lr": rate} | {f"learner.{name}": value for name, value in own.items()}


_FLAIR = {"train.weight_decay": 1e-5}
_FLAIR_DROPS = {"train.lr_drops": "0.48,0.62,0.8"}
_FLAIR_LARGE = _FLAIR | _lr(1.0) | {"train.batch_size": 128, "train.epochs": 100}
_GDUMB = _lr(0.05) | {"train.epochs": 250, "train.momentum": 0.9, "train.weight_decay": 1e-6}

# Published for Split-CIFAR100, but for GSS and ASER, which have figures for Split-CIFAR10 only.
_CIFAR100: _Table = {
    "sgd": _lr(0.03),
    "der": _lr(0.03),
    "derpp": _lr(0.03),
    "xder": _lr(0.03),
    "xder_rpc": _lr(0.03),
    "er_ace": _lr(0.03),
    "icarl": _lr(0.3),
    "gdumb": _GDUMB,
    "gss": _lr(0.03),
    "flair": _FLAIR_LARGE | _FLAIR_DROPS,
}
_CIFAR10 = _CIFAR100 | {
    "sgd": _lr(0.1),
    "xder": _lr(0.03, w_logits=0.05, w_labels=0.01) | {"train.epochs": 10},
    "icarl": _lr(0.1),
    "aser": _lr(0.1) | {"train.epochs": 20},
    "flair": _FLAIR | _FLAIR_DROPS | _lr(0.5) | {"train.batch_size": 64},
}
_TINY_IMAGENET = _CIFAR100 | {
    "der": _lr(0.03, w_logits=0.1),
    "derpp": _lr(0.03, w_labels=1.0),
    "icarl": _lr(0.03),
    "flair": _FLAIR_LARGE,
}
# LiDER's protocols fix the batch and the schedule, so FLAIR brings only its rate and decay.
_LIDER = _CIFAR100 | {
    "er_ace": _lr(0.1),
    "derpp": _lr(0.03, w_logits=0.3, w_labels=0.3),
    "icarl": _lr(1.0),
    "flair": _FLAIR | _lr(1.0),
}
_QUICK = _CIFAR10 | {
    "xder": _CIFAR100["xder"],
    "aser": _lr(0.1),
    "gdumb": _GDUMB | {"train.epochs": 64},
    "flair": _FLAIR,  # its published 0.5 kills most ReLUs of a network without BatchNorm
}

_BY_PRESET = {
    "quick": _QUICK,
    "cifar10": _CIFAR10,
    "cifar100": _CIFAR100,
    "tiny_imagenet": _TINY_IMAGENET,
    "cifar100_lider": _LIDER,
    "mini_imagenet": _LIDER,
    "cub200": _LIDER,
}

_XDER_2000 = _lr(0.03, w_logits=0.6, w_labels=0.9, margin=0.2, w_constraints=0.01)
_AT_BUFFER_SIZE: dict[tuple[str, str, int], dict[str, Any]] = {
    ("cifar10", "derpp", 500): _lr(0.03, w_logits=0.2),
    ("cifar10", "derpp", 5120): _lr(0.03, w_labels=1.0),
    ("cifar10", "icarl", 5120): _lr(0.03),
    ("cifar100", "xder", 2000): _XDER_2000,
    ("cifar100_lider", "xder", 2000): _XDER_2000,
    ("tiny_imagenet", "er", 500): _lr(0.03),
    ("tiny_imagenet", "derpp", 500): _lr(0.03, w_logits=0.2, w_labels=0.5),
    ("tiny_imagenet", "derpp", 5120): _lr(0.03, w_labels=0.5),
}

# Published for Split-CIFAR100 only. The settings' own defaults are ER-ACE's.
_LIDER_LIKE_DERPP = {"lider.w_target": 0.5, "lider.w_zero": 0.3}
_LIDER_LIKE_ICARL = {"lider.w_target": 0.1, "lider.w_zero": 0.1, "lider.examples": "stream"}
_WITH_LIDER: _Table = {
    **dict.fromkeys(("der", "derpp", "xder", "xder_rpc"), _LIDER_LIKE_DERPP),
    **dict.fromkeys(("icarl", "flair"), _LIDER_LIKE_ICARL),
    "gdumb": {"lider.w_target": 0.01, "lider.w_zero": 0.01},
}


def learner_defaults(preset: str, learner: str, buffer_size: int) -> dict[str, Any]:
    """A learner's defaults. A plug-in has those of the built-in learner that it subclasses."""
    parent, overridden = descent(LEARNER.model(learner))
    defaults = (
        _BY_PRESET[preset].get(parent, {})
        | _AT_BUFFER_SIZE.get((preset, parent, buffer_size), {})
        | _WITH_LIDER.get(parent, {})
    )
    return {key: value for key, value in defaults.items() if key not in overridden}


@cache
def descent(model: type[LearnerSettings]) -> tuple[str, list[str]]:
    """The nearest built-in learner, if any, and the settings that the class declares itself."""
    names = {built_in: name for name, built_in in LEARNERS.items()}
    if parent := next((names[each] for each in model.__mro__ if each in names), ""):
        return parent, [f"learner.{name}" for name in fields_added(model, LEARNERS[parent])]
    return "", []
