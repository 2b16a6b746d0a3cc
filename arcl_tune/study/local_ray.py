"""Drive a study on a private Ray, in a child process.

Ray reads its network settings at import and needs another HOME (see `private_environment`). In a
child, neither touches the caller's process, and Ray's log noise goes to a file.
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

from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.errors import InputError, StudyError
from arcl_tune.study.folder import StudyFolder

# Every Ray head probes the cloud providers' metadata addresses unless this file is in HOME.
NO_PROBE_FILE = "ray_bootstrap_config.yaml"
CAUSE_FILE = "cause.txt"
REFUSED = 2
_LONGEST_TEMP_ROOT = 29  # bytes; Ray's socket paths start here and may hold 107
_STOP_SECONDS = 15
_CALLERS_HOME, _CALLERS_DIRECTORY = "ARCL_TUNE_CALLERS_HOME", "ARCL_TUNE_CALLERS_DIRECTORY"


def run_on_local_ray(folder: StudyFolder, benchmark: Benchmark, versions: dict[str, str]) -> None:
    temp_root = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    fits = len(os.fsencode(temp_root)) <= _LONGEST_TEMP_ROOT
    scratch = Path(tempfile.mkdtemp(prefix="arcl-", dir=temp_root if fits else "/tmp")).absolute()
    with folder.ray_log.open("ab") as log:
        child = subprocess.Popen(
            [sys.executable, "-m", "arcl_tune.study.ray_process"],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=scratch,
            env=private_environment(scratch),
            start_new_session=True,
        )
    assert child.stdin
    try:
        with contextlib.suppress(BrokenPipeError):  # the child died; its status is reported below
            pickle.dump((folder.path, benchmark, versions), child.stdin)
            child.stdin.flush()
        status = child.wait()
        cause_file = scratch / CAUSE_FILE
        cause = cause_file.read_text() if cause_file.exists() else f"status {status}"
        if status == REFUSED:
            raise InputError(cause)
        if status != 0:
            raise StudyError(
                f"Ray stopped unexpectedly ({cause:.300}); see {folder.ray_log}. "
                "Run the same command again to carry on."
            )
    finally:
        _stop(child)
        shutil.rmtree(scratch, ignore_errors=True)


def private_environment(home: Path) -> dict[str, str]:
    """Loopback only, token authentication, no usage report and no cloud-metadata probe."""
    (home / NO_PROBE_FILE).write_text("{}\n")
    # Ours first, because a user may well have a module named `trainables`.
    import_paths = [str(Path(__file__).parents[2]), *sys.path]
    inherited = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    return inherited | {
        "HOME": str(home),
        _CALLERS_HOME: str(Path.home()),
        _CALLERS_DIRECTORY: str(Path.cwd()),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in import_paths),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, binds to loopback on Linux
        "RAY_AUTH_MODE": "token",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }


def return_to_callers_folders() -> None:
    """On a worker, so that a plug-in finds the files and caches that it finds under `train`."""
    if _CALLERS_HOME in os.environ:
        os.environ["HOME"] = os.environ[_CALLERS_HOME]
        os.chdir(os.environ[_CALLERS_DIRECTORY])


def _stop(child: subprocess.Popen[bytes]) -> None:
    assert child.stdin
    with contextlib.suppress(BrokenPipeError):
        child.stdin.close()  # the child's signal to end Ray
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_STOP_SECONDS)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
