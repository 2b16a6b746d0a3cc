"""The data's settings: the dataset, its tasks and its splits."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from arcl_tune.config import scalars
from arcl_tune.config.datasets import DATASETS, dataset_facts
from arcl_tune.config.plugins import to_reference
from arcl_tune.config.section import ReadIf, Section, Text
from arcl_tune.config.tasks import task_sizes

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
_CLASS_ORDER = Text(("label", "seed"), scalars.to_class_order, is_list=True)


class DataSettings(Section):
    """The dataset, its tasks and its validation split."""

    name: Annotated[str, Text(tuple(DATASETS), to_reference)] = Field("digits", title="dataset")
    path: Annotated[Path | None, _IF_ON_DISK] = Field(None, title="data's path")
    tasks: Annotated[int | str, Text((), scalars.to_tasks, is_list=True)] = Field(5, title="tasks")
    class_order: Annotated[str, _CLASS_ORDER] = Field("label", title="class order")
    validation: Annotated[Literal["auto", "carved"], _IF_OWN_DATA] = Field(
        "auto", title="validation split"
    )
    val_fraction: float = Field(0.1, gt=0, lt=1, title="validation share")
    train_per_class: int | None = Field(None, ge=1, title="training images per class")
    eval_per_class: int | None = Field(None, ge=1, title="scored images per class")
    image_size: Annotated[int | None, _IF_IMAGE_FILES] = Field(
        None, ge=4, le=1024, title="image size"
    )
    augment: Augmentation = Field(
        default_factory=lambda d: "crop_flip" if dataset_facts(d["name"]).is_augmented else "none",
        title="augmentation",
    )

    @field_validator("tasks")
    @classmethod
    def _count_equal_tasks(cls, tasks: int | str, info: ValidationInfo) -> int | str:
        """Equal sizes that fit the dataset become their count, so that both name one run."""
        classes = dataset_facts(info.data["name"]).classes
        if classes and isinstance(tasks, str):
            sizes = task_sizes(tasks, classes)
            if len(set(sizes)) == 1 and sum(sizes) == classes:
                return len(sizes)
        return tasks
