"""The reader for Tiny-ImageNet. Its test/ has no labels, so val/ is the test set."""

from pathlib import Path

from arcl_tune.core.data import layout
from arcl_tune.core.data.arrays import Dataset
from arcl_tune.core.data.decoding import decode_splits
from arcl_tune.core.data.files import SUFFIXES
from arcl_tune.core.data.layout import ByClass, Layout, read_index, refuse_any

_WNIDS, _ANNOTATIONS = "wnids.txt", "val/val_annotations.txt"


def _read(root: Path, image_size: int | None) -> Dataset:
    layout.require_files(root, [_WNIDS])
    wnids = {wnid for (wnid,) in read_index(root / _WNIDS, 1)}
    parts = {"train/": _train_images(root, wnids), "val/": _val_images(root)}
    for part, by_class in parts.items():
        refuse_any(f"these classes have no images in {part}", wnids - by_class.keys())
        refuse_any(f"these images in {part} are outside any class folder", by_class.get("", []))
        refuse_any(f"these classes are in {part} but not in {_WNIDS}", by_class.keys() - wnids)
        layout.require_equal_classes(part, by_class)
    train, test = (
        [(path, label) for label, wnid in enumerate(sorted(wnids)) for path in by_class[wnid]]
        for by_class in parts.values()
    )
    splits = decode_splits("tiny_imagenet", root, train, test, image_size or 64)
    return Dataset(*splits, sorted(wnids))


def _train_images(root: Path, wnids: set[str]) -> ByClass:
    found = layout.images_by_folder(root, "train")
    boxes = {wnid: root / "train" / wnid / f"{wnid}_boxes.txt" for wnid in sorted(wnids)}
    rows = {wnid: read_index(path, 1) for wnid, path in boxes.items() if path.is_file()}
    unfound = [name for wnid in rows for (name,) in rows[wnid] if (name, wnid) not in found]
    absent = (name for name in unfound if name.lower().endswith(SUFFIXES))
    refuse_any("these images are listed in WNID_boxes.txt but absent from train/", absent)
    return layout.grouped(found)


def _val_images(root: Path) -> ByClass:
    if (root / _ANNOTATIONS).is_file():
        return layout.match_index(root, "val", _ANNOTATIONS, read_index(root / _ANNOTATIONS, 2))
    # Scripts that sort val/ into class folders often delete the annotations.
    by_class = layout.grouped(layout.images_by_folder(root, "val"))
    if "" in by_class:
        layout.require_files(root, [_ANNOTATIONS])
    return by_class


TINY_IMAGENET = Layout(
    title="Tiny-ImageNet",
    expected=f"tiny-imagenet-200/ with {_WNIDS}, train/WNID/images/*.JPEG, and either "
    f"val/images/*.JPEG with {_ANNOTATIONS} or val/WNID/*.JPEG",
    landmarks=(_WNIDS, _ANNOTATIONS),
    totals=(200, 100_000, 10_000),
    read_folder=_read,
)
