"""Named protocols: data, backbone, schedule and threat model."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Preset:
    values: dict[str, Any]
    learner_defaults: dict[str, dict[str, Any]] = field(default_factory=dict)


_MI_ET_AL = {
    "backbone.name": "resnet18",
    "threat.eps": 8 / 255,
    "train.epochs": 50,
    "train.lr": 0.1,
    "train.batch_size": 32,
}

PRESETS = {
    "quick": Preset(
        {
            "data.name": "digits",
            "data.tasks": 5,
            "data.val_fraction": 0.25,
            "backbone.name": "small_cnn",
            "threat.eps": 0.15,
            "buffer.size": 20,
            "train.epochs": 10,
            "train.lr": 0.1,
            "train.batch_size": 32,
        }
    ),
    "cifar10": Preset({**_MI_ET_AL, "data.name": "cifar10", "data.tasks": 5, "buffer.size": 200}),
    "cifar100": Preset(
        {**_MI_ET_AL, "data.name": "cifar100", "data.tasks": 10, "buffer.size": 500},
        learner_defaults={"sgd": {"train.lr": 0.03}},
    ),
}

DEFAULT_PRESET = "quick"
