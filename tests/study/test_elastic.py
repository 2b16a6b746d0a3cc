"""Nodes that come, fail their check and go, and runs that share cards, on a simulated cluster."""

import itertools
import json
import math
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import torch

from arcl_tune.core import hardware
from arcl_tune.errors import InputError, StudyError
from arcl_tune.study.ray.autoscaler import read_worker_types
from arcl_tune.study.ray.dispatcher import FREE_NODE_LOSSES, START_SECONDS, Dispatcher
from arcl_tune.study.ray.events import Placement
from arcl_tune.study.ray.node_checks import Findings, examine
from arcl_tune.study.ray.placement import next_slot, slots_on
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.search.work_queue import KEPT_DYING
from benchmarks.simulation import finished_run
from tests.study.helpers import SMALL, Bench, wait_for
from tests.study.simulated_cluster import GOOD, SimulatedCluster

CPU_NODE, GPU_NODE = {"CPU": 2}, {"CPU": 4, "GPU": 2}
BAD = Findings("fails a test convolution: no kernel image")


class Sweep:
    """A sweep of so many runs, whose runs the test starts and ends."""

    def __init__(self, root, simulated, runs, **resources):
        study = {"fixed": SMALL, "grid": {"train.lr": [0.1]}, "seeds": list(range(runs))}
        self.folder, self.simulated = Bench(root, study, []).folder, simulated
        self.pool = simulated.pool(**resources)
        queue = TrialQueue(self.folder, self.pool.slots)
        self.dispatcher = Dispatcher(self.folder, queue, self.pool, simulated.events.append)
        self.taken = {}

    def go_on(self, looks=10):
        for _ in range(looks):
            self.simulated.tick()
            self.dispatcher.look()
            for run in [run for run in self.taken if self.dispatcher.needs_new_slot(run)]:
                self.dispatcher.requeue(run)
                del self.taken[run]
            while (slot := self.dispatcher.free_slot()) and (
                new := self.dispatcher.start_next(slot)
            ):
                self.taken[new[0]] = new[1]

    def end(self, run, is_finished=True):
        del self.taken[run]
        record = finished_run(self.folder.read_trial(run[0]), run[1], 50) if is_finished else None
        self.dispatcher.end(run, record)

    @property
    def errors(self):
        return [run.error for run in self.folder.snapshot().trials[0].runs if run.error]


def test_a_head_with_cpus_waits_for_the_gpus_that_the_autoscaler_offers(monkeypatch):
    simulated = SimulatedCluster(monkeypatch, {"CPU": 8}, offers=GPU_NODE, most=3)
    pool = simulated.pool()
    assert (pool.request["GPU"], list(pool.usable)) == (1, ["worker1"])
    assert simulated.checked == {"worker1": 2} and "Asking the autoscaler" in simulated.said


@pytest.mark.parametrize("resources", [{}, {"gpus": 1}])
def test_an_autoscaler_that_is_full_of_cpu_nodes_is_waited_for(monkeypatch, resources):
    simulated = SimulatedCluster(monkeypatch, {"CPU": 8}, offers=GPU_NODE, most=1)
    simulated.add("other", CPU_NODE)
    simulated.later[900] = lambda: simulated.lose("other")
    pool = simulated.pool(**resources)
    assert (pool.request["GPU"], list(pool.usable)) == (1, ["worker1"])
    assert simulated.said.count("is at its max_workers") == 2


def test_the_worker_types_come_from_the_file_of_this_clusters_autoscaler():
    types = {
        "head": {"resources": {"GPU": 1}},
        "gpu": {"resources": GPU_NODE},
        "off": {"resources": {"GPU": 8}, "max_workers": 0},
    }
    config = {"head_node_type": "head", "available_node_types": types}
    Path("types.yaml").write_text(json.dumps(config))
    options = ["--gcs-address=head:1", "--autoscaling-config=types.yaml"]
    with subprocess.Popen(["sh", "-c", "read _", "-", *options], stdin=subprocess.PIPE):
        assert wait_for(lambda: read_worker_types("1")) == [GPU_NODE]
        assert read_worker_types("2") == []


def test_cpus_are_used_if_the_autoscaler_offers_nothing_else(monkeypatch):
    simulated = SimulatedCluster(monkeypatch, {}, offers=CPU_NODE, most=3)
    assert simulated.pool().request["GPU"] == 0 and "offers no GPU" in simulated.said


@pytest.mark.parametrize(
    ("offers", "resources"), [(CPU_NODE, {"gpus": 1}), (GPU_NODE, {"cpus": 8})]
)
def test_a_request_that_no_node_type_holds_is_refused(monkeypatch, offers, resources):
    simulated = SimulatedCluster(monkeypatch, {"CPU": 8}, offers=offers, most=3)
    with pytest.raises(InputError, match=r"1 GPU on one node.* can start no node that is large"):
        simulated.pool(**resources)


def test_a_request_that_no_node_started_by_hand_holds_is_refused(monkeypatch):
    simulated = SimulatedCluster(monkeypatch, {"CPU": 1})
    simulated.add("worker", CPU_NODE)
    with pytest.raises(InputError, match="3 CPU and 0 GPU on one node, but the nodes are 1 with 1"):
        simulated.pool(cpus=3)


def test_a_head_without_cpus_waits_for_workers_started_by_hand(monkeypatch):
    simulated = SimulatedCluster(monkeypatch, {})
    simulated.later[1300] = lambda: simulated.add("late", GPU_NODE)
    assert simulated.pool().request["GPU"] == 1
    assert simulated.said.splitlines() == [
        "Waiting for a worker to join the cluster.",
        "Still waiting for a worker after 10 min; see 'ray status'.",
        "Still waiting for a worker after 20 min; see 'ray status'.",
        "The node late has joined. There is room for 2 runs at once.",
    ]


def test_no_more_is_asked_for_than_the_runs_need(monkeypatch, tmp_path):
    simulated = SimulatedCluster(monkeypatch, {}, offers=GPU_NODE, most=100)
    (sweep := Sweep(tmp_path, simulated, runs=5)).go_on()
    assert (len(sweep.taken), simulated.started, simulated.asked) == (5, 3, 0)
    told = [event.runs_at_once for event in simulated.events if isinstance(event, Placement)]
    assert told == [2, 4, 5]


def test_a_bad_node_is_named_and_the_others_are_used(monkeypatch):
    simulated = SimulatedCluster(monkeypatch, {}, findings={"old": BAD, "new": GOOD}.get)
    simulated.add("old", GPU_NODE), simulated.add("new", GPU_NODE)
    assert list(simulated.pool().usable) == ["new"]
    assert simulated.said == f"Left out of the study: old {BAD.fault}."


@pytest.mark.parametrize(("most", "started"), [(1, 1), (100, 3)])
def test_an_autoscaler_is_not_made_to_start_bad_nodes_for_ever(monkeypatch, most, started):
    simulated = SimulatedCluster(monkeypatch, {"CPU": 8}, GPU_NODE, most, lambda name: BAD)
    with pytest.raises(
        InputError, match=r"no node is ready:\n  worker1 .*kernel image(.|\n)*--gpus 0"
    ):
        simulated.pool()
    assert simulated.started == started


def test_a_study_with_a_good_node_stops_asking_for_bad_ones(monkeypatch, tmp_path):
    simulated = SimulatedCluster(monkeypatch, {}, GPU_NODE, 100)
    sweep = Sweep(tmp_path, simulated, runs=4)
    simulated.findings = lambda name: BAD
    sweep.go_on(30)
    assert (len(sweep.taken), simulated.started, simulated.asked) == (2, 4, 0)
    assert "3 nodes in a row were left out" in simulated.said


def test_a_gpu_that_is_no_cuda_device_is_ignored_unless_it_was_asked_for(monkeypatch):
    simulated = SimulatedCluster(monkeypatch, {"CPU": 8, "GPU": 1})
    foreign = Findings(BAD.fault, has_foreign_gpu=True)
    simulated.findings = lambda name: foreign if simulated.checked[name] else GOOD
    assert simulated.pool(is_cluster=False).slots == 8 and "use the CPU" in simulated.said
    with pytest.raises(InputError, match=f"^this machine {BAD.fault}"):
        simulated.pool(is_cluster=False, gpus=1)


def test_a_late_node_without_the_studys_precision_is_left_out(monkeypatch):
    simulated = SimulatedCluster(monkeypatch, GPU_NODE)
    (pool := simulated.pool()).require_bfloat16()
    simulated.findings = lambda name: Findings(has_bfloat16=False)
    simulated.add("old", GPU_NODE)
    pool.gather()
    assert list(pool.usable) == ["head"] and "old lacks bfloat16" in simulated.said
    simulated.lose("head")
    (resumed := simulated.pool()).require_bfloat16()
    assert list(resumed.usable) == ["old"] and "which no node has" in simulated.said


def test_every_card_is_tried_and_a_full_one_is_not_a_bad_one(monkeypatch):
    assert examine(None, cards=0).device == hardware.describe(torch.device("cpu"))
    faults = {0: "CUDA error: out of memory.", 2: "no kernel image."}
    monkeypatch.setattr(hardware, "device_fault", lambda device: faults.get(device.index))
    monkeypatch.setattr(hardware, "describe", lambda device: f"card {device.index}")
    monkeypatch.setattr(hardware, "has_fast_bfloat16", lambda device: device.index == 0)
    assert examine(None, cards=2) == Findings(None, "card 0, card 1", has_bfloat16=False)
    assert examine(None, cards=3).fault == "fails a test convolution on card 2: no kernel image."


def test_a_run_outlives_many_preemptions_but_not_for_ever(monkeypatch, tmp_path):
    simulated = SimulatedCluster(monkeypatch, {}, offers={"CPU": 1}, most=1)
    sweep = Sweep(tmp_path, simulated, runs=1)
    for losses in itertools.count():
        sweep.go_on()
        if not sweep.taken:
            break
        (node,) = sweep.taken[0, 0].nodes
        sweep.dispatcher.begin((0, 0), node)
        simulated.lose(node)
        sweep.end((0, 0), is_finished=False)
        assert losses < 100
    assert losses == FREE_NODE_LOSSES + 4 and sweep.errors == [KEPT_DYING]


def test_a_crash_on_a_live_node_counts_against_the_run(monkeypatch, tmp_path):
    sweep = Sweep(tmp_path, SimulatedCluster(monkeypatch, {"CPU": 1}), runs=1)
    for _ in range(4):
        sweep.go_on(1)
        sweep.end((0, 0), is_finished=False)
    sweep.go_on(1)
    assert sweep.dispatcher.is_exhausted and sweep.errors == [KEPT_DYING]


@pytest.mark.parametrize("head", [{}, {"CPU": 8}])
def test_only_a_head_without_cpus_waits_for_lost_workers_started_by_hand(
    monkeypatch, tmp_path, head
):
    simulated = SimulatedCluster(monkeypatch, head)
    simulated.add("first", GPU_NODE)
    (sweep := Sweep(tmp_path, simulated, runs=2)).go_on()
    simulated.lose("first")
    if head:
        with pytest.raises(StudyError, match="every node that could hold a run has been lost"):
            sweep.go_on()
        return
    sweep.go_on()
    assert not sweep.taken and "Waiting for a worker with 1 CPU and 1 GPU" in simulated.said
    simulated.add("second", GPU_NODE)
    sweep.go_on()
    assert [slot.nodes for slot in sweep.taken.values()] == [("second",)] * 2


def test_runs_that_another_job_blocks_get_a_node_of_their_own(monkeypatch, tmp_path):
    simulated = SimulatedCluster(monkeypatch, {}, offers=GPU_NODE, most=5)
    simulated.add("busy", GPU_NODE)
    (sweep := Sweep(tmp_path, simulated, runs=2)).go_on()
    sweep.dispatcher.begin((0, 0))
    assert simulated.started == 0
    simulated.tick(START_SECONDS)
    sweep.go_on()
    assert simulated.started == 1 and simulated.said.count("other jobs may fill") == 1
    assert (sweep.taken[0, 0].nodes, sweep.taken[0, 1].nodes) == (("busy",), ("busy", "worker1"))


def cards_loads(nodes, taken):
    """The runs on each card, if Ray gives each share the fullest card that has room for it."""
    free = {(node, card): 1.0 for node in nodes for card in range(nodes[node]["GPU"])}
    loads = Counter(dict.fromkeys(free, 0))
    for slot in taken:
        fitting = [card for card in free if card[0] in slot.nodes and free[card] > slot.gpus - 1e-9]
        card = min(fitting, key=free.get)
        free[card] -= slot.gpus
        loads[card] += 1
    return loads


@pytest.mark.parametrize("share", [0.1, 0.25, 0.3, 0.5, 0.7])
@pytest.mark.parametrize("sizes", [[(4, 4)], [(6, 4)], [(64, 8)], [(16, 1), (3, 2), (32, 4)]])
def test_shared_gpus_leave_no_card_idle_and_none_overfull(share, sizes):
    nodes = {f"n{i}": {"CPU": cpus, "GPU": cards} for i, (cpus, cards) in enumerate(sizes)}
    request = {"CPU": 1, "GPU": share}
    capacities = [slots_on(node, request) for node in nodes.values()]
    for runs in range(1, sum(capacities) + 2):
        taken = []
        while len(taken) < runs and (slot := next_slot(nodes, request, taken, runs)):
            taken.append(slot)
        assert len(taken) == min(runs, sum(capacities)) and all(
            slot.gpus >= share for slot in taken
        )
        lightest = next(
            load
            for load in itertools.count(1)
            if sum(min(n, load * cards) for n, (_, cards) in zip(capacities, sizes, strict=True))
            >= len(taken)
        )
        for order in (taken, taken[::-1]):
            loads = cards_loads(nodes, order)
            assert max(loads.values()) == lightest <= math.floor(1 / share + 1e-6)
            assert len(+loads) == min(len(taken), len(loads))


def test_a_freed_card_is_filled_again():
    nodes, request, taken = {"n": {"CPU": 6, "GPU": 4}}, {"CPU": 1, "GPU": 0.25}, []
    while slot := next_slot(nodes, request, taken, 100):
        taken.append(slot)
    assert [slot.gpus for slot in taken] == [1, 1, 0.5, 0.5, 0.5, 0.5]
    for i, slot in enumerate(taken):
        assert next_slot(nodes, request, taken[:i] + taken[i + 1 :], 100) == slot
