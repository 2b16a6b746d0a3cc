"""The child process that starts or joins Ray and runs Tune. It ends when its parent is gone."""

import contextlib
import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import NoReturn

import psutil

from arcl_tune.errors import InputError, StudyError
from arcl_tune.study.ray.events import sending_to
from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.ray.parent import CAUSE_FILE, NO_PROBE_FILE, REFUSED
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.locks import locked

_SPARE_OBJECT_STORE_BYTES = 256 * 2**20
_JOIN_SECONDS = 20


def main() -> None:
    scratch = Path.cwd()
    # This process deletes its directory, so the directory must have been made for it.
    if len(sys.argv) != 3 or Path(sys.argv[1]).resolve() != scratch:
        sys.exit("This module is started by arcl-tune's commands.")
    pipe = os.fdopen(int(sys.argv[2]), "w")
    os.set_inheritable(pipe.fileno(), False)  # the parent reads until this process ends
    try:
        launch: Launch = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):  # the parent died while it was writing
        _abandon(scratch)
    folder = StudyFolder(launch.study_path)
    threading.Thread(target=_watch_parent, args=(scratch,), daemon=True).start()
    with locked(folder.ray_lock):
        try:
            from arcl_tune.study.ray.driver import drive

            if launch.address:
                _join(launch.address, scratch)
            else:
                _start_private_ray(launch)
            os.environ["OMP_NUM_THREADS"] = "1"  # for the sampler; the cores belong to the runs
            tune_folder = folder.shared_scratch if launch.address else scratch / "tune"
            tune_folder.mkdir(exist_ok=True)
            drive(launch, tune_folder, sending_to(pipe))
        except InputError as refusal:
            _exit(scratch, REFUSED, str(refusal))
        except BaseException as error:
            with contextlib.suppress(OSError):  # the log may lie on a full disk
                traceback.print_exc()
            is_plain = isinstance(error, StudyError | OSError)
            _exit(scratch, 1, str(error) if is_plain else repr(error))
        _exit(scratch, 0)


def _exit(scratch: Path, status: int, cause: str = "") -> NoReturn:
    """Leave the cause of a failure for the parent, stop Ray, and exit."""
    try:
        if cause:
            (scratch / CAUSE_FILE).write_text(cause)
    finally:
        _kill_descendants()
        os._exit(status)


def _start_private_ray(launch: Launch) -> None:
    import joblib
    import ray

    assert (Path.home() / NO_PROBE_FILE).exists()
    parts = [part for data in launch.benchmarks.values() for part in (data.train, data.scored)]
    ray.init(
        address="local",
        num_cpus=joblib.cpu_count(),  # Ray's own count ignores a scheduler's CPU pinning
        include_dashboard=False,
        object_store_memory=2 * sum(p.images.nbytes for p in parts) + _SPARE_OBJECT_STORE_BYTES,
        _temp_dir=str(Path.home() / "r"),  # not HOME itself, as Ray lets every user write here
    )


def _join(address: str, scratch: Path) -> None:
    import ray

    refusal = f"--address: cannot join the cluster at {address}"
    # Ray would go on for many minutes at a head that has ended, or at another service's port.
    silence = f"{refusal}: no Ray head answered in {_JOIN_SECONDS} s"
    (timer := threading.Timer(_JOIN_SECONDS, _exit, (scratch, REFUSED, silence))).start()
    try:
        ray.init(address=address)
    except Exception as error:
        traceback.print_exc()
        raise InputError(f"{refusal}: {error}") from None
    finally:
        timer.cancel()


def _watch_parent(scratch: Path) -> None:
    """Wait for the parent's pipe to close, which it does however the parent stops."""
    os.read(sys.stdin.fileno(), 1)
    _abandon(scratch)


def _abandon(scratch: Path) -> None:
    """Stop Ray, delete the scratch folder, and kill this process group."""
    _kill_descendants()
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


def _kill_descendants() -> None:
    """Kill Ray and its workers. Records are written atomically, so no gentler stop is needed."""
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


if __name__ == "__main__":
    main()
