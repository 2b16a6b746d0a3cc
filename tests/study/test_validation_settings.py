"""The settings of the validation split are refused wherever no run reads them."""

import numpy as np
import pytest

from arcl_tune.config.study_file import Options, load_sweep, load_train
from arcl_tune.errors import InputError
from arcl_tune.study.setup.inputs import load_inputs
from tests.study.helpers import arrays

FRACTION = {"data.val_fraction": 0.3}
FRACTIONS = {"data.val_fraction": [0.1, 0.3]}
RATES = {"train.lr": [0.1, 0.2]}
OWN = {"data.name": "npz", "data.path": "own.npz", "data.tasks": 2}


@pytest.mark.parametrize(
    ("study", "options"),
    [
        ({"split": "test", "grid": FRACTIONS}, Options()),
        ({"split": "TEST", "grid": RATES, "fixed": FRACTION}, Options()),
        ({"split": "test", "variants": {"a": FRACTION, "b": {}}}, Options()),
        ({"grid": FRACTIONS}, Options(split="test")),
        ({"grid": RATES}, Options(split="test", overrides=FRACTION)),
        ({"split": "test", "grid": RATES, "fixed": OWN | {"data.validation": "carved"}}, Options()),
    ],
)
def test_the_test_split_reads_none_of_them(study, options):
    np.savez("own.npz", **arrays(val=3))
    with pytest.raises(InputError, match=r"data\.val\w+: no run would read .* the test split"):
        load_sweep(study, options)


def test_a_file_for_the_validation_split_can_be_scored_on_the_test_split():
    search, on_test = {"fixed": FRACTION, "space": RATES}, Options(split="test")
    assert load_train(search, on_test).resolve({}) == load_train({}, on_test).resolve({})
    assert load_train(search, Options()).resolve({})["data.val_fraction"] == 0.3


@pytest.mark.parametrize(
    "study",
    [
        {"fixed": OWN | FRACTION, "grid": RATES},
        {"fixed": OWN, "grid": FRACTIONS},
        {"variants": {"own": OWN, "digits": {}}, "grid": FRACTIONS},
        {"variants": {"own": OWN | FRACTION, "digits": FRACTION}},
    ],
)
def test_the_users_own_split_reads_no_fraction(study):
    np.savez("own.npz", **arrays(val=3))
    with pytest.raises(InputError, match=r"no run would read .* set data\.validation: carved"):
        load_inputs(load_sweep(study, Options()))


def test_a_fraction_that_one_variant_reads_is_taken():
    np.savez("own.npz", **arrays(val=2))
    study = {"fixed": OWN | FRACTION, "variants": {"a": {}, "b": {"data.validation": "carved"}}}
    benchmarks = load_inputs(load_sweep(study, Options())).benchmarks.values()
    assert [(len(b.train.labels), len(b.scored.labels)) for b in benchmarks] == [(40, 8), (28, 12)]


def test_public_data_has_no_split_of_its_own_to_ignore():
    with pytest.raises(InputError, match=r"no run would read this setting; set data\.name: npz"):
        load_train({"fixed": {"data.validation": "carved"}}, Options())
