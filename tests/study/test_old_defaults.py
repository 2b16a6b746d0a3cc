"""Studies that relied on a default which has changed since."""

import numpy as np
import pytest

import arcl_tune
from arcl_tune.config.stored import restated
from arcl_tune.config.study_file import Options, load_sweep, load_train
from arcl_tune.errors import InputError
from arcl_tune.study.runs.load import reload_data
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.store.folder import StudyFolder
from tests.study.helpers import Bench, arrays, edit_json, following

pytestmark = pytest.mark.usefixtures("unmirrored")

TINY = {"data.train_per_class": 4, "data.eval_per_class": 2, "train.epochs": 1, "data.tasks": 2}
OWN = {"data.name": "npz", "data.path": "own.npz"}
CLEAN = "val/class_il/clean_faa"


def study_of(fixed, **fields):
    return {"name": "old", "fixed": TINY | fixed, "seeds": [0]} | fields


def search_of(fixed, space):
    return study_of(fixed, space=space, objective=CLEAN, trials=1)


def stored(root, study, points, old, trained=False):
    """As a release would have stored it whose defaults, for each run's settings, were `old`."""
    bench = Bench(root, study, points=[])
    record = bench.folder.read_study()

    def with_old_defaults(values, given):
        values = values | {k: v for k, v in old(values).items() if k in values and k not in given}
        return {key: value for key, value in values.items() if key != "data.validation"}

    record.branch_settings = [
        with_old_defaults(values, {*record.spec.fixed, *record.spec.space})
        for values in record.branch_settings
    ]
    bench.folder.write_study(record)
    for number, (variant, params) in enumerate(points or record.spec.cells()):
        trial = record.new_trial(number, params, variant)
        trial.settings = with_old_defaults(trial.settings, record.spec.fixed | params)
        bench.folder.write_trial(trial)
        if trained:
            assert bench.run(number).status == "finished"
    return bench.folder


def first_release(values):
    return {"aflc.alpha": 3.5, "raer.rho": 5, "threat.train_step_size": values["threat.eps"] / 4}


def refusal_of(root, study):
    with pytest.raises(InputError) as refusal:
        Bench(root, study, points=[])
    return str(refusal.value)


def run_files(folder):
    return {path: path.read_bytes() for path in folder.path.glob("runs/*/*")}


@pytest.mark.parametrize(
    ("study", "points", "added"),
    [
        (
            search_of({"aflc.enabled": True}, {"train.lr": [0.1, 0.2]}),
            [(None, {"train.lr": 0.1})],
            {"aflc.alpha": 3.5},
        ),
        (
            search_of({"raer.enabled": True}, {"threat.train_steps": [4, 10]}),
            [(None, {"threat.train_steps": 10})],
            {"raer.rho": 5, "threat.train_step_size": 0.0375},
        ),
        (
            study_of({"aflc.enabled": True}, variants={"a": {}, "b": {"aflc.alpha": 1}}),
            None,
            {"aflc.alpha": 3.5},
        ),
    ],
)
def test_the_named_lines_resume_the_study_and_no_run_is_trained_again(
    tmp_path, study, points, added
):
    folder = stored(tmp_path, study, points, first_release, trained=True)
    before, mended = run_files(folder), following(refusal_of(tmp_path, study), study)
    assert mended == study | {"fixed": study["fixed"] | added}
    Bench(tmp_path, mended, points=[])
    assert TrialQueue(folder, slots=1).is_exhausted and run_files(folder) == before


def test_any_changed_default_is_found_and_not_only_the_known_ones(tmp_path):
    study = study_of({}, grid={"buffer.size": [10, 20]})
    stored(tmp_path, study, None, lambda values: {"train.lr": 0.07, "train.drop_last": True})
    mended = following(refusal_of(tmp_path, study), study)
    assert mended["fixed"] == TINY | {"train.lr": 0.07, "train.drop_last": True}
    assert len(Bench(tmp_path, mended, points=[]).folder.read_trials()) == 2


def test_a_line_goes_under_a_variant_where_fixed_would_change_another(tmp_path):
    variants = {"fast": {"threat.train_steps": 1}, "wide": {"threat.eps": 0.3}}
    study = study_of({}, variants=variants)
    stored(tmp_path, study, None, first_release)
    mended = following(refusal_of(tmp_path, study), study)
    fast = {"threat.train_steps": 1, "threat.train_step_size": 0.0375}
    assert mended == study | {"variants": variants | {"fast": fast}}
    assert len(Bench(tmp_path, mended, points=[]).folder.read_trials()) == 2


@pytest.mark.parametrize(
    ("study", "points"),
    [
        (study_of({"threat.train_steps": 1}, grid={"threat.eps": [0.1, 0.2]}), None),
        (  # the ends of this space have not changed
            search_of({}, {"threat.eps": [0, 0.2], "threat.train_steps": [1, 10]}),
            [(None, {"threat.eps": 0.2, "threat.train_steps": 1})],
        ),
    ],
)
def test_where_no_line_restores_the_old_default_the_refusal_says_so(tmp_path, study, points):
    stored(tmp_path, study, points, first_release)
    refusal = refusal_of(tmp_path, study)
    assert "threat.train_step_size: 0.05 -> 0.25" in refusal
    assert "no line in the file restores it" in refusal and "add this" not in refusal


def test_a_users_own_change_is_not_blamed_on_a_default(tmp_path):
    study = search_of({"aflc.enabled": True}, {"train.lr": [0.1, 0.2]})
    stated = study | {"fixed": study["fixed"] | {"aflc.alpha": 3.5}}
    stored(tmp_path, stated, [(None, {"train.lr": 0.1})], first_release)
    refusal = refusal_of(tmp_path, study)
    assert "aflc.alpha: 3.5 -> 0.0" in refusal and "defaults" not in refusal


def test_a_study_on_two_default_seeds_gets_no_third_unasked(tmp_path):
    study = {"name": "old", "fixed": TINY, "grid": {"train.lr": [0.1]}}
    folder = stored(tmp_path, study | {"seeds": [0, 1]}, None, first_release)
    edit_json(folder.study_file, lambda record: record["spec"].pop("names_its_seeds"))
    mended = following(refusal_of(tmp_path, study), study)
    assert mended == study | {"seeds": [0, 1]}
    assert Bench(tmp_path, mended, points=[]).folder.snapshot().planned_runs == 2
    assert Bench(tmp_path, study, points=[]).folder.snapshot().planned_runs == 3


def carved_despite_its_own_split(root, study):
    """The earlier release read a file with x_val as it reads one without."""
    np.savez("own.npz", **arrays())
    folder = stored(root, study, [(None, {"train.lr": 0.1})], first_release, trained=True)
    np.savez("own.npz", **arrays(val=3))
    return folder


@pytest.mark.parametrize("fixed", [OWN, OWN | {"data.val_fraction": 0.2, "aflc.enabled": True}])
def test_a_study_that_carved_its_split_stays_on_it(tmp_path, fixed):
    study = search_of(fixed, {"train.lr": [0.1, 0.2]})
    folder = carved_despite_its_own_split(tmp_path, study)
    snapshot, before = folder.snapshot(), run_files(folder)
    (benchmark,) = reload_data(snapshot.study.spec, snapshot.runs, {}).values()
    training_images = {image.tobytes() for image in arrays()["x_train"]}
    assert {image.tobytes() for image in benchmark.scored.images} < training_images

    with pytest.raises(InputError) as refusal:
        arcl_tune.search(study, root=tmp_path)
    mended = following(str(refusal.value), study)
    assert mended["fixed"]["data.validation"] == "carved"
    assert list(Bench(tmp_path, mended, points=[]).benchmarks) == [benchmark.digest]
    assert TrialQueue(folder, slots=1).is_exhausted and run_files(folder) == before


def test_data_without_a_split_of_its_own_resumes_as_it_is(tmp_path):
    np.savez("own.npz", **arrays())
    study = search_of(OWN, {"train.lr": [0.1, 0.2]})
    folder = stored(tmp_path, study, [(None, {"train.lr": 0.1})], first_release)
    assert Bench(tmp_path, study, points=[]).folder.read_trials() == folder.read_trials()


def test_a_stored_run_on_the_test_split_resumes_although_it_records_a_fraction(tmp_path):
    study = study_of({}, grid={"train.lr": [0.1]}, split="test")
    folder = stored(tmp_path, study, None, first_release)
    edit_json(
        folder.trial_file(0), lambda trial: trial["settings"].update({"data.val_fraction": 0.25})
    )
    assert len(Bench(tmp_path, study, points=[]).folder.read_trials()) == 1


def test_one_run_is_told_the_option_to_add(tmp_path):
    overrides = TINY | {"aflc.enabled": True}
    options = {"name": "one", "root": tmp_path, "progress": False}
    first = arcl_tune.train(overrides=overrides | {"aflc.alpha": 3.5}, **options)
    edit_json(StudyFolder(first.path).study_file, lambda r: r["spec"]["fixed"].pop("aflc.alpha"))
    with pytest.raises(InputError, match=r"add this to the command:\n  --set aflc\.alpha=3\.5\n"):
        arcl_tune.train(overrides=overrides, **options)


def test_a_stored_run_is_restated_with_the_values_that_it_had(tmp_path):
    fixed = {"aflc.enabled": True, "raer.enabled": True, "threat.train_steps": 4}
    study = study_of(fixed, grid={"threat.eps": [0.1, 0.2]})
    spec = load_sweep(study, Options())
    for trial in stored(tmp_path, study, None, first_release).read_trials():
        again = load_train({"fixed": restated(spec, trial.params, trial.settings)}, Options())
        assert again.resolve({}) == trial.settings
