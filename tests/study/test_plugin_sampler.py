"""A user's own Optuna sampler, against the same sampler in a plain Optuna study."""

import sys
from pathlib import Path

import optuna
import pytest

import arcl_tune
from arcl_tune.config import plugins
from arcl_tune.config.study_file import Options, load_search
from arcl_tune.study.search.sampler_check import check_sampler
from arcl_tune.study.setup.changes import describe_launch
from arcl_tune.study.store.folder import StudyFolder
from benchmarks.simulation import study_of
from tests.study.helpers import OBJECTIVE, cli, drive

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

SAMPLERS = '''
from optuna import samplers

studies = []


class Climber(samplers.RandomSampler):
    """Steps away from its own best point, which it keeps only in memory."""

    best = (float("-inf"), 0.1)

    def sample_independent(self, study, trial, name, distribution):
        studies.append(study)
        if name != "train.lr":
            return super().sample_independent(study, trial, name, distribution)
        return min(max(round(self.best[1] + self._rng.rng.uniform(-0.1, 0.2), 3), 0.001), 1)

    def after_trial(self, study, trial, state, values):
        if values and trial.number:  # the first two trials are proposed together
            self.best = max(self.best, (values[0], trial.params["train.lr"]))


def qmc(seed):
    return samplers.QMCSampler(seed=seed, scramble=True)


def genetic(seed):
    return samplers.NSGAIISampler(seed=seed, population_size=4)


def grid():
    return samplers.GridSampler({"train.lr": [0.1, 0.2, 0.3], "buffer.size": [20, 50, 200]})


def stuck():
    return samplers.PartialFixedSampler({"train.lr": 0.5}, samplers.RandomSampler(0))


def outside():
    return samplers.GridSampler({"train.lr": [7]})


def unseeded():
    return samplers.RandomSampler()


def broken(seed):
    return 1 / 0


def no_sampler(seed):
    return "tpe"
'''
RATE = {"train.lr": {"low": 0.001, "high": 1}}
CONDITIONAL = {
    "defense.name": ["fat", "trades"],
    "defense.beta": [1, 2],
    "defense.extra_steps": [0, 1],
}
SPACE = {"buffer.size": [20, 50, 200], "train.lr": {"low": 0.001, "high": 1, "step": 0.001}}


@pytest.fixture(autouse=True)
def own_samplers(in_a_scratch_folder):
    Path("own.py").write_text(SAMPLERS)


def planted(params):
    return 70 - 50 * (params["train.lr"] - 0.6) ** 2 + params.get("buffer.size", 0) / 100


def searched(sampler, trials=14, slots=1, name="study", outcome=planted, **file):
    """The points of a search after one more launch."""
    content = {"space": SPACE, "sampler": sampler, "trials": trials, "seeds": [0]} | file
    folder = StudyFolder(name)
    folder.write_study(study_of(load_search(content, Options())))
    drive(folder, slots, lambda trial, seed: outcome(trial.params), order=trials)
    return [trial.params for trial in folder.read_trials()]


def in_plain_optuna(sampler, trials):
    def objective(trial):
        trial.suggest_categorical("buffer.size", [20, 50, 200])
        trial.suggest_float("train.lr", 0.001, 1, step=0.001)
        return planted(trial.params)

    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(objective, trials)
    points = [t.params | {"train.lr": round(t.params["train.lr"], 3)} for t in study.trials]
    return [point for n, point in enumerate(points) if point not in points[:n]]


@pytest.mark.parametrize("name", ["own:Climber", "own:qmc", "own:genetic", "own:grid"])
def test_a_sampler_with_state_proposes_what_it_would_in_optuna_across_launches(name):
    """Their state is in memory, in the study's attributes, and in the trials' attributes."""
    seed = {} if name == "own:grid" else {"seed": 3}
    expected = in_plain_optuna(plugins.load(name)(**seed), 14)
    sampler = {"name": name, "startup_trials": 2} | seed
    searched(sampler, 7)
    assert len(expected) >= 9 and searched(sampler, len(expected)) == expected


def test_a_sampler_keeps_its_state_on_a_machine_of_another_size(caplog):
    first = searched("own:Climber", 10, slots=3)
    assert first != searched("own:Climber", 10, name="serial")
    assert searched("own:Climber", 14, slots=1)[:10] == first
    climber = sys.modules["own"].studies[-1].sampler
    assert climber.best[0] >= max(map(planted, first)) - 1e-9 and not caplog.messages


def test_a_new_sampler_is_given_the_earlier_trials(caplog):
    searched("tpe", 3)
    earlier = searched("own:qmc", 6)
    points = searched("own:Climber", 9)
    assert "would not propose 3 of the stored trials again" in caplog.text
    told = [t for t in sys.modules["own"].studies[-1].trials if t.values]
    assert [t.params for t in told if t.params in earlier] == earlier
    assert [t.value for t in told] == pytest.approx([planted(t.params) for t in told])
    searched("own:Climber", 12)
    searched("tpe", 3, name="unbroken"), searched("own:qmc", 6, name="unbroken")
    unbroken = searched("own:Climber", 12, name="unbroken")
    assert unbroken[:9] == points and unbroken == searched("own:Climber", 12)


@pytest.mark.parametrize(
    ("change", "is_said"),
    [({"trials": 9}, False), ({"seeds": [0, 1]}, True), ({"sampler": "tpe"}, False)],
)
def test_a_launch_says_when_a_sampler_may_ignore_stored_trials(change, is_said):
    searched("own:qmc", 2)
    file = {"space": SPACE, "sampler": "own:qmc", "trials": 2, "seeds": [0]} | change
    folder, changed = StudyFolder("study"), study_of(load_search(file, Options()))
    lines = describe_launch(folder.snapshot(), folder.snapshot(changed))
    assert ("genetic samplers ignore them" in lines[-1]) == is_said


def test_what_a_sampler_is_told():
    outcomes = iter([40, "diverged", "failed", 60, 50])
    goal = {"objective": [OBJECTIVE, "val/class_il/clean_forgetting"]}
    goal["constraints"] = {"val/class_il/clean_faa": {"min": 55}}
    start = [{"train.lr": 0.9}]
    points = searched("own:Climber", 5, outcome=lambda params: next(outcomes), start=start, **goal)
    study = sys.modules["own"].studies[-1]
    assert [direction.name for direction in study.directions] == ["MAXIMIZE", "MINIMIZE"]
    told = {points.index(t.params): t for t in study.trials}
    assert points[0]["train.lr"] == 0.9
    assert [told[n].state.name for n in range(5)] == [
        *["COMPLETE"] * 2,
        "FAIL",
        "COMPLETE",
        "RUNNING",
    ]
    assert told[0].values == pytest.approx([40, 12.5]) and told[1].values == pytest.approx(
        [39, 13.5]
    )
    assert [told[n].constraints["bound 0"] for n in (0, 1, 3)] == pytest.approx([5, 6, -20])


def test_conditional_keys_and_fractional_steps_cover_their_space_once():
    space = {
        "defense.name": ["at", "trades"],
        "defense.beta": {"low": "1/3", "high": 1, "step": "1/3"},
    }
    points = searched("optuna.samplers:RandomSampler", 4, outcome=lambda params: 50, space=space)
    assert sorted(point.get("defense.beta", 0) for point in points) == [0, 1 / 3, 2 / 3, 1]


@pytest.mark.parametrize(
    ("sampler", "cause"),
    [
        ("absent:sampler", "sampler.*No module named 'absent'"),
        ("own:absent", "has no function or class absent"),
        ("optuna.samplers:GridSampler", "seed alone.*search_space"),
        ({"name": "own:grid", "seed": 1}, "sampler.seed: own:grid takes no `seed`"),
        ("own:broken", r"own:broken failed at .*own\.py:\d+: ZeroDivisionError"),
        ("own:no_sampler", "must return an optuna.samplers.BaseSampler, not 'tpe'"),
        ("own:outside", "proposed train.lr=7, outside"),
        ("optuna.samplers:BruteForceSampler", "step must be given"),
    ],
)
@pytest.mark.filterwarnings("ignore:The value `7`")
def test_a_bad_sampler_is_refused_before_anything_is_written(sampler, cause):
    with pytest.raises(arcl_tune.InputError, match=cause):
        arcl_tune.search({"space": RATE, "sampler": sampler})
    assert not Path("studies").exists()


@pytest.mark.parametrize(
    ("name", "space", "warning"),
    [
        ("own:stuck", RATE, "keeps repeating points"),
        ("own:unseeded", RATE, "cannot be repeated"),
        ("own:qmc", CONDITIONAL, "independently"),
        ("own:qmc", RATE, None),
    ],
)
def test_the_dry_run_says_once_what_would_degrade_the_search(name, space, warning, caplog):
    check_sampler(load_search({"space": space, "sampler": name}, Options()))
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])


def test_reading_a_study_does_not_import_its_sampler():
    searched("own:qmc", 2)
    del sys.modules["own"]
    assert cli("status", "study").exit_code == 0
    assert len(arcl_tune.to_optuna("study").trials) == 2 and "own" not in sys.modules
