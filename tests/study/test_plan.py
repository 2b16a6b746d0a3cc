"""A plan's counts and sizes. Its times are checked by hand, in docs/performance.md."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
from pytest import approx

import arcl_tune
from arcl_tune.config.study_file import Options, load_search
from arcl_tune.core.profiler import StepProfile, StepProfiler
from arcl_tune.errors import InputError
from arcl_tune.study.plan import estimate
from arcl_tune.study.plan.timing import Timing, time_runs
from arcl_tune.study.setup.inputs import load_inputs
from tests.core.helpers import TINY, finish, start
from tests.study.helpers import (
    CPU,
    SMALL,
    STUDY,
    Bench,
    cli,
    edit_json,
    with_fixed,
    without_ray,
    write_study_file,
)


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


def test_a_plan_times_real_steps_and_writes_nothing(tmp_path):
    variants = {"er": {}, "same": {"train.lr": 0.1}, "longer": {"train.epochs": 4}}
    study = {"name": "small", "fixed": SMALL, "variants": variants, "seeds": [0, 1]}
    plan = arcl_tune.plan(study, slots=1)
    assert (plan.trials, plan.runs, plan.runs_left, plan.precision) == (3, 4, 4, "float32")
    assert not Path("studies").exists()
    bench = Bench(tmp_path, study, points=[{}])
    bench.run()
    assert 4 * bench.file("final.pt").stat().st_size < plan.disk_bytes < 10e6
    assert 0 < plan.device_hours * 3600 < plan.wall_seconds and plan.run_memory_bytes > 100e6


@pytest.fixture
def a_second_a_step(monkeypatch):
    planted = Timing(StepProfile([1, 1], 0, 0, 0, 0), 0, 0)
    monkeypatch.setattr(estimate, "time_runs", lambda runs, *_: [planted] * len(runs))
    monkeypatch.setattr("arcl_tune.api.plan.worker_pool", lambda *_: ThreadPoolExecutor())


def test_the_command_prints_the_runs_and_the_hours_that_counting_steps_gives(a_second_a_step):
    variants = {"er": {}, "same": {"train.lr": 0.1}, "longer": {"train.epochs": 300}}
    fixed = SMALL | {"train.epochs": 100}
    file = write_study_file(Path("s.yaml"), {"fixed": fixed, "variants": variants})
    done = cli("plan", file, "--seeds=0,1,2", "--slots=2", "--root=yet to be/made")
    assert done.exit_code == 0 and list(Path().iterdir()) == [file]
    assert "6 in 3 trials" in done.stdout and " 2 runs at a time" in done.stdout
    # Each of 2 tasks has 5 classes of 12 images, in batches of 10.
    steps = 3 * (100 + 300) * 2 * (5 * 12 // 10)
    assert f"{steps / 3600:.1f} core-hours" in done.stdout


def test_options_replace_the_files_resources_one_by_one(a_second_a_step, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    file = write_study_file(Path("s.yaml"), STUDY | {"resources": {"cpus": 0.5, "gpus": 1}})
    assert " 2 runs at a time" in cli("plan", file, "--gpus=0").stdout
    assert arcl_tune.plan(file, cpus=0.25, gpus=0).slots == 4
    with pytest.raises(InputError, match=r"--cpus: 1\.5 is out of range"):
        arcl_tune.plan(file, cpus=1.5)


def test_a_gpu_that_torch_cannot_use_is_refused_with_a_way_out(a_second_a_step, monkeypatch):
    monkeypatch.setattr(estimate.hardware, "has_gpu", lambda: True)
    monkeypatch.setattr(estimate.hardware, "device_fault", lambda device: "Install cu126.")
    with pytest.raises(InputError, match=r"Install cu126\. .* --gpus 0"):
        arcl_tune.plan(STUDY)
    assert arcl_tune.plan(STUDY, gpus=0).device.startswith("cpu")


def test_a_plan_counts_what_is_stored_and_what_stopping_spares(tmp_path, a_second_a_step):
    whole = arcl_tune.plan(STUDY, root=tmp_path)
    Bench(tmp_path).run()
    rest = arcl_tune.plan(STUDY, root=tmp_path)
    assert (whole.runs_left, rest.runs_left) == approx((10, 9))
    # A task has 12 steps, and the first one is counted once for each of the 2 seeds.
    assert [3600 * p.device_hours for p in (whole, rest)] == approx([12 * (10 + 2), 12 * (9 + 2)])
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
    assert wide.runs_left == 100 and 0 < start_up < 120
    uneven = arcl_tune.plan({"grid": {"train.epochs": [1, 100]}, "seeds": [0]}, slots=2)
    alone = arcl_tune.plan({"fixed": {"train.epochs": 100}})
    assert uneven.wall_seconds == approx(alone.wall_seconds + start_up)


def test_only_settings_that_change_a_steps_work_are_timed_apart(monkeypatch):
    turns = itertools.count()
    monkeypatch.setattr(StepProfiler, "costs", lambda _: StepProfile([next(turns)], 0, 0, 0, 0))
    spec = load_search(STUDY, Options())
    (data,) = load_inputs(spec).benchmarks.values()
    alike = [{"buffer.size": 50}, {"buffer.size": 500, "aflc.alpha": 1.0, "train.epochs": 7}]
    others = [{"buffer.size": 5}, {"train.batch_size": 8}, {"defense.name": "trades"}]
    float32 = {"train.precision": "float32"}
    runs = [(spec.resolve(params | float32), data) for params in alike + others]
    timed = [
        each.costs.step_seconds[0] for each in time_runs(runs, ThreadPoolExecutor(), CPU, 1, 1)
    ]
    assert timed == [0, 0, 1, 2, 3]


def test_a_plan_leaves_out_dropped_cells_and_the_runs_of_other_studies(a_second_a_step):
    study = {"name": "first", "fixed": SMALL, "grid": {"train.lr": [0.1, 0.05]}, "seeds": [0]}
    first = Bench(Path("studies"), study, points=[])
    first.run(0), first.run(1)
    narrowed = arcl_tune.plan(study | {"grid": {"train.lr": [0.1, 0.2]}})
    assert (narrowed.trials, narrowed.runs_left, narrowed.shared_runs) == (2, 1, {})
    second = study | {"name": "second", "seeds": [0, 1]}
    beside, alone = arcl_tune.plan(second), arcl_tune.plan(second, root="elsewhere")
    assert (beside.runs, beside.runs_left, beside.shared_runs) == (4, 2, {"first": 2})
    assert beside.device_hours == approx(alone.device_hours / 2)
    first.file("final.pt", trial=1).write_bytes(b"damaged")
    printed = cli("plan", write_study_file(Path("s.yaml"), second)).stdout
    assert "about 3 are left to train" in printed and "1 run to take from first" in printed
    assert [path.name for path in Path("studies").iterdir()] == ["first"]


@pytest.mark.parametrize("stopping", ["none", "seeds"])
def test_a_plan_foresees_the_runs_that_a_search_will_take(a_second_a_step, stopping):
    study = STUDY | {"sampler": {"name": "tpe", "startup_trials": 2}, "stopping": stopping}
    with without_ray(), mock.patch("arcl_tune.api.launch.mirrored"):
        rows = arcl_tune.search(study, trials=3, progress=False, report=False).rows
    same, longer = (arcl_tune.plan(study, trials=n, name="second", slots=1) for n in (3, 4))
    finished = {"small": sum(row["status"] == "finished" for row in rows)}
    assert same.shared_runs == longer.shared_runs == finished
    assert (same.runs_left, longer.runs_left) == (0, 2 if stopping == "none" else 1 + 2 / 4)


def test_a_plan_of_variants_is_the_sum_of_their_searches(a_second_a_step):
    variants = {"short": {"aflc.enabled": True}, "long": {"aflc.enabled": True, "train.epochs": 6}}
    study = {"fixed": SMALL, "space": STUDY["space"], "trials": 12, "seeds": [0, 1]}
    whole = arcl_tune.plan(study | {"variants": variants | {"untuned": {}}}, slots=6)
    parts = [arcl_tune.plan(with_fixed(own, study), slots=2) for own in variants.values()]
    assert (whole.trials, whole.runs, whole.runs_left) == (25, 50, approx(50))
    untuned = 2 * 24 / 3600  # two runs of 24 steps
    assert whole.device_hours == approx(sum(part.device_hours for part in parts) + untuned)
    assert parts[0].wall_seconds < whole.wall_seconds <= parts[1].wall_seconds


def test_a_plan_names_the_runs_of_changed_code(tmp_path, a_second_a_step):
    bench = Bench(tmp_path)
    bench.run(), bench.run(seed=1)
    command = ("plan", write_study_file(Path("s.yaml")), "--root", tmp_path)
    assert "--retrain" not in cli(*command).stdout
    edit_json(bench.file("run.json"), lambda run: run.update(code=dict.fromkeys(run["code"], "0")))
    assert "changed since it trained 1 run; --retrain" in cli(*command).stdout
