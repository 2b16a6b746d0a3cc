"""A user's own validation split, and labels that are no classes."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from arcl_tune.config.protocol import DataSettings
from arcl_tune.core.data.benchmark import load_benchmark
from arcl_tune.errors import InputError

FORMS = ("npz", "folder", "plug-in")


def arrays(**per_class):
    """Random images of four classes, in the order of their labels."""
    generator, made = np.random.default_rng(0), {}
    for part, count in ({"train": 10, "test": 2} | per_class).items():
        made[f"x_{part}"] = generator.integers(256, size=(4 * count, 8, 8, 3), dtype=np.uint8)
        made[f"y_{part}"] = np.repeat(np.arange(4), count)
    return made


def from_file(path):
    return dict(np.load(path))


def load(form, content, split="val", **settings):
    if form == "folder":
        path = Path("own")
        for part in (name[2:] for name in content if name.startswith("x_")):
            for number, label in enumerate(content[f"y_{part}"]):
                (folder := path / part / str(label)).mkdir(parents=True, exist_ok=True)
                Image.fromarray(content[f"x_{part}"][number]).save(folder / f"{number:03}.png")
    else:
        np.savez(path := Path("own.npz"), **content)
    name = f"{__name__}:from_file" if form == "plug-in" else form
    return load_benchmark(DataSettings(name=name, path=path, tasks=2, **settings), split)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["val", "valid", "Validation"])
def test_the_users_split_is_scored_and_the_whole_training_set_is_trained_on(form, name):
    content = arrays(**{name: 3})
    for split, scored in (("val", name), ("test", "test")):
        benchmark = load(form, content, split)
        for ours, part in ((benchmark.train, "train"), (benchmark.scored, scored)):
            assert np.array_equal(ours.images, content[f"x_{part}"])
            assert np.array_equal(ours.labels, content[f"y_{part}"])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("validation", ["auto", "carved"])
def test_data_without_a_test_split_gives_the_same_validation_split(form, validation):
    content = arrays(val=3)
    two_splits = {name: array for name, array in content.items() if "test" not in name}
    without = load(form, two_splits, validation=validation)
    with pytest.raises(InputError, match=r"has no test split.*(test/CLASS|x_test and y_test)"):
        load(form, two_splits, "test", validation=validation)
    assert without.digest == load(form, content, validation=validation).digest
    assert len(without.scored.labels) == {"auto": 12, "carved": 4}[validation]


def test_a_test_folder_of_unlabelled_images_is_no_test_split():
    content = {name: array for name, array in arrays(val=3).items() if "test" not in name}
    Path("own/test").mkdir(parents=True)
    Image.fromarray(content["x_val"][0]).save("own/test/0.png")
    assert np.array_equal(load("folder", content).scored.images, content["x_val"])
    with pytest.raises(InputError, match="has no test split"):
        load("folder", content, "test")


@pytest.mark.parametrize("form", FORMS)
def test_a_training_split_alone_is_refused(form):
    content = {name: array for name, array in arrays().items() if "train" in name}
    with pytest.raises(InputError, match=r"It holds x_train, y_train\.|no class folders in .*test"):
        load(form, content)


@pytest.mark.parametrize("form", FORMS)
def test_a_carved_split_never_reads_the_users(form):
    without = load(form, arrays())
    damaged = arrays(val=3) | {"y_val": np.full(12, 9)}
    carved = load(form, damaged, validation="carved")
    assert carved.digest == without.digest and len(carved.scored.labels) == 4


def test_the_users_split_takes_the_limit_per_class_and_a_grey_folders_channels():
    grey = {name: a[..., 0] if a.ndim > 1 else a for name, a in arrays(val=3).items()}
    assert load("folder", grey, eval_per_class=2).scored.images.shape == (8, 8, 8, 1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {"y_val": a["y_val"] + 1}, "y_train lacks: 4|not in both train and val: 0, 4"),
        (lambda a: {"y_val": a["y_val"].clip(1)}, "class 0 has no image|both train and val: 0"),
        (lambda a: {"x_val": a["x_val"][:, :6]}, r"x_val's have \(6, 8, 3\)|is 8 × 6 but"),
        (lambda a: {"x_val": a["x_val"] // 64}, "span 0 to 255"),
        (lambda a: {"x_valid": a["x_val"], "y_valid": a["y_val"]}, "val and (x_)?valid"),
        (lambda a: {"x_val": a["x_test"][::-1], "y_val": a["y_test"][::-1]}, "copy of the test"),
        (lambda a: {"x_val": a["x_train"], "y_val": a["y_train"]}, "copy of the training"),
        (
            lambda a: {"x_val": a["x_train"][::2], "y_val": a["y_train"][::2]},
            "copy of the training",
        ),
    ],
)
def test_a_validation_split_that_does_not_fit_is_refused(form, change, message):
    content = arrays(val=3)
    with pytest.raises(InputError, match=message):
        load(form, content | change(content))


def test_validation_images_without_labels_are_refused():
    with pytest.raises(InputError, match="has x_val, but no y_val"):
        load("npz", arrays() | {"x_val": arrays()["x_test"]})


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("part", ["train", "val", "test"])
@pytest.mark.parametrize("kind", [int, float, str])
def test_a_negative_label_is_refused(form, part, kind):
    content = arrays(val=3)
    content[f"y_{part}"][0] = -1
    labels = {name: a.astype(kind) for name, a in content.items() if name.startswith("y_")}
    with pytest.raises(InputError, match=f"{part} has the label -1.* means unlabelled"):
        load(form, content | labels)


@pytest.mark.parametrize("label", [-1, 100])
def test_a_public_datasets_label_must_be_one_of_its_classes(label):
    batch = {b"data": np.zeros((101, 3072), np.uint8), b"fine_labels": [*range(100), label]}
    for file in ("train", "test"):
        Path(file).write_bytes(pickle.dumps(batch))
    with pytest.raises(InputError, match=f"train has the label {label}, but the classes are 0 to"):
        load_benchmark(DataSettings(name="cifar100", path=Path()), "test")


def test_an_unlabelled_test_array_is_no_test_split():
    content = {name: array for name, array in arrays(val=3).items() if name != "y_test"}
    assert np.array_equal(load("npz", content).scored.images, content["x_val"])
    with pytest.raises(InputError, match="has no test split"):
        load("npz", content, "test")
