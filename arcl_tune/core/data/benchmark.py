"""The images that a run may see: one set to train on and one to be scored on."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from arcl_tune.config.plugins import is_plugin
from arcl_tune.config.protocol import DataSettings, Split
from arcl_tune.config.rules import uneven_tasks
from arcl_tune.core.data import public
from arcl_tune.core.data.arrays import Dataset, ImageSet
from arcl_tune.core.data.class_order import class_sequence
from arcl_tune.core.data.cub import read_cub
from arcl_tune.core.data.download import cached_folder
from arcl_tune.core.data.folder import read_folder
from arcl_tune.core.data.mini_imagenet import read_mini_imagenet
from arcl_tune.core.data.npz import read_npz
from arcl_tune.core.data.plugged import read_plugin
from arcl_tune.core.data.tiny_imagenet import read_tiny_imagenet
from arcl_tune.errors import InputError

_IMAGE_FILE_READERS = {
    "tiny_imagenet": read_tiny_imagenet,
    "mini_imagenet": read_mini_imagenet,
    "cub200": read_cub,
}


@dataclass(frozen=True)
class Benchmark:
    train: ImageSet
    scored: ImageSet
    class_names: list[str]
    tasks: int
    has_own_validation: bool = False  # `scored` is the user's validation split, not a carved one

    @property
    def classes(self) -> int:
        return len(self.class_names)

    @property
    def classes_per_task(self) -> int:
        return self.classes // self.tasks

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for part in (self.train, self.scored):
            for array in (np.array(part.images.shape), part.images, part.labels):
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def arranged(self, data: DataSettings, seed: int) -> "Benchmark":
        """The same images as `data.tasks` tasks, relabelled in the order of `data.class_order`."""
        sequence = class_sequence(data.class_order, self.class_names, seed)
        label_of = np.argsort(sequence)
        train, scored = (ImageSet(p.images, label_of[p.labels]) for p in (self.train, self.scored))
        names = [self.class_names[old] for old in sequence]
        return replace(self, train=train, scored=scored, class_names=names, tasks=data.tasks)

    def channel_statistics(self) -> tuple[list[float], list[float]]:
        """Mean and standard deviation of the training pixels, on the scale of [0, 1]."""
        levels = np.arange(256) / 255
        means, deviations = [], []
        for channel in np.moveaxis(self.train.images, -1, 0):
            chunks = np.array_split(channel, 1 + channel.size // 10**7)
            counts = np.sum([np.bincount(chunk.ravel(), minlength=256) for chunk in chunks], axis=0)
            mean = np.average(levels, weights=counts)
            means.append(float(mean))
            deviation = np.sqrt(np.average((levels - mean) ** 2, weights=counts))
            deviations.append(max(float(deviation), 1 / 255))
        return means, deviations


def load_benchmark(data: DataSettings, split: Split) -> Benchmark:
    dataset = read_dataset(data, with_validation=split == "val" and data.validation == "auto")
    classes = len(dataset.class_names)
    if classes < 2:
        raise InputError(
            f"{data.path or data.name}: a classifier needs at least 2 classes, not {classes}"
        )
    if problem := uneven_tasks(classes, data.tasks):
        raise InputError(f"data.tasks: {problem}")

    train, scored = dataset.train, dataset.test
    train_rows = _shuffled_classes(train, classes)
    if dataset.validation:
        scored = dataset.validation
        _refuse_a_copy(data, scored, {"test": dataset.test, "training": train})
        scored_rows = _shuffled_classes(scored, classes)
    elif split == "val":
        held_out = [max(1, round(len(rows) * data.val_fraction)) for rows in train_rows]
        scored = train
        scored_rows = [rows[:count] for rows, count in zip(train_rows, held_out, strict=True)]
        train_rows = [rows[count:] for rows, count in zip(train_rows, held_out, strict=True)]
    else:
        scored_rows = _shuffled_classes(scored, classes)

    def select(part: ImageSet, by_class: list[np.ndarray], most: int | None, use: str) -> ImageSet:
        for name, rows in zip(dataset.class_names, by_class, strict=True):
            if len(rows) == 0:
                raise InputError(f"{data.name}: class {name} has no image left {use}")
        return part.take(np.sort(np.concatenate([rows[:most] for rows in by_class])))

    return Benchmark(
        select(train, train_rows, data.train_per_class, "to train on"),
        select(scored, scored_rows, data.eval_per_class, f"for the {split} split"),
        dataset.class_names,
        data.tasks,
        has_own_validation=dataset.validation is not None,
    )


def read_dataset(data: DataSettings, with_validation: bool = False) -> Dataset:
    if data.name == "digits":
        return public.read_digits()
    if is_plugin(data.name):
        return read_plugin(data.name, data.path, with_validation)
    path = data.path or cached_folder(data.name)
    if data.name == "npz":
        return read_npz(path, with_validation)
    if data.name == "folder":
        return read_folder(path, data.image_size, with_validation)
    if data.name in _IMAGE_FILE_READERS:
        return _IMAGE_FILE_READERS[data.name](path, data.image_size)
    if data.name in public.IDX_FOLDERS:
        return public.read_idx_dataset(data.name, path)
    return public.read_cifar(data.name, path)


def _refuse_a_copy(data: DataSettings, validation: ImageSet, others: dict[str, ImageSet]) -> None:
    """Data with only two splits is often given a third by copying one."""

    def digests(part: ImageSet) -> list[bytes]:
        return [hashlib.sha256(image.tobytes()).digest() for image in part.images]

    ours = digests(validation)
    for name, part in others.items():
        # Real datasets have a few duplicates across their splits.
        if (shared := sum(map(set(digests(part)).__contains__, ours))) > len(ours) / 10:
            raise InputError(
                f"{data.path or data.name}: {shared:,} of the {len(ours):,} validation images are "
                f"a copy of the {name} split's, so "
                "they must choose nothing; remove them, or set data.validation: carved"
            )


def _shuffled_classes(part: ImageSet, classes: int) -> list[np.ndarray]:
    """Each class's rows in an order that no run seed, and no NumPy release, changes."""
    return [
        np.random.RandomState(label).permutation(np.flatnonzero(part.labels == label))
        for label in range(classes)
    ]
