"""Drive a study from a child process, on a private Ray or on the user's cluster.

Ray reads its network settings at import and a private one needs another HOME. In a child,
neither touches the caller's process, and Ray's log noise goes to a file.
"""

import contextlib
import os
import pickle
import shutil
import signal
import site
import subprocess
import sys
import tempfile
from pathlib import Path

from arcl_tune.errors import InputError, StudyError
from arcl_tune.study.ray import cores
from arcl_tune.study.ray.events import Listener, received
from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.store.folder import StudyFolder

# Every Ray head probes the cloud providers' metadata addresses unless this file is in HOME.
NO_PROBE_FILE = "ray_bootstrap_config.yaml"
CAUSE_FILE = "cause.txt"
REFUSED = 2
# Ray's socket paths start here, and hold 107 ASCII characters, or 103 on a Mac.
_LONGEST_TEMP_ROOT = 23 if sys.platform == "darwin" else 27
_STOP_SECONDS = 15
_FULL_DISK_BYTES = 2**20  # with less free space, Ray may die without leaving a message


def run_on_ray(launch: Launch, listener: Listener = lambda event: None) -> None:
    """Run a launch in a child process, wait for it, and raise the cause if it fails.

    The listener is called in this thread with each of the driver's events.
    """
    folder = StudyFolder(launch.study_path)
    temp_root = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    fits = temp_root.isascii() and len(temp_root) <= _LONGEST_TEMP_ROOT
    scratch = Path(tempfile.mkdtemp(prefix="arcl-", dir=temp_root if fits else "/tmp")).absolute()
    reading, writing = os.pipe()
    with folder.ray_log.open("ab") as log, os.fdopen(writing, "w"), cores.unbound():
        child = subprocess.Popen(
            [sys.executable, "-m", "arcl_tune.study.ray.child", str(scratch), str(writing)],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=scratch,
            env=_environment(launch, scratch),
            pass_fds=[writing],
            start_new_session=True,
        )
    assert child.stdin
    try:
        with os.fdopen(reading) as pipe:
            with contextlib.suppress(BrokenPipeError):  # the child died, which is reported below
                pickle.dump(launch, child.stdin, protocol=5)
                child.stdin.flush()
            for event in received(pipe):
                listener(event)
        if status := child.wait():
            raise _failure(launch, status, scratch / CAUSE_FILE)
    finally:
        _stop(child)
        for path in (scratch, folder.shared_scratch):
            shutil.rmtree(path, ignore_errors=True)


def _failure(launch: Launch, status: int, cause_file: Path) -> Exception:
    """The error to raise for a child that has ended with this exit status."""
    folder, remedy = StudyFolder(launch.study_path), "run the same command again to carry on."
    # Ray ends the process without an exception once the head has been silent for a minute.
    guess = "; the cluster's head may be lost" if launch.address and status == 1 else ""
    cause = cause_file.read_text() if cause_file.exists() else f"status {status}{guess}"
    if status == REFUSED:
        return InputError(cause)
    if shutil.disk_usage(folder.path).free < _FULL_DISK_BYTES:
        return StudyError(f"the disk that holds {folder.path} is full. Make room, and {remedy}")
    return StudyError(
        f"Ray stopped unexpectedly ({cause:.300}); see {folder.ray_log}. {remedy.capitalize()}"
    )


def _environment(launch: Launch, scratch: Path) -> dict[str, str]:
    # Ours first, because a user may well have a module named `trainables`.
    import_paths = [str(Path(__file__).parents[3]), *sys.path]
    dropped = ("RAY_ADDRESS", *cores.BINDING_VARIABLES)
    environment = {name: value for name, value in os.environ.items() if name not in dropped} | {
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in import_paths),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_SCHEDULER_EVENTS": "0",  # a full autoscaler would write to the log every few seconds
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # nothing reads Tune's snapshots
    }
    return environment if launch.address else environment | private_head(scratch)


def private_head(home: Path) -> dict[str, str]:
    """The variables for a Ray on loopback only, with a token and no cloud-metadata probe."""
    (home / NO_PROBE_FILE).write_text("{}\n")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, binds to loopback on Linux
        "RAY_AUTH_MODE": "token",
        "RAY_ENABLE_MAC_LARGE_OBJECT_STORE": "1",  # or a Mac refuses data of more than 1 GB
        # Or Ray starts a Python process for each core, however few runs there are.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }


def _stop(child: subprocess.Popen[bytes]) -> None:
    assert child.stdin
    with contextlib.suppress(BrokenPipeError):
        child.stdin.close()  # the child's signal to end Ray
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_STOP_SECONDS)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
