"""From the `data` settings to the images that a run trains on and is scored on."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from arcl_tune.config.plugins import is_plugin
from arcl_tune.config.protocol import DataSettings, Split
from arcl_tune.config.tasks import uneven_tasks
from arcl_tune.core.data import (
    arrays,
    cub,
    folder,
    mini_imagenet,
    own_arrays,
    public,
    tiny_imagenet,
)
from arcl_tune.core.data.arrays import Dataset, ImageSet
from arcl_tune.errors import InputError

_LAYOUTS = {
    "tiny_imagenet": tiny_imagenet.TINY_IMAGENET,
    "mini_imagenet": mini_imagenet.MINI_IMAGENET,
    "cub200": cub.CUB,
}
_CLASS_ORDER_SALT = 0xC1A55  # keeps this draw apart from others that start at the run's seed


@dataclass(frozen=True)
class Benchmark:
    """The images that a run may see: one set to train on, and one to be scored on."""

    train: ImageSet
    scored: ImageSet
    class_names: list[str]
    tasks: int | str  # `data.tasks`: a number of equal tasks, or their sizes, such as "4,3,3"
    has_own_validation: bool = False  # `scored` is the user's validation split, not a carved one
    dataset_labels: tuple[int, ...] = ()  # once `arranged`: each class's label in the dataset

    @property
    def classes(self) -> int:
        return len(self.class_names)

    @cached_property
    def digest(self) -> str:
        """A hash of the images and labels, which is part of a run's identity."""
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
        relabelled = replace(self, train=train, scored=scored, class_names=names)
        return replace(relabelled, tasks=data.tasks, dataset_labels=tuple(sequence))

    def channel_statistics(self) -> tuple[list[float], list[float]]:
        """Each channel's mean and standard deviation over the training pixels, in [0, 1]."""
        levels = np.arange(256) / 255
        means, deviations = [], []
        images = self.train.images
        lines = images.reshape(-1, *images.shape[2:])
        chunks = np.array_split(
            lines if lines.shape[2] > 1 else lines[..., 0], 1 + lines.size // 10**7
        )
        # Pillow counts bytes several times as fast as NumPy does.
        histograms = [Image.fromarray(chunk).histogram() for chunk in chunks]
        for counts in np.sum(histograms, axis=0).reshape(-1, 256):
            mean = np.average(levels, weights=counts)
            means.append(float(mean))
            deviation = np.sqrt(np.average((levels - mean) ** 2, weights=counts))
            deviations.append(max(float(deviation), 1 / 255))
        return means, deviations


def load_benchmark(data: DataSettings, split: Split) -> Benchmark:
    """Read the dataset, choose the split to score on, and apply the limits per class."""
    dataset = read_dataset(data, with_validation=split == "val" and data.validation == "auto")
    source, classes = data.path or data.name, len(dataset.class_names)
    if classes < 2:
        raise InputError(f"{source}: a classifier needs at least 2 classes, not {classes}.")
    if problem := uneven_tasks(classes, data.tasks):
        raise InputError(f"data.tasks: {problem}")

    train = dataset.train
    scored = (dataset.validation or train) if split == "val" else dataset.test
    if scored is None:
        raise InputError(
            f"{source} has no test split, so it cannot give a test score. Its validation split "
            "chooses settings, and cannot also test them. Add test images, as "
            f"{'test/CLASS/*' if data.name == 'folder' else 'x_test and y_test'}."
        )
    train_rows, scored_rows = _shuffled_rows(train, classes), _shuffled_rows(scored, classes)
    if dataset.validation:
        _refuse_a_copy(source, scored, {"test": dataset.test, "training": train})
    elif split == "val":
        held_out = [max(1, round(len(rows) * data.val_fraction)) for rows in train_rows]
        scored_rows = [rows[:count] for rows, count in zip(train_rows, held_out, strict=True)]
        train_rows = [rows[count:] for rows, count in zip(train_rows, held_out, strict=True)]

    def select(part: ImageSet, by_class: list[np.ndarray], most: int | None, use: str) -> ImageSet:
        for name, rows in zip(dataset.class_names, by_class, strict=True):
            if len(rows) == 0:
                raise InputError(f"{data.name}: class {name} has no image left {use}.")
        return part.take(np.sort(np.concatenate([rows[:most] for rows in by_class])))

    train = select(train, train_rows, data.train_per_class, "to train on")
    scored = select(scored, scored_rows, data.eval_per_class, f"for the {split} split")
    return Benchmark(train, scored, dataset.class_names, data.tasks, bool(dataset.validation))


def read_dataset(data: DataSettings, with_validation: bool = False) -> Dataset:
    """Call the reader for `data.name`. A user's validation split is read only on request."""
    if data.name == "digits":
        return public.read_digits()
    if is_plugin(data.name):
        return own_arrays.read_plugin(data.name, data.path, with_validation)
    path = data.path or public.download(data.name)
    if data.name == "npz":
        return own_arrays.read_npz(path, with_validation)
    if data.name == "folder":
        return folder.read_folder(path, data.image_size, with_validation)
    if data.name in _LAYOUTS:
        return _LAYOUTS[data.name].read(path, data.image_size)
    if data.name in ("cifar10", "cifar100"):
        return public.read_cifar(data.name, path)
    return public.read_mnist(data.name, path)


def class_sequence(order: str, names: list[str], seed: int) -> list[int]:
    """The labels in the order in which the tasks take them, for a value of `data.class_order`."""
    if order == "label":
        return list(range(len(names)))
    if order == "seed":
        return np.random.RandomState([seed, _CLASS_ORDER_SALT]).permutation(len(names)).tolist()
    if order.isdecimal():  # without the salt, so that 1993 gives the customary order
        return np.random.RandomState(int(order)).permutation(len(names)).tolist()
    typed = order.split(",")
    spellings = arrays.as_spelt_in(names, typed)
    given = [spellings[name] for name in typed]
    # If some class names are numbers, a number in the list can only be a name.
    by_number = all(map(str.isdecimal, given)) and not any(map(str.isdecimal, names))
    valid = arrays.numbered_classes(len(names)) if by_number else names
    unknown, missing = set(given) - set(valid), set(valid) - set(given)
    faults = {"unknown": unknown, "listed twice": set(arrays.repeated(given)), "missing": missing}
    for fault, culprits in faults.items():
        if culprits:
            raise InputError(
                f"data.class_order must list each class once, from {valid[0]} to {valid[-1]}. "
                f"These classes are {fault}: {arrays.first_few(culprits)}."
            )
    return [valid.index(name) for name in given]


def _refuse_a_copy(
    source: object, validation: ImageSet, others: dict[str, ImageSet | None]
) -> None:
    """Refuse a validation split that was made by copying images from another split."""
    ours = _image_hashes(validation)
    for name, part in others.items():
        if part is None:
            continue
        # Real datasets have a few duplicates across their splits.
        if (shared := sum(map(set(_image_hashes(part)).__contains__, ours))) > len(ours) / 10:
            raise InputError(
                f"{source}: {shared:,} of the {len(ours):,} validation images are a copy of the "
                f"{name} split's images, so they cannot be used to choose settings. Remove them, "
                "or set data.validation: carved."
            )


def _image_hashes(part: ImageSet) -> list[bytes]:
    return [hashlib.sha256(image.tobytes()).digest() for image in part.images]


def _shuffled_rows(part: ImageSet, classes: int) -> list[np.ndarray]:
    """Each class's rows, in a random order that is the same for every seed and NumPy release."""
    by_class = (np.flatnonzero(part.labels == label) for label in range(classes))
    return [np.random.RandomState(label).permutation(rows) for label, rows in enumerate(by_class)]
