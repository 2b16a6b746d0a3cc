"""A plan's counts and sizes. Its times are checked by hand, in docs/performance.md."""

from pathlib import Path

import pytest
from pytest import approx

import arcl_tune
from arcl_tune.cli.plan_summary import print_plan
from arcl_tune.config.study_file import Options, load_search
from arcl_tune.core.profiler import StepProfile
from arcl_tune.errors import InputError
from arcl_tune.study.plan import estimate
from arcl_tune.study.plan.timing import Timing, _kind
from tests.core.helpers import TINY, finish, start
from tests.study.helpers import SMALL, STUDY, Bench


@pytest.mark.parametrize("learner", ["er", "joint", "gdumb", "flair"])
def test_the_predicted_number_of_steps_is_the_number_taken(learner):
    values = {"learner.name": learner, "buffer.size": 60, "train.batch_size": 10}
    trainer, steps = start(TINY | values | {"threat.train_steps": 1}), []
    step = trainer.step
    trainer.step = lambda batch: steps.append(batch) or step(batch)
    finish(trainer)
    one_second_a_step = StepProfile([1, 1], 0, 0, 0, 0)
    predicted = one_second_a_step.run_seconds(trainer.settings, trainer.benchmark)
    assert predicted == approx(len(steps), rel=0.02)


def test_a_plan_rehearses_real_runs_and_writes_nothing(tmp_path, capsys):
    variants = {"er": {}, "same": {"train.lr": 0.1}, "longer": {"train.epochs": 4}}
    study = {"name": "small", "fixed": SMALL, "variants": variants, "seeds": [0, 1]}
    plan = arcl_tune.plan(study, slots=1)
    assert (plan.trials, plan.runs, plan.runs_left, plan.precision) == (3, 4, 4, "float32")
    assert not Path("studies").exists()
    bench = Bench(tmp_path, study, points=[{}])
    bench.run()
    assert 4 * bench.file("final.pt").stat().st_size < plan.disk_bytes < 10e6
    assert 0 < plan.device_hours * 3600 < plan.wall_seconds and plan.run_memory_bytes > 100e6
    print_plan(plan, Path("studies/yet to be made"))
    assert "4 in 3 trial(s)" in capsys.readouterr().out


@pytest.fixture
def a_second_a_step(monkeypatch):
    timing = Timing(StepProfile([1, 1], 0, 0, 0, 0), 0, 0)
    monkeypatch.setattr(estimate, "time_runs", lambda runs, *_: [timing] * len(runs))


def test_a_plan_counts_what_is_stored_and_what_stopping_spares(tmp_path, a_second_a_step):
    whole = arcl_tune.plan(STUDY, root=tmp_path)
    Bench(tmp_path).run()
    rest = arcl_tune.plan(STUDY, root=tmp_path)
    assert (whole.runs_left, rest.runs_left) == approx((10, 9))
    assert rest.device_hours == approx(0.9 * whole.device_hours)
    with pytest.raises(InputError, match="a different experiment"):
        arcl_tune.plan(STUDY, root=tmp_path, overrides={"train.lr": 0.5})
    halved = arcl_tune.plan(STUDY | {"stopping": "seeds", "trials": 4})
    assert halved.runs_left == approx(4 + 1 + 1 / 2 + 1 / 3 + 2 / 4)


def test_a_cluster_helps_a_random_search_more_than_one_that_waits(a_second_a_step):
    random, informed = (
        arcl_tune.plan(STUDY | {"sampler": name}, trials=30, slots=60) for name in ("random", "gp")
    )
    assert informed.device_hours == random.device_hours
    assert informed.wall_seconds - random.wall_seconds > 3 * random.run_seconds


def test_wall_time_is_whole_turns_and_no_less_than_the_longest_run(a_second_a_step):
    wide = arcl_tune.plan(STUDY | {"sampler": "random"}, trials=50, slots=100)
    start_up = wide.wall_seconds - wide.run_seconds
    assert wide.runs_left == 100 and start_up == approx(estimate._START_AND_REPORT_SECONDS)
    uneven = arcl_tune.plan({"grid": {"train.epochs": [1, 100]}, "seeds": [0]}, slots=2)
    alone = arcl_tune.plan({"fixed": {"train.epochs": 100}})
    assert uneven.wall_seconds == approx(alone.wall_seconds + start_up)


def test_only_settings_that_change_a_steps_work_get_a_rehearsal_of_their_own():
    resolve = load_search(STUDY, Options()).resolve
    alike = [{"buffer.size": 50}, {"buffer.size": 500, "aflc.alpha": 1.0, "train.epochs": 7}]
    others = [{"buffer.size": 20}, {"train.batch_size": 8}, {"defense.name": "trades"}]
    assert len({_kind(resolve(params)) for params in alike}) == 1
    assert len({_kind(resolve(params)) for params in alike + others}) == 4
