"""Data as people really save it gives the same benchmark as its clean form."""

from pathlib import Path
from unicodedata import normalize

import numpy as np
import pytest

from arcl_tune.config.protocol import DataSettings
from arcl_tune.errors import InputError
from tests.core.test_own_validation import FORMS, arrays, load

CLEAN = arrays(val=3)
ARRAY_FORMS = ("npz", "plug-in")


def assert_reads_as_clean(form, content):
    for split in ("val", "test"):
        benchmark = load(form, content, split)
        for ours, part in ((benchmark.train, "train"), (benchmark.scored, split)):
            assert np.array_equal(ours.images, CLEAN[f"x_{part}"])
            assert np.array_equal(ours.labels, CLEAN[f"y_{part}"])
        assert benchmark.class_names == ["0", "1", "2", "3"]
        assert benchmark.digest == load("npz", CLEAN, split).digest


def changed(axis, change):
    return {name: change(array) if name[0] == axis else array for name, array in CLEAN.items()}


@pytest.mark.parametrize("form", ARRAY_FORMS)
@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("{}_images", "{}_labels"),
        ("X_{}", "y_{}"),
        ("X_{}", "Y_{}"),
        ("{}X", "{}Y"),
        ("{}_data", "{}_targets"),
        ("images-{}", "labels-{}"),
    ],
)
def test_the_names_of_the_arrays(form, images, labels):
    renamed = {(images if n[0] == "x" else labels).format(n[2:]): a for n, a in CLEAN.items()}
    assert_reads_as_clean(form, renamed | {"train_ids": np.arange(40)})


@pytest.mark.parametrize("form", ARRAY_FORMS)
@pytest.mark.parametrize(
    ("axis", "change"),
    [
        pytest.param("y", lambda y: y[:, None].astype(np.uint8), id="MedMNIST's column"),
        pytest.param("y", lambda y: np.eye(4, dtype=np.float32)[y], id="one-hot"),
        pytest.param("y", lambda y: np.eye(4, dtype=bool)[y], id="one-hot booleans"),
        pytest.param("y", lambda y: np.eye(6, dtype=int)[y], id="one-hot with unused columns"),
        pytest.param("x", lambda x: x.astype(np.float32), id="whole floats"),
        pytest.param("x", lambda x: x.astype(np.float16), id="whole halves"),
        pytest.param("x", lambda x: x * np.float32(1 / 255) * 255, id="scaled down and up"),
        pytest.param("x", lambda x: (x / 255).astype(np.float32) * 1.0000001, id="just above 1"),
        pytest.param("x", lambda x: x / 255 - 1e-7, id="just below 0"),
    ],
)
def test_the_forms_of_labels_and_pixels(form, axis, change):
    assert_reads_as_clean(form, changed(axis, change))


def test_floats_that_are_all_0_or_1_are_black_and_white():
    benchmark = load("npz", changed("x", lambda x: (x > 127).astype(float)))
    assert np.array_equal(benchmark.train.images, (CLEAN["x_train"] > 127) * 255)


def test_an_error_uses_the_files_own_names():
    content = {name.replace("y_test", "test_labels"): a for name, a in CLEAN.items()}
    with pytest.raises(InputError, match="x_test has 8 images, but test_labels has 7 labels"):
        load("npz", content | {"test_labels": CLEAN["y_test"][:-1]})


# Both lists are in the order of their character codes.
NAMES = {
    "NFC": ["chat", "fourmi", "zèbre", "éléphant"],
    "NFD": [normalize("NFD", name) for name in ("chat", "éléphant", "fourmi", "zèbre")],
}


def named(train, others):
    """The clean data with names for labels. The other splits write the same names in their form."""
    names = {"y_train": NAMES[train]}
    names["y_val"] = names["y_test"] = [normalize(others, name) for name in NAMES[train]]
    return CLEAN | {key: np.array(each)[CLEAN[key]] for key, each in names.items()}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("train", NAMES)
@pytest.mark.parametrize("others", NAMES)
def test_accented_names_match_across_splits_and_keep_the_training_order(form, train, others):
    for split in ("val", "test"):
        benchmark = load(form, named(train, others), split)
        assert benchmark.class_names == NAMES[train]
        assert benchmark.digest == load("npz", CLEAN, split).digest


@pytest.mark.parametrize("stored", NAMES)
@pytest.mark.parametrize("typed", NAMES)
def test_a_class_order_matches_accented_folders(stored, typed):
    order = normalize(typed, ",".join(reversed(NAMES[stored])))
    settings = DataSettings(name="folder", path=Path("own"), tasks=2, class_order=order)
    benchmark = load("folder", named(stored, stored)).arranged(settings, seed=0)
    assert benchmark.class_names == NAMES[stored][::-1]
    assert np.array_equal(benchmark.train.labels, 3 - CLEAN["y_train"])


@pytest.mark.parametrize("form", FORMS)
def test_training_classes_that_differ_only_in_their_form_stay_apart(form):
    names = np.array(["a", "b", normalize("NFD", "é"), "é"])
    assert load(form, changed("y", lambda y: names[y])).digest == load("npz", CLEAN).digest
