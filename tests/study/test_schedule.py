import pytest

from arcl_tune.config.spec import Resources
from arcl_tune.errors import InputError
from arcl_tune.study.driver import place
from arcl_tune.study.schedule import Schedule
from tests.study.helpers import STUDY, Bench


def test_unfinished_runs_come_before_new_trials(tmp_path):
    bench = Bench(tmp_path)
    bench.run(seed=0)
    schedule = Schedule(bench.folder, slots=2)
    assert [schedule.start_next() for _ in range(3)] == [(0, 1), (1, 0), (1, 1)]


def test_an_informed_proposal_waits_for_the_results_it_reads(tmp_path):
    bench = Bench(tmp_path, STUDY | {"seeds": [0]}, points=[])
    schedule = Schedule(bench.folder, slots=2)
    assert [schedule.start_next() for _ in range(2)] == [(0, 0), (1, 0)]
    bench.run(trial=1)
    schedule.end(1, 0)
    assert schedule.start_next() is None and not schedule.is_exhausted
    bench.run(trial=0)
    schedule.end(0, 0)
    assert schedule.start_next() == (2, 0)


def test_a_study_in_which_every_run_fails_stops_early(tmp_path):
    bench = Bench(tmp_path, STUDY | {"trials": 100})
    schedule = Schedule(bench.folder, slots=1)
    while not schedule.is_exhausted:
        schedule.end(*schedule.start_next())
    assert [run.status for _, run in bench.folder.snapshot().runs] == ["failed"] * 4


@pytest.mark.parametrize(
    ("resources", "available", "gpus", "slots"),
    [
        ({}, {"CPU": 2}, 0, 2),
        ({}, {"CPU": 16, "GPU": 2}, 1, 2),
        ({"gpus": 0}, {"CPU": 16, "GPU": 2}, 0, 16),
        ({"gpus": 0.4}, {"CPU": 16, "GPU": 2}, 0.4, 4),
        ({"cpus": 4, "gpus": 0.1}, {"CPU": 16, "GPU": 2}, 0.1, 4),
    ],
)
def test_placement(resources, available, gpus, slots):
    request, fitting = place(Resources(**resources), available)
    assert (request["GPU"], fitting) == (gpus, slots)


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="has 2 CPU and 0 GPU"):
        place(Resources(gpus=0.5), {"CPU": 2})
