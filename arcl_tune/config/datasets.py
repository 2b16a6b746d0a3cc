"""What is known of each dataset before it is read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DatasetFacts:
    """The facts about a dataset that settings are checked against."""

    classes: int | None = None
    is_augmented: bool = False
    layout: str = ""  # what data.path names, for data that is never downloaded
    is_image_files: bool = False  # which can be decoded to any size
    is_bundled: bool = False  # with a library, so it has no path
    is_users_own: bool = False  # so it may bring a validation split


def _photographs(layout: str) -> DatasetFacts:
    return DatasetFacts(is_augmented=True, layout=layout, is_image_files=True)


DATASETS = {
    "digits": DatasetFacts(10, is_bundled=True),
    "mnist": DatasetFacts(10),
    "fashion_mnist": DatasetFacts(10),
    "cifar10": DatasetFacts(10, is_augmented=True),
    "cifar100": DatasetFacts(100, is_augmented=True),
    "tiny_imagenet": _photographs("the folder tiny-imagenet-200, with wnids.txt, train/ and val/"),
    "mini_imagenet": _photographs(
        "a folder with images/, train.csv, val.csv and test.csv, or with mini-imagenet-cache-*.pkl"
    ),
    "cub200": _photographs("the folder CUB_200_2011, with images/, images.txt and the other lists"),
    "npz": DatasetFacts(
        layout="a file with x_train and y_train, and the same for test, val or both",
        is_users_own=True,
    ),
    "folder": DatasetFacts(
        layout="a folder with train/CLASS/*, and the same for test, val or both",
        is_image_files=True,
        is_users_own=True,
    ),
}


def dataset_facts(name: str) -> DatasetFacts:
    """The facts about a built-in dataset, or about any plug-in."""
    return DATASETS.get(name, DatasetFacts(is_users_own=True))
