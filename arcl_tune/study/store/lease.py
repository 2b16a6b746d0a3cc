"""The lease that lets one worker at a time write to a run's folder."""

import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch

from arcl_tune.config.spec import Resources
from arcl_tune.core import hardware
from arcl_tune.study.store.files import write_atomically, write_unsynced
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.positions import Position
from arcl_tune.study.store.records import Record, TrialRecord
from arcl_tune.study.store.tensors import save_tensors

# Runs in a process's threads take turns, since each sets torch's seed and the standard streams.
ONE_RUN_AT_A_TIME = threading.RLock()


class Superseded(BaseException):
    """Another worker has taken the run over. An Exception would be recorded as a failure."""


class RunLease:
    """A worker's right to write to a run's folder.

    A node that is given up for lost may still be running, so only the latest holder may write.
    """

    def __init__(self, folder: StudyFolder, trial: TrialRecord, seed: int) -> None:
        self.path = folder.run_folder(trial, seed)
        self.study = folder.read_study()
        self.run = folder.read_run(self.study, trial, seed)
        self._folder = folder
        self._position_file = folder.position_file(trial, seed)
        self._token = uuid.uuid4().hex.encode()

    @contextmanager
    def held(
        self, device: torch.device, versions: Mapping[str, str], resources: Resources | None = None
    ) -> Iterator[dict[str, str]]:
        """Take the lease, limit the CPU threads, and yield a description of the environment."""
        write_atomically(self.path / ".worker", self._token)
        threads = (resources or self.study.spec.resources).threads
        with ONE_RUN_AT_A_TIME, hardware.cpu_threads(threads):
            yield {"device": hardware.describe(device), "threads": str(threads), **versions}

    def write(self, name: str, record: Record) -> None:
        self._require_hold()
        self._folder.write(self.path / name, record)

    def save(self, name: str, state: dict[str, Any]) -> None:
        self._require_hold()
        save_tensors(self.path / name, state)

    def show(self, position: Position | None) -> None:
        """Tell `status` where the run stands, or that it has stopped. A fault here is ignored."""
        with suppress(OSError, Superseded):
            self._require_hold()
            if position:
                write_unsynced(self._position_file, position.model_dump_json())
            else:
                self._position_file.unlink()

    def _require_hold(self) -> None:
        if (self.path / ".worker").read_bytes() != self._token:
            raise Superseded
