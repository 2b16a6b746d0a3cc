"""`train.precision: auto` is settled once for a study or a Tuner, and holds under a root."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from types import SimpleNamespace
from unittest import mock

import pytest
from pyarrow.fs import LocalFileSystem
from torch import nn

import arcl_tune
from arcl_tune.config.study_file import Options, load_sweep
from arcl_tune.core import hardware, precision_check
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.setup.precision import settle_auto_precision
from arcl_tune.study.setup.resume import open_study
from arcl_tune.study.store.folder import StudyFolder
from tests.study.helpers import CPU, SMALL, edit_json, evidence_of
from tests.study.test_tune_trainable import as_a_trial
from trainables import tuner_precision

pytestmark = pytest.mark.usefixtures("unmirrored")
WIDE, NARROW, CANCELS = (f"{__name__}:{name}" for name in ("wide", "narrow", "Cancels"))


def wide(shape):
    return nn.Sequential(
        nn.Conv2d(1, 128, 1), nn.Conv2d(128, 128, 1), nn.MaxPool2d(8), nn.Flatten()
    )


def narrow(shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 16))


class Cancels(nn.Linear):
    def __init__(self, shape):
        super().__init__(64, 16)

    def forward(self, images):
        return (super().forward(images.flatten(1)) + 1000) - 1000


@pytest.fixture(autouse=True)
def timing(monkeypatch):
    """The timing, by which bfloat16 is twice as fast."""
    timing = mock.Mock(return_value={"float32": 2.0, "bfloat16": 1.0})
    monkeypatch.setattr(precision_check, "_step_seconds", timing)
    monkeypatch.setattr(hardware, "has_fast_bfloat16", lambda device: True)
    return timing


def launch(path, grid, on_each_device=lambda check: [check(CPU)], fixed=SMALL):
    spec = load_sweep({"name": "sweep", "fixed": fixed, "grid": grid, "seeds": [0]}, Options())
    folder, inputs = StudyFolder(Path(path)), load_inputs(spec)
    open_study(folder, spec, inputs)
    settle_auto_precision(folder, on_each_device, inputs.benchmarks)
    return folder.read_study()


def test_small_networks_and_stated_precisions_need_no_worker():
    study = launch("root/small", {"backbone.name": ["small_cnn", NARROW]}, None)
    assert study.auto_precision == "float32" and "too small" in study.precision_evidence.summary
    stated = SMALL | {"train.precision": "bfloat16"}
    assert not launch("root/stated", {"backbone.name": [WIDE]}, None, stated).auto_precision


def test_the_choice_holds_for_a_study_and_under_its_root(timing):
    grid = {"backbone.name": [WIDE]}
    first = launch("root/first", grid)
    assert first.auto_precision == "bfloat16"
    timing.return_value = {"float32": 1.0, "bfloat16": 1.0}
    Path("root/damaged").mkdir()
    Path("root/damaged/study.json").write_text("{")
    assert launch("root/first", grid, None).precision_evidence == first.precision_evidence
    assert launch("root/second", grid | {"train.lr": [0.2]}).auto_precision == "bfloat16"
    assert launch("elsewhere/third", grid).auto_precision == "float32"


def test_a_stored_study_keeps_a_precision_that_has_no_evidence():
    def as_before(record):
        del record["precision_evidence"]
        record["auto_precision"] = "bfloat16"

    launch("root/old", grid := {"train.lr": [0.1]})
    edit_json(Path("root/old/study.json"), as_before)
    study = launch("root/old", grid, None)
    assert (study.auto_precision, study.precision_evidence) == ("bfloat16", None)


def test_each_network_is_checked_once_at_its_largest_batch():
    grid = {"backbone.name": [WIDE, CANCELS], "train.batch_size": [4, 16]}
    study = launch("root/mixed", grid, fixed={"data.tasks": 2})
    steps = [check.workload for check in study.precision_evidence.checks]
    assert [(s.backbone, s.batch_size, s.attack_steps) for s in steps] == [
        (WIDE, 32, 10),
        (CANCELS, 32, 10),
    ]
    assert study.auto_precision == "float32" and CANCELS in study.precision_evidence.summary


def test_train_uses_the_choice_and_says_why(capfd):
    values = SMALL | {"backbone.name": WIDE, "train.epochs": 1, "data.eval_per_class": 1}
    arcl_tune.train(overrides=values, name="one", device="cpu")
    ((_, run),) = StudyFolder(Path("studies/one")).snapshot().runs
    assert (run.status, run.settings["train.precision"]) == ("finished", "bfloat16")
    assert "bfloat16 was 2.00 times as fast" in capfd.readouterr().err


@pytest.fixture
def tuner():
    """Ray as a Tuner's trial sees it. Returns its key-value store."""
    store, path = {}, str(Path.cwd())
    storage = SimpleNamespace(storage_filesystem=LocalFileSystem(), experiment_fs_path=path)
    tune = mock.Mock(**{"get_context.return_value.get_storage.return_value": storage})
    stand_ins = {
        "ray": mock.Mock(),
        "tune": tune,
        "_internal_kv_put": lambda key, value, overwrite: store.setdefault(key, value.encode()),
        "_internal_kv_get": store.get,
    }
    with mock.patch.multiple(tuner_precision, **stand_ins):
        yield store


def test_trials_that_measure_at_once_agree_and_so_do_those_after_a_restore(tuner):
    both_measuring = Barrier(2)

    def trial(speed_up):
        def measure():
            both_measuring.wait()
            return evidence_of(speed_up)

        return tuner_precision.first_in_the_tuner(measure)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(trial, (1, 2))
    tuner.clear()
    assert first == second == tuner_precision.first_in_the_tuner(None)


def test_a_trial_whose_network_disagrees_refuses_the_tuners_bfloat16(tuner):
    tuner_precision.first_in_the_tuner(lambda: evidence_of(2))
    with pytest.raises(arcl_tune.InputError, match=r"other trials.*Cancels.*precision: float32"):
        as_a_trial(SMALL | {"backbone.name": CANCELS}, [])
