"""The settings that all methods share: data, backbone, threat model, buffer and schedule."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from arcl_tune.config import scalars
from arcl_tune.config.datasets import DATASETS, dataset_facts
from arcl_tune.config.plugins import to_reference
from arcl_tune.config.section import Section, Share, Text, Weight

Split = Literal["val", "test"]


Precision = Literal["float32", "bfloat16"]


Augmentation = Literal["none", "crop", "crop_flip"]


EVALUATION_STEPS = 20


BACKBONES = ("small_cnn", "resnet18", "resnet50", "efficientnet_b2")


def _in_pixel_units(size: float) -> float:
    if size >= 1:
        raise ValueError(f"pixels lie in [0, 1], so it must be below 1; did you mean {size:g}/255?")
    return size


PixelDistance = Annotated[float, Field(ge=0), AfterValidator(_in_pixel_units)]


class DataSettings(Section):
    name: Annotated[str, Text(tuple(DATASETS), to_reference)] = "digits"
    path: Path | None = None
    tasks: int = Field(5, ge=1)
    class_order: Annotated[str, Text(("label", "seed"), scalars.to_names, is_list=True)] = "label"
    validation: Literal["auto", "carved"] = "auto"
    val_fraction: float = Field(0.1, gt=0, lt=1)
    train_per_class: int | None = Field(None, ge=1)
    eval_per_class: int | None = Field(None, ge=1)
    image_size: int | None = Field(None, ge=4, le=1024)
    augment: Augmentation = Field(
        default_factory=lambda d: "crop_flip" if dataset_facts(d["name"]).is_augmented else "none"
    )


class BackboneSettings(Section):
    name: Annotated[str, Text(BACKBONES, to_reference)] = "small_cnn"
    weights: Annotated[str, Text(("none", "torchvision"), scalars.to_existing_path)] = "none"

    @property
    def gains_from_bfloat16(self) -> bool:
        """The small network spends more on casts than it saves, and a plug-in is unknown."""
        return self.name in BACKBONES and self.name != "small_cnn"


def _training_step(threat: dict[str, Any]) -> float:
    """The usual ε/4 from 5 steps up, and Wong et al.'s 1.25ε for a single step."""
    step = threat["eps"] * max(0.25, 1.25 / threat["train_steps"])
    return min(step, math.nextafter(1, 0))  # a pixel distance, like any other


class ThreatSettings(Section):
    eps: PixelDistance = 8 / 255
    train_steps: int = Field(10, ge=1, le=1000)
    train_step_size: PixelDistance = Field(default_factory=_training_step)
    eval_step_size: PixelDistance = Field(default_factory=lambda threat: threat["eps"] / 4)


class BufferSettings(Section):
    size: int = Field(200, ge=0, le=10_000_000)
    replay_from: Literal["live", "task_start"] = "live"
    poison: Share = 0.0


class TrainSettings(Section):
    epochs: int = Field(50, ge=1, le=100_000)
    lr: float = Field(0.1, gt=0, le=1e30)
    lr_drops: Annotated[str, Text(("none",), scalars.to_shares, is_list=True)] = "none"
    lr_drop_factor: float = Field(0.1, gt=0, le=1)
    batch_size: int = Field(32, ge=1, le=1_000_000)
    drop_last: bool = False
    momentum: float = Field(0.0, ge=0, lt=1)
    weight_decay: Weight = 0.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    capture: bool = False


class RecordSettings(Section):
    """What `diagnose` cannot recover from a finished run. Neither changes the result."""

    head_gradients: bool = False
    task_weights: bool = False
