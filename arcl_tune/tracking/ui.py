"""MLflow's web interface on a root's store."""

import logging
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from arcl_tune.errors import InputError, StudyError
from arcl_tune.study.store.folder import StudyFolder, studies_in
from arcl_tune.study.store.locks import is_running
from arcl_tune.tracking.mirror import VIEW, Mirror
from arcl_tune.tracking.store import PRIVATE_MLFLOW, Store, without_credentials

HOST = "127.0.0.1"
DEFAULT_PORTS = range(5000, 5100)

logger = logging.getLogger(__name__)


def open_interface(
    study: Path | None, root: Path, port: int | None, announce: Callable[[str], None]
) -> None:
    """Serve until interrupted, unless the user's tracking server has an interface already."""
    if study:
        folder = StudyFolder(study)
        folder.read_study()
        root, studies = folder.path.parent, [folder.path]
    else:
        studies = [file.parent for file in studies_in(root.expanduser())]
    if not studies:
        raise InputError(f"no study under {root.absolute()}; run a search first, or give --root")
    store = Store.at(root)
    experiment_ids = _catch_up(store, studies)
    page = "/#/experiments?workflowType=machine_learning"
    if len(studies) == 1 and experiment_ids:
        page = page.replace("?", f"/{experiment_ids[0]}/runs?viewStateShareKey={VIEW}&")
    if store.is_server:
        announce(f"MLflow is at {without_credentials(store.uri).rstrip('/')}{page}")
        return
    port = _free_port(port)
    with _serving(store, port) as server:
        if server.poll() is None:
            announce(f"MLflow is at http://{HOST}:{port}{page}  (press Ctrl-C to stop it)")
        server.wait()


def _catch_up(store: Store, studies: list[Path]) -> list[str]:
    """Mirror each study that no driver is mirroring, and return the experiments' ids."""
    experiment_ids = []
    for path in studies:
        try:
            mirror = Mirror(path, store)
            is_busy = is_running(StudyFolder(path))
            found = mirror.find_experiment() if is_busy else mirror.sync(is_live=False)
            experiment_ids += [found] if found else []
        except Exception as error:
            logger.warning("MLflow lacks runs of %s: %s", path, without_credentials(str(error)))
    return experiment_ids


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
    """Run an MLflow server. The block starts once it accepts connections or has died."""
    environment = PRIVATE_MLFLOW | dict(os.environ)
    environment |= {
        "MLFLOW_BACKEND_STORE_URI": store.uri,  # not an argument, where `ps` would show a password
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # a dozen processes that nothing here uses
    }
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", HOST, "--port", str(port)]
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            while server.poll() is None and not _accepts_connections(port):
                time.sleep(0.3)
            yield server
            if server.poll():
                log.seek(0)
                raise StudyError(f"MLflow stopped:\n{without_credentials(log.read())[-2000:]}")
        finally:
            server.terminate()
            server.wait()


def _accepts_connections(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
