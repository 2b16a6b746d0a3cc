"""Which run comes next, where it fits, and what happens when its worker is lost."""

import pytest
import torch

from arcl_tune.config.spec import Resources
from arcl_tune.errors import InputError
from arcl_tune.study.ray.placement import place
from arcl_tune.study.runs.train import TrainRunner
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.store.lease import Superseded
from benchmarks.simulation import finished_run
from tests.study.helpers import FIVE_TASKS, SMALL, STUDY, Bench, with_fixed


def test_unfinished_runs_come_before_new_trials(tmp_path):
    bench = Bench(tmp_path)
    bench.run(seed=0)
    queue = TrialQueue(bench.folder, slots=2)
    assert [queue.start_next() for _ in range(3)] == [(0, 1), (1, 0), (1, 1)]


def test_an_informed_proposal_waits_for_the_results_it_reads(tmp_path):
    bench = Bench(tmp_path, STUDY | {"seeds": [0], "sampler": "tpe"}, points=[])
    queue = TrialQueue(bench.folder, slots=64)
    assert [queue.start_next() for _ in range(5)] == [(0, 0), (1, 0), (2, 0), (3, 0), None]
    for number in (3, 2, 1, 0):
        assert queue.start_next() is None and not queue.is_exhausted
        bench.run(trial=number)
        queue.end(number, 0)
    assert queue.start_next() == (4, 0)


@pytest.mark.parametrize(
    "search", [{"sampler": "tpe"}, {"sampler": "random"}, {"stopping": "seeds"}]
)
def test_a_queue_asks_for_the_slots_that_it_can_fill(tmp_path, search):
    folder = Bench(tmp_path, STUDY | search | {"trials": 9}, points=[]).folder
    queue, running = TrialQueue(folder, slots=1000), []
    while not queue.is_exhausted:
        asked = queue.runs_left
        running += iter(queue.start_next, None)
        assert asked == len(running) == queue.runs_left
        number, seed = running.pop(0)
        queue.end(number, seed, finished_run(folder.read_trial(number), seed, number))


def test_random_trials_fill_the_machine(tmp_path):
    queue = TrialQueue(Bench(tmp_path, STUDY | {"sampler": "random"}).folder, slots=64)
    assert all(queue.start_next() for _ in range(10)) and not queue.start_next()


def test_a_run_whose_worker_was_lost_is_handed_out_again(tmp_path):
    bench = Bench(tmp_path, STUDY | {"trials": 1, "seeds": [0]})
    queue = TrialQueue(bench.folder, slots=2)
    for _ in range(4):
        assert queue.start_next() == (0, 0) and not queue.is_exhausted
        queue.end(0, 0)
    assert queue.is_exhausted and "kept dying" in bench.folder.snapshot().runs[0][1].error


def test_failures_stop_a_launch_before_they_spend_the_budget(tmp_path):
    bench = Bench(tmp_path, STUDY | {"trials": 100})

    def trials_after_a_failing_launch():
        queue = TrialQueue(bench.folder, slots=1)
        while not queue.is_exhausted:
            queue.end(*queue.start_next())
        return [trial.status for trial in bench.folder.snapshot().trials]

    assert trials_after_a_failing_launch() == trials_after_a_failing_launch() == ["failed"] * 3
    bench.run()
    assert trials_after_a_failing_launch() == ["failed"] * 6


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
    request, fitting = place(Resources(**resources), [available])
    assert (request["GPU"], fitting) == (gpus, slots)


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="has 2 CPU and 0 GPU"):
        place(Resources(gpus=0.5), [{"CPU": 2}])


def test_a_run_must_fit_on_one_node():
    nodes = [{"CPU": 3}, {"CPU": 3}, {"CPU": 2, "GPU": 1}]
    assert place(Resources(cpus=2, gpus=0), nodes)[1] == 3
    assert place(Resources(gpus=0.25), nodes)[1] == 2
    with pytest.raises(
        InputError, match=r"3 CPU and 1 GPU on one node.* 2 with 3 CPU and 0 GPU; 1 "
    ):
        place(Resources(cpus=3), nodes)


def test_a_run_that_gets_further_outlives_any_number_of_workers(tmp_path):
    bench = Bench(tmp_path, with_fixed(FIVE_TASKS) | {"trials": 1, "seeds": [0]})
    queue = TrialQueue(bench.folder, slots=1)
    for tasks in (1, 2, 3, 4, 5, None):
        assert queue.start_next() == (0, 0)
        bench.run(stop_after_tasks=tasks)
        queue.end(0, 0)
    assert queue.is_exhausted and bench.folder.snapshot().settled_runs == 1


def test_the_workers_own_report_beats_a_stale_view_of_the_folder(tmp_path):
    bench = Bench(tmp_path, STUDY | {"trials": 1, "seeds": [0]})
    queue = TrialQueue(bench.folder, slots=1)
    queue.start_next()
    bench.run(stop_after_tasks=1)
    stale, finished = bench.file("run.json").read_bytes(), bench.run()
    bench.file("run.json").write_bytes(stale)
    queue.end(0, 0, finished)
    assert queue.is_exhausted and bench.folder.snapshot().runs[0][1] == finished


def test_a_worker_that_was_given_up_for_lost_cannot_undo_its_successors_work(tmp_path):
    bench = Bench(tmp_path)
    lost = TrainRunner(bench.folder, bench.folder.read_trial(0), 0)
    with pytest.raises(Superseded):
        lost.execute(bench.benchmarks, torch.device("cpu"), {}, on_task_end=lambda run: bench.run())
    assert bench.folder.snapshot().runs[0][1].status == "finished"
    assert not bench.file("checkpoint.pt").exists()


def test_a_failing_variant_does_not_keep_a_sweep_from_its_other_cells(tmp_path):
    variants = {"fails": {"learner.name": "der"}, "works": {}, "fails_too": {"learner.name": "gss"}}
    study = {"fixed": SMALL, "variants": variants, "grid": {"buffer.size": [1, 2, 3, 4]}}
    bench = Bench(tmp_path, study | {"seeds": [0]}, points=[])

    def launch():
        queue = TrialQueue(bench.folder, slots=1)
        while not queue.is_exhausted:
            number, seed = queue.start_next()
            run = bench.folder.snapshot().runs[number][1].model_copy()
            run.end("finished" if 4 <= number < 8 else "failed", "an error")
            queue.end(number, seed, run)
        return bench.folder.snapshot().counts

    assert launch() == {"failed": 3, "unfinished": 9}
    assert launch() == {"failed": 8, "finished": 4}
