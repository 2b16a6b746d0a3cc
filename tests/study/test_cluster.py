"""Studies on two real `ray start` nodes, and what is refused before Ray is asked."""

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
from tests.study.nodes import ADDRESS, Node, can_make_nodes, guarded_environment

LEARNER = """
import socket
import time
from pathlib import Path

from arcl_tune.core.learners.er import ExperienceReplay


class Witness(ExperienceReplay):
    def begin_task(self):
        super().begin_task()
        node, task = socket.gethostname(), self.run.task.past // 2
        with open("begun", "a") as file:
            print(node, task, file=file)
        # The head leaves the worker a run, which is still under way whenever the worker is killed.
        while (node, task) == ("worker", 2) or "worker" not in Path("begun").read_text():
            time.sleep(0.1)
"""
SWEEP = {
    "name": "small",
    "fixed": STUDY["fixed"],
    "grid": {"aflc.alpha": [1, 3.5]},
    "seeds": [0, 1],
}
QUICK_TO_MISS_A_NODE = {"RAY_health_check_period_ms": "500", "RAY_health_check_timeout_ms": "20000"}


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    if not can_make_nodes():
        pytest.skip("needs util-linux, iproute2 and leave to make namespaces")
    environment = guarded_environment(tmp_path_factory.mktemp("home"))
    with ExitStack() as stack:
        stack.callback((head := Node("head", environment)).kill)
        stack.callback((worker := Node("worker", environment, head)).kill)
        head.start_ray(**QUICK_TO_MISS_A_NODE)
        worker.start_ray()
        yield head, worker


def start_sweep(node, study, root=Path("studies")):
    file = write_study_file(Path("small.yaml"), with_fixed(digits_file("digits.npz"), study))
    command = [*COMMAND, "sweep", file, "--address", ADDRESS, "--no-report"]
    command += ["--root", root_with_store(root)]
    return node.popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def outcome(command):
    _, messages = command.communicate(timeout=300)
    return command.returncode, messages


def tasks_begun(node):
    lines = Path("begun").read_text().splitlines() if Path("begun").exists() else []
    return [int(task) for name, task in map(str.split, lines) if name == node]


def test_a_request_that_no_node_can_hold_is_refused(nodes):
    status, messages = outcome(start_sweep(nodes[0], SWEEP | {"resources": {"cpus": 2}}))
    assert status == 2, messages
    assert "asks for 2 CPU and 0 GPU on one node, but the nodes are 2 with 1 CPU" in messages


def test_a_node_that_does_not_see_the_study_is_named(nodes):
    head, worker = nodes
    (root := Path("not shared").absolute()).mkdir()
    worker.shell('mount -t tmpfs none "$1"', root)
    status, messages = outcome(start_sweep(head, SWEEP, root))
    assert status == 2, messages
    assert "1 of 2 nodes" in messages and f"worker ({worker.ip}) does not see {root}" in messages
    assert not (root / "small" / "runs").exists()


def test_a_node_with_another_helper_module_is_named(nodes):
    head, worker = nodes
    Path("own").mkdir()
    Path("own/helper.py").write_text("WIDTH = 1")
    Path("witness.py").write_text(f"import own.helper\n{LEARNER}")
    worker.shell("mount -t tmpfs none own && echo WIDTH = 2 > own/helper.py")
    study = with_fixed({"learner.name": "witness:Witness"}, SWEEP)
    status, messages = outcome(start_sweep(head, study))
    assert status == 2 and "1 of 2 nodes" in messages, messages
    assert "has different code for the plug-in witness:Witness, in own/helper.py" in messages


# After the other tests of this cluster, since it leaves one node.
def test_a_sweep_that_loses_a_node_gives_the_rows_of_one_node(nodes):
    head, worker = nodes
    Path("witness.py").write_text(LEARNER)
    study = with_fixed(FIVE_TASKS | {"learner.name": "witness:Witness"}, SWEEP)
    root = Path("étude ?%20").absolute()
    command = start_sweep(head, study, root)
    wait_for(lambda: 2 in tasks_begun("worker") or command.poll() is not None)
    worker.kill()
    status, messages = outcome(command)
    assert status == 0, messages

    assert tasks_begun("worker") == [0, 1, 2]
    assert [tasks_begun("head").count(task) for task in range(5)] == [3, 3, 4, 4, 4]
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
