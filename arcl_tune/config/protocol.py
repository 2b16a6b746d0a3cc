"""The settings that all methods share: data, backbone, threat model, buffer and schedule."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from arcl_tune.config import scalars
from arcl_tune.config.datasets import DATASETS, dataset_facts
from arcl_tune.config.defenses import DEFENSES, IF_ATTACKED
from arcl_tune.config.learners import learner_model
from arcl_tune.config.plugins import to_reference
from arcl_tune.config.section import ReadIf, Section, Share, Text, Weight

Split = Literal["val", "test"]


Precision = Literal["float32", "bfloat16"]


Augmentation = Literal["none", "crop", "crop_flip"]


EVALUATION_STEPS = 20


class BackboneFacts(NamedTuple):
    """What is known of a backbone before it is built."""

    implementation: str  # as module:class, within arcl_tune.core.backbones
    gains_from_bfloat16: bool = False  # a small network spends more on casts than it saves
    has_torchvision_weights: bool = False


_FROM_TORCHVISION = {"gains_from_bfloat16": True, "has_torchvision_weights": True}
BACKBONES = {
    "small_cnn": BackboneFacts("small_cnn:SmallCnn"),
    "resnet18": BackboneFacts("resnet18:ResNet18", gains_from_bfloat16=True),
    "resnet50": BackboneFacts("imagenet:ResNet50", **_FROM_TORCHVISION),
    "efficientnet_b2": BackboneFacts("imagenet:EfficientNetB2", **_FROM_TORCHVISION),
}

_IF_ON_DISK = ReadIf(
    "data.name",
    lambda name: not dataset_facts(name).is_bundled,
    "data.name to the kind of data there, such as npz or folder",
)
_IF_OWN_DATA = ReadIf(
    "data.name",
    lambda name: dataset_facts(name).is_users_own,
    "data.name: npz, folder or a plug-in, which may bring a validation split",
)
_IMAGE_FILES = [name for name, facts in DATASETS.items() if facts.is_image_files]
_IF_IMAGE_FILES = ReadIf(
    "data.name", _IMAGE_FILES.__contains__, f"data.name: {' or '.join(_IMAGE_FILES)}"
)
_IF_RATE_DROPS = ReadIf("train.lr_drops", lambda drops: drops != "none", "train.lr_drops")
_IF_IN_EVAL_MODE = ReadIf(
    "defense.name",
    lambda name: DEFENSES[name].attacks_in_eval_mode,
    "a defense.name whose attack runs in eval mode, such as at",
)
_IF_SEQUENTIAL = ReadIf(
    "learner.name",
    lambda name: learner_model(name).is_sequential,
    "a learner.name that learns one task after another",
)


def _in_pixel_units(size: float) -> float:
    if size >= 1:
        raise ValueError(f"pixels lie in [0, 1], so it must be below 1; did you mean {size:g}/255?")
    return size


PixelDistance = Annotated[float, Field(ge=0), AfterValidator(_in_pixel_units)]


class DataSettings(Section):
    """The dataset, its tasks and its validation split."""

    name: Annotated[str, Text(tuple(DATASETS), to_reference)] = "digits"
    path: Annotated[Path | None, _IF_ON_DISK] = None
    tasks: int = Field(5, ge=1)
    class_order: Annotated[str, Text(("label", "seed"), scalars.to_names, is_list=True)] = "label"
    validation: Annotated[Literal["auto", "carved"], _IF_OWN_DATA] = "auto"
    val_fraction: float = Field(0.1, gt=0, lt=1)
    train_per_class: int | None = Field(None, ge=1)
    eval_per_class: int | None = Field(None, ge=1)
    image_size: Annotated[int | None, _IF_IMAGE_FILES] = Field(None, ge=4, le=1024)
    augment: Augmentation = Field(
        default_factory=lambda d: "crop_flip" if dataset_facts(d["name"]).is_augmented else "none"
    )


class BackboneSettings(Section):
    """The network under the head, and its initial weights."""

    name: Annotated[str, Text(tuple(BACKBONES), to_reference)] = "small_cnn"
    weights: Annotated[str, Text(("none", "torchvision"), scalars.to_existing_path)] = "none"

    @property
    def gains_from_bfloat16(self) -> bool:
        return self.name in BACKBONES and BACKBONES[self.name].gains_from_bfloat16


def _training_step(threat: dict[str, Any]) -> float:
    """The default step: ε/4 from 5 steps up, and Wong et al.'s 1.25ε for a single step."""
    step = threat["eps"] * max(0.25, 1.25 / threat["train_steps"])
    return min(step, math.nextafter(1, 0))  # a pixel distance, like any other


class ThreatSettings(Section):
    """The L∞ threat model, and the steps of PGD in training and in evaluation."""

    eps: PixelDistance = 8 / 255
    train_steps: Annotated[int, IF_ATTACKED] = Field(10, ge=1, le=1000)
    train_step_size: Annotated[PixelDistance, IF_ATTACKED] = Field(default_factory=_training_step)
    eval_step_size: PixelDistance = Field(default_factory=lambda threat: threat["eps"] / 4)


class BufferSettings(Section):
    """The replay buffer."""

    size: int = Field(200, ge=0, le=10_000_000)
    replay_from: Literal["live", "task_start"] = "live"
    poison: Share = 0.0


class TrainSettings(Section):
    """The optimiser, its schedule, and the arithmetic."""

    epochs: int = Field(50, ge=1, le=100_000)
    lr: float = Field(0.1, gt=0, le=1e30)
    lr_drops: Annotated[str, Text(("none",), scalars.to_shares, is_list=True)] = "none"
    lr_drop_factor: Annotated[float, _IF_RATE_DROPS] = Field(0.1, gt=0, le=1)
    batch_size: int = Field(32, ge=1, le=1_000_000)
    drop_last: bool = False
    momentum: float = Field(0.0, ge=0, lt=1)
    weight_decay: Weight = 0.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    capture: Annotated[bool, _IF_IN_EVAL_MODE, IF_ATTACKED] = False


class RecordSettings(Section):
    """What training records for `diagnose`. Neither setting changes the result."""

    head_gradients: bool = False
    task_weights: Annotated[bool, _IF_SEQUENTIAL] = False
