"""Tiny-ImageNet. Its test/ has no labels, so val/ is the test set."""

from pathlib import Path

from arcl_tune.core.data import indexes
from arcl_tune.core.data.arrays import Dataset
from arcl_tune.core.data.decoding import decode_dataset
from arcl_tune.core.data.files import SUFFIXES
from arcl_tune.core.data.indexes import ByClass, read_index, refuse_any
from arcl_tune.core.data.layout import Layout

_WNIDS, _ANNOTATIONS = "wnids.txt", "val/val_annotations.txt"
_LAYOUT = Layout(
    title="Tiny-ImageNet",
    expected=f"tiny-imagenet-200/ with {_WNIDS}, train/WNID/images/*.JPEG, and either "
    f"val/images/*.JPEG with {_ANNOTATIONS} or val/WNID/*.JPEG",
    landmarks=(_WNIDS, _ANNOTATIONS),
    totals=(200, 100_000, 10_000),
)


def read_tiny_imagenet(root: Path, image_size: int | None) -> Dataset:
    return _LAYOUT.read(root, lambda folder: _read(folder, image_size or 64))


def _read(root: Path, image_size: int) -> Dataset:
    indexes.require_files(root, [_WNIDS])
    wnids = sorted({wnid for (wnid,) in read_index(root / _WNIDS, 1)})
    parts = {"train/": _train_images(root, wnids), "val/": _val_images(root)}
    for part, by_class in parts.items():
        refuse_any(f"classes with no images in {part}", set(wnids) - set(by_class))
        refuse_any(f"images in {part} outside any class folder", by_class.get("", []))
        refuse_any(f"classes in {part} but not in {_WNIDS}", set(by_class) - set(wnids))
        indexes.require_equal_classes(part, by_class)
    train, test = (
        [(path, label) for label, wnid in enumerate(wnids) for path in by_class[wnid]]
        for by_class in parts.values()
    )
    return decode_dataset("tiny_imagenet", root, train, test, wnids, image_size)


def _train_images(root: Path, wnids: list[str]) -> ByClass:
    found = indexes.images_by_folder(root, "train")
    boxes = {wnid: root / "train" / wnid / f"{wnid}_boxes.txt" for wnid in wnids}
    refuse_any(
        "listed in WNID_boxes.txt but absent from train/",
        (
            name
            for wnid, path in boxes.items()
            if path.is_file()
            for (name,) in read_index(path, 1)
            if name.lower().endswith(SUFFIXES) and (name, wnid) not in found
        ),
    )
    return indexes.grouped(found)


def _val_images(root: Path) -> ByClass:
    if (root / _ANNOTATIONS).is_file():
        return indexes.match_index(root, "val", _ANNOTATIONS, read_index(root / _ANNOTATIONS, 2))
    # Scripts that sort val/ into class folders often delete the annotations.
    by_class = indexes.grouped(indexes.images_by_folder(root, "val"))
    if "" in by_class:
        indexes.require_files(root, [_ANNOTATIONS])
    return by_class
