"""A study's first lines, and the time left as the progress display estimates it."""

import io
from types import SimpleNamespace

import pytest
from rich.console import Console
from rich.progress import Progress

import arcl_tune
from arcl_tune.progress import display
from arcl_tune.progress.work import RunState
from arcl_tune.study.ray.events import Notice, Placement
from arcl_tune.study.runs import pace
from tests.core.helpers import TINY, start
from tests.study.helpers import SMALL, STUDY, Bench, without_mlflow

WAITING = RunState(0, 0, None, None)


@pytest.fixture
def follow(monkeypatch):
    """Starts a display, and returns a function from a moment and its changes to the bar's text."""
    clock, states, printed = [0], {}, io.StringIO()
    monkeypatch.setattr(display, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def begin(total, at_once=1):
        bar = Progress(console=Console(file=printed))
        work = SimpleNamespace(total=total, opening="", caveat="", states=states.copy, describe=str)
        reporter = display._Reporter(work, bar)
        reporter.tell(Placement("cpu", "float32", at_once, 1, 1, 0))

        def at(second, **changes):
            clock[0] = second
            states.update(changes)
            reporter.update()
            return bar.tasks[0].description

        at.printed = printed.getvalue
        return at

    return begin


def test_runs_that_are_taken_shorten_the_work_but_do_not_set_the_pace(follow):
    at, taken = follow(10), RunState(1, 100, "done", 1, is_taken=True)
    assert at(5, a=taken) == "1/10 runs, starting"
    at(20, b=RunState(0, 1, None, None))
    assert at(21, c=taken, d=taken) == "3/10 runs, no ETA yet"
    assert at(80, b=RunState(1, 60, "done", 2)) == "4/10 runs, ETA 0:06:00"
    assert at(80, e=taken, f=taken) == "6/10 runs, ETA 0:04:00"


def test_a_shared_first_task_shortens_the_work_but_does_not_set_the_pace(follow):
    at = follow(3)
    for second, share in ((0, 0), (1, 0.25), (60, 0.5)):
        text = at(second, a=RunState(share, 1 + second, None, None, given=min(share, 0.25)))
    assert text == "0/3 runs, ETA 0:08:00"  # 8 tasks of a minute


def test_the_first_steps_give_the_expected_time_in_whole_turns_and_by_each_runs_size(follow):
    at, begun = follow(4, at_once=2), RunState(0, 1, None, None, seconds=600)
    longer = RunState(0, 0, None, None, cost=3)
    assert at(9, a=begun, b=begun, c=WAITING, d=longer) == "0/4 runs, ETA 0:40:00"
    at(10)
    assert at.printed().count("Expected time: about 0:40:00") == 1


def test_the_eta_is_never_zero_while_a_run_is_left(follow):
    at = follow(2)
    at(0, a=RunState(0, 1, None, None), b=WAITING)
    assert at(60, a=RunState(1, 60, "done", 1)) == "1/2 runs, ETA 0:01:00"
    assert at(119.9) == "1/2 runs, ETA 0:00:01"
    assert at(120) == at(9999) == "1/2 runs, later than expected"
    assert at(9999, b=RunState(0.5, 9, "failed", 1)) == "1/2 runs, done"


def test_a_runs_pace_within_its_first_epoch_scales_to_all_of_its_steps(monkeypatch):
    values, clock = TINY | {"train.batch_size": 10, "train.epochs": 500}, [0]
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    trainer = start(values)
    own, seen = pace.Pace(trainer, values), []
    for clock[0], trainer.steps_done in ((90, 1), (95, 2), (110, 5), (999, 5)):
        seen.append(own.run_seconds())
    steps = 500 * len(trainer.benchmark.train.labels) / 10
    assert seen[:2] == [None, None] and seen[2] == seen[3] == pytest.approx(5 * steps, rel=0.1)


def test_the_first_lines_say_where_the_runs_go_and_that_the_threads_changed(
    tmp_path, monkeypatch, capsys, caplog
):
    def run_on_ray(launch, listener):
        listener(Notice("Waiting for [workers]."))
        for at_once in (8, 4):
            listener(Placement("cuda (H100)", "bfloat16", at_once, 2, 2, 0.25))

    monkeypatch.setattr("arcl_tune.api.launch.run_on_ray", run_on_ray)
    study = STUDY | {"fixed": SMALL | {"aflc.enabled": True, "train.precision": "float32"}}
    Bench(tmp_path, study).run()
    with without_mlflow():
        arcl_tune.search(study, root=tmp_path, cpus=2, report=False)
        threads, _, *lines = capsys.readouterr().err.splitlines()
        arcl_tune.search(study, root=tmp_path, report=False, progress=False)
    assert "had 1 thread each, and the rest get 2" in threads
    assert lines == [
        "Waiting for [workers].",
        "Device: cuda (H100), in float32. 8 runs at once on 2 nodes, each with 2 CPU and 0.25 GPU.",
    ]
    assert caplog.messages == ["Waiting for [workers]."] and not capsys.readouterr().err
