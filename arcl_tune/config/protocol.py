"""The data's settings: the dataset, its tasks and its splits."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from arcl_tune.config import scalars
from arcl_tune.config.datasets import DATASETS, dataset_facts
from arcl_tune.config.plugins import to_reference
from arcl_tune.config.section import ReadIf, Section, Text

Split = Literal["val", "test"]


Augmentation = Literal["none", "crop", "crop_flip"]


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
