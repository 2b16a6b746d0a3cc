"""A stored trial is restated as its study file now has it."""

from arcl_tune.config.study_file import Options, load_sweep
from arcl_tune.study.store.records import TrialRecord


def test_a_path_that_moved_from_a_variant_to_fixed_is_the_new_one(tmp_path):
    old, new = (str(tmp_path / name) for name in ("old.npz", "new.npz"))
    (tmp_path / "new.npz").touch()
    study = {"fixed": {"data.name": "npz", "data.path": new}, "variants": {"a": {"train.lr": 1}}}
    spec, params = load_sweep(study, Options()), {"data.path": old, "train.lr": 1}
    trial = TrialRecord(
        number=0, variant="a", params=params, settings=spec.resolve(params), fingerprint="ab"
    )
    assert trial.restated(spec) == {"data.name": "npz", "data.path": new, "train.lr": 1}
