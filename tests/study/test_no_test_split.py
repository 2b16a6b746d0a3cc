"""Data with only a training and a validation split is searched, and never gives a test score."""

import numpy as np
import pytest

import arcl_tune
from arcl_tune.errors import InputError
from tests.study.helpers import Bench, arrays, with_fixed, write_study_file


def test_every_way_to_a_test_score_is_refused_before_anything_is_written(tmp_path):
    np.savez("own", **{name: a for name, a in arrays(val=3).items() if "test" not in name})
    study = with_fixed({"data.name": "npz", "data.path": str(tmp_path / "own.npz")})
    bench = Bench(tmp_path, study | {"trials": 1, "seeds": [0]})
    bench.run()
    assert bench.folder.snapshot().is_complete
    grid = {"fixed": study["fixed"], "grid": {"aflc.alpha": [0, 1]}, "split": "test"}
    sweep = write_study_file(tmp_path / "tested.yaml", grid | {"name": "tested"})
    before = set(tmp_path.rglob("*"))
    for ask in (
        lambda: arcl_tune.confirm(bench.folder.path),
        lambda: arcl_tune.train(overrides=study["fixed"], split="test"),
        lambda: arcl_tune.sweep(sweep),
    ):
        with pytest.raises(InputError, match=r"own\.npz has no test split"):
            ask()
    assert set(tmp_path.rglob("*")) == before
