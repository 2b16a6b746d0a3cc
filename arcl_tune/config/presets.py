"""Named protocols: data, backbone, schedule and threat model."""

from typing import Any

from arcl_tune.config.threats import USUAL_EPS

_MI_ET_AL = {
    "backbone.name": "resnet18",
    "threat.eps": 8 / 255,
    "train.epochs": 50,
    "train.lr": 0.1,
    "train.batch_size": 32,
}
_LIDER = _MI_ET_AL | {"train.drop_last": True}

PRESETS: dict[str, dict[str, Any]] = {
    "quick": {
        "data.name": "digits",
        "data.tasks": 5,
        "data.val_fraction": 0.25,
        "backbone.name": "small_cnn",
        "threat.eps": 0.15,
        "buffer.size": 20,
        "train.epochs": 10,
        "train.lr": 0.1,
        "train.batch_size": 32,
    },
    "cifar10": _MI_ET_AL | {"data.name": "cifar10", "data.tasks": 5, "buffer.size": 200},
    "cifar100": _MI_ET_AL | {"data.name": "cifar100", "data.tasks": 10, "buffer.size": 500},
    "tiny_imagenet": {
        **_MI_ET_AL,
        "data.name": "tiny_imagenet",
        "data.tasks": 10,
        "buffer.size": 200,
    },
    "cifar100_lider": {
        **_LIDER,
        "data.name": "cifar100",
        "data.tasks": 10,
        "buffer.size": 500,
        "train.batch_size": 64,
        "train.lr_drops": "0.7,0.9",  # epochs 35 and 45
    },
    "mini_imagenet": {
        **_LIDER,
        "data.name": "mini_imagenet",
        "data.tasks": 20,
        "backbone.name": "efficientnet_b2",
        "buffer.size": 2000,
        "train.epochs": 80,
        "train.batch_size": 128,
        "train.lr_drops": "0.4375,0.75,0.9375",  # epochs 35, 60 and 75
        "train.lr_drop_factor": 0.2,
    },
    "cub200": {
        **_LIDER,
        "data.name": "cub200",
        "data.tasks": 10,
        "backbone.name": "resnet50",
        "backbone.weights": "torchvision",
        "buffer.size": 400,
    },
}

DEFAULT_PRESET = "quick"


def preset_values(preset: str, norm: str) -> dict[str, Any]:
    """A preset's settings under a norm. Its own ε is for L∞, and would be a trivial one in L2."""
    return PRESETS[preset] | ({"threat.eps": USUAL_EPS["l2"]} if norm == "l2" else {})
