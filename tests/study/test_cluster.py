"""Studies on real `ray start` nodes and under Ray's autoscaler, and what is refused before."""

import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import arcl_tune
from arcl_tune.errors import InputError
from arcl_tune.study.ray.address import cluster_address
from tests.study.helpers import (
    COMMAND,
    FIVE_TASKS,
    STUDY,
    Bench,
    digits_file,
    mlflow_runs,
    root_with_store,
    wait_for,
    with_fixed,
    write_study_file,
)
from tests.study.nodes import (
    ADDRESS,
    AUTOSCALER_ADDRESS,
    NO_ROUTE_LOOKUP,
    Node,
    can_make_nodes,
    guarded_environment,
)

LEARNER = """
import os
import time
from pathlib import Path

from arcl_tune.core.learners.er import ExperienceReplay


class Witness(ExperienceReplay):
    def begin_task(self):
        super().begin_task()
        raylet, task = os.getppid(), self.run.task.past // 2
        with open("begun", "a") as file:
            print(raylet, task, file=file)
        # A worker outlives its raylet by some seconds, but not a node that is really lost.
        while task == 2 and (Path("hold").exists() or os.getppid() != raylet):
            time.sleep(0.1)
"""
SWEEP = {
    "name": "small",
    "fixed": STUDY["fixed"],
    "grid": {"aflc.alpha": [1, 3.5]},
    "seeds": [0, 1],
}
QUICK_TO_MISS_A_NODE = {"RAY_health_check_period_ms": "500", "RAY_health_check_timeout_ms": "20000"}
PENDING_REQUESTS = f"""
import ray, time

ray.init({AUTOSCALER_ADDRESS!r}, logging_level="error")
while any(group["state"] != "REMOVED" for group in ray.util.placement_group_table().values()):
    time.sleep(0.1)
"""


def new_head(stack, tmp_path_factory):
    if not can_make_nodes():
        pytest.skip("needs util-linux, iproute2 and leave to make namespaces")
    stack.callback(
        (head := Node("head", guarded_environment(tmp_path_factory.mktemp("home")))).kill
    )
    return head


def start(node, kind, study, root, address):
    file = write_study_file(Path("small.yaml"), with_fixed(digits_file("digits.npz"), study))
    command = [*COMMAND, kind, file, "--address", address, "--no-report"]
    command += ["--root", root_with_store(root)]
    variables = NO_ROUTE_LOOKUP if address == AUTOSCALER_ADDRESS else {}
    return node.popen(command, variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def outcome(command):
    _, messages = command.communicate(timeout=600)
    return command.returncode, messages


def tasks_begun():
    """Each task that a run has begun, with the process id of its node's raylet."""
    lines = Path("begun").read_text().splitlines() if Path("begun").exists() else []
    return [(raylet, int(task)) for raylet, task in map(str.split, lines)]


def test_a_search_leaves_out_a_node_with_other_code_and_one_without_the_study(tmp_path_factory):
    (root := Path("not shared").absolute()).mkdir()
    Path("own").mkdir()
    Path("own/helper.py").write_text("WIDTH = 1")
    Path("witness.py").write_text(f"import own.helper\n{LEARNER}")
    study = with_fixed({"learner.name": "witness:Witness"})
    study |= {"sampler": {"name": "tpe", "startup_trials": 2}, "trials": 3, "seeds": [0]}
    with ExitStack() as stack:
        head = new_head(stack, tmp_path_factory)
        stack.callback((worker := Node("worker", head.environment, head)).kill)
        stack.callback((spare := Node("spare", head.environment, head)).kill)
        for node in (head, worker, spare):
            node.start_ray()
        worker.shell("mount -t tmpfs none own && echo WIDTH = 2 > own/helper.py")
        spare.shell('mount -t tmpfs none "$1"', root)
        status, messages = outcome(start(head, "search", study, root, ADDRESS))
    assert status == 0, messages
    fault = "has different code for the plug-in witness:Witness, in own/helper.py"
    assert f"Left out of the study: worker ({worker.ip}) {fault}" in messages
    assert messages.count(f"Left out of the study: spare ({spare.ip}) does not see {root}") == 1
    assert len(tasks_begun()) == 6 and len({raylet for raylet, _ in tasks_begun()}) == 1


def test_a_sweep_gains_two_workers_loses_one_and_gives_the_rows_of_a_local_run(tmp_path_factory):
    Path("witness.py").write_text(LEARNER)
    Path("hold").touch()
    study = with_fixed(FIVE_TASKS | {"learner.name": "witness:Witness"}, SWEEP)
    root = Path("étude ?%20").absolute()
    with ExitStack() as stack:
        head = new_head(stack, tmp_path_factory)
        head.start_autoscaler({"CPU": 1}, most=2, **QUICK_TO_MISS_A_NODE)
        command = start(head, "sweep", study, root, AUTOSCALER_ADDRESS)

        def holding():
            return [raylet for raylet, task in tasks_begun() if task == 2]

        wait_for(lambda: len(holding()) == 2 or command.poll() is not None, seconds=600)
        assert command.poll() is None, outcome(command)
        lost, kept = holding()
        head.shell('kill -9 "$1"', lost)
        log = root / "small" / "ray.log"
        wait_for(lambda: " was lost. " in log.read_text() or command.poll() is not None)
        Path("hold").unlink()
        status, messages = outcome(command)
        assert status == 0, messages
        # It had asked for room for four runs, which the autoscaler could not give.
        assert head.popen([COMMAND[0], "-c", PENDING_REQUESTS], NO_ROUTE_LOOKUP).wait(180) == 0

    assert lost != kept and [task for raylet, task in tasks_begun() if raylet == lost] == [0, 1, 2]
    assert [[task for _, task in tasks_begun()].count(n) for n in range(5)] == [4, 4, 5, 4, 4]
    for words in ("offers no GPU", "Waiting for the autoscaler", "2 runs at once", "was lost"):
        assert words in messages and words in log.read_text(), messages
    _, _, mirrored = mlflow_runs(root, "small")
    assert [run.info.status for run in mirrored] == ["FINISHED"] * 4

    rows = arcl_tune.status(root / "small").rows
    points = [(row["params"], row["seed"]) for row in rows]
    assert points == [({"aflc.alpha": alpha}, seed) for alpha in (1, 3.5) for seed in (0, 1)]
    one_node = with_fixed(FIVE_TASKS | digits_file("digits.npz"))
    alone = Bench(Path("alone"), one_node, points=[{"aflc.alpha": 1.0}, {"aflc.alpha": 3.5}])
    for row in rows:
        run = alone.run(row["trial"], row["seed"])
        assert (row["metrics"], row["matrices"]) == (run.metrics, run.matrices)
    assert len({str(row["matrices"]) for row in rows}) == 4


@pytest.fixture
def bound(monkeypatch):
    """A loopback port of our own, closed until `listen` is called."""
    for name in ("RAY_ADDRESS", "RAY_JOB_CONFIG_JSON_ENV_VAR"):
        monkeypatch.delenv(name, raising=False)
    with socket.socket() as handle:
        handle.bind(("127.0.0.1", 0))
        yield handle, f"127.0.0.1:{handle.getsockname()[1]}"


def test_a_closed_port_is_refused_before_anything_is_written(bound):
    with pytest.raises(InputError, match=f"no Ray cluster answers at {bound[1]}"):
        arcl_tune.sweep(SWEEP, address=bound[1])
    assert not Path("studies").exists()


@pytest.mark.parametrize(
    "address", ["", "local", ":6379", "localhost:port", "localhost:99999", "ray://localhost:1", "["]
)
def test_a_malformed_address_is_refused(bound, address):
    with pytest.raises(InputError, match="takes auto, or the HOST:PORT"):
        cluster_address(address, Path("studies/small"))


def test_rays_variable_counts_only_for_auto_or_inside_a_job(bound, monkeypatch):
    (handle, address), study = bound, Path("/data/studies/small")
    handle.listen()
    monkeypatch.setenv("RAY_ADDRESS", f"http://{address}")
    assert cluster_address("auto", study) == "auto"
    monkeypatch.setenv("RAY_ADDRESS", address)
    assert cluster_address(None, study) is None
    assert cluster_address("auto", study) == address
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert cluster_address(None, study) == address


def test_a_root_inside_a_jobs_working_directory_is_refused(bound, monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    root = Path("session/runtime_resources/working_dir_files/_ray_pkg_1/studies")
    with pytest.raises(InputError, match="which Ray deletes; set --root"):
        arcl_tune.sweep(SWEEP, root=root)
    assert not root.exists()
