"""MLflow's web interface on a root's store."""

import logging
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from arcl_tune.errors import InputError, StudyError
from arcl_tune.study.store.folder import StudyFolder, studies_in
from arcl_tune.study.store.locks import is_running
from arcl_tune.text import counted
from arcl_tune.tracking.client_settings import client_settings
from arcl_tune.tracking.experiment import Experiment
from arcl_tune.tracking.mirror import Mirror
from arcl_tune.tracking.store import Store, cause_of, without_credentials

HOST = "127.0.0.1"
DEFAULT_PORTS = range(5000, 5100)
# Few trials are copied while the server starts, so that they are there when the page opens.
# Copying many would only slow its start.
FEW_TRIALS, HEAD_START_SECONDS = 100, 3
PROGRESS_SECONDS = 5
# `mlflow`, whose slow imports run beside ours. It opens the store only once it has read a line.
_MLFLOW_WHEN_TOLD = """import gc
gc.disable()
import mlflow.cli, mlflow.server.handlers
gc.freeze()
gc.enable()
input()
mlflow.cli.cli()"""

logger = logging.getLogger(__name__)


def open_interface(
    study: Path | None, root: Path, port: int | None, announce: Callable[[str], None]
) -> None:
    """Serve until interrupted, unless the user's tracking server has an interface already.

    Missing runs are copied meanwhile. The page is that of the study which was launched last.
    """
    folders = _folders(study, root)
    store = Store.at(folders[0].path.parent if study else root)
    copying = threading.Thread(target=_catch_up, args=(store, folders), daemon=True)
    with client_settings():
        port = None if store.is_server else _free_port(port)
        _say("Starting MLflow.")
        if not port:
            experiment = _experiment(store, folders[0])
            address, page = without_credentials(store.uri).rstrip("/"), f"/{experiment.page}"
            if not store.scheme.startswith("http"):
                page = f". In that service's own interface, open the experiment {experiment.name}"
            announce(f"MLflow is at {address}{page}")
            _catch_up(store, folders)
            return
        are_few = sum(folder.read_study().trial_count for folder in folders) <= FEW_TRIALS
        with _serving(store, port) as server:
            experiment = _experiment(store, folders[0])  # it creates or repairs the store
            _start(server)
            if are_few:
                copying.start()
            while server.poll() is None and not _accepts_connections(port):
                time.sleep(0.3)
            if server.poll() is None:
                if are_few:
                    copying.join(HEAD_START_SECONDS)
                else:
                    copying.start()
                address = f"http://{HOST}:{port}/{experiment.page}"
                announce(f"MLflow is at {address}  (press Ctrl-C to stop it)")
            server.wait()


def _experiment(store: Store, folder: StudyFolder) -> Experiment:
    try:
        return Mirror(folder.path, store).experiment()
    except Exception as error:
        raise StudyError(f"cannot open MLflow's store: {cause_of(error)}") from None


def _folders(study: Path | None, root: Path) -> list[StudyFolder]:
    """The readable studies, the latest first."""
    if study:
        StudyFolder(study).read_study()
        return [StudyFolder(study)]
    folders = []
    for file in sorted(studies_in(root.expanduser()), key=lambda file: -file.stat().st_mtime):
        try:
            (folder := StudyFolder(file.parent)).read_study()
            folders.append(folder)
        except (InputError, OSError) as error:
            logger.warning("MLflow lacks runs of %s: %s", file.parent, error)
    if not folders:
        raise InputError(f"no study under {root.absolute()}; run a search first, or give --root")
    return folders


def _catch_up(store: Store, folders: list[StudyFolder]) -> None:
    """Mirror each study that no other command is mirroring."""
    progress = _Progress()
    for folder in folders:
        try:
            if not is_running(folder):
                show = partial(progress.show, folder.path.name)
                Mirror(folder.path, store, show).sync(is_live=False)
        except Exception as error:
            logger.warning("MLflow lacks runs of %s: %s", folder.path, cause_of(error))
    if progress.was_shown:
        _say("The copying has ended.")


class _Progress:
    """Prints how far the copying is, every few seconds. A quick one prints nothing."""

    def __init__(self) -> None:
        self.was_shown, self._shown_at = False, time.monotonic()

    def show(self, study: str, part: str, done: int, trials: int) -> None:
        if time.monotonic() - self._shown_at >= PROGRESS_SECONDS:
            self.was_shown, self._shown_at = True, time.monotonic()
            _say(f"Copying the {part} of {study}: {done:,} of {counted(trials, 'trial')}.")


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else DEFAULT_PORTS:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port
    raise InputError(f"port {port} is not free; choose another with --port")


@contextmanager
def _serving(store: Store, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """An MLflow server that waits for `_start`. If it has failed at the end, raise its words."""
    environment = dict(os.environ) | {  # with the client's settings, which keep it private
        "MLFLOW_BACKEND_STORE_URI": store.uri,  # not an argument, where `ps` would show a password
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # a dozen processes that nothing here uses
    }
    command = [sys.executable, "-c", _MLFLOW_WHEN_TOLD, "server", "--workers", "1"]
    command += ["--host", HOST, "--port", str(port)]
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(
            command, bufsize=0, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log
        )
        try:
            yield server
            if server.poll():
                log.seek(0)
                raise StudyError(f"MLflow stopped:\n{without_credentials(log.read())[-2000:]}")
        finally:
            server.terminate()
            server.wait()


def _start(server: subprocess.Popen[bytes]) -> None:
    assert server.stdin
    with server.stdin, suppress(BrokenPipeError):  # `_serving` says why it has stopped
        server.stdin.write(b"\n")


def _accepts_connections(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
