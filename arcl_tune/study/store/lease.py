"""One worker's hold on a run's folder."""

import traceback
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from arcl_tune.config.keys import to_settings
from arcl_tune.config.plugins import code_digest
from arcl_tune.config.settings import Settings
from arcl_tune.core import hardware
from arcl_tune.errors import StudyError
from arcl_tune.study.store.files import replacing, save_tensors
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import plugins_of
from arcl_tune.study.store.records import Record, TrialRecord


class Superseded(BaseException):
    """Another worker has taken the run over. Not an Exception, which would be recorded."""


class RunLease:
    """A node that is given up for lost may still be running. Only the latest worker may write."""

    def __init__(self, folder: StudyFolder, trial: TrialRecord, seed: int) -> None:
        self.path = folder.run_folder(trial, seed)
        self.study = folder.read_study()
        self.run = folder.read_run(self.study, trial, seed)
        self._folder = folder
        self._token = uuid.uuid4().hex.encode()

    @contextmanager
    def taken(self, device: torch.device, versions: Mapping[str, str]) -> Iterator[dict[str, str]]:
        """Yields a description of the environment."""
        with replacing(self.path / ".worker") as file:
            file.write(self._token)
        threads = max(1, int(self.study.spec.resources.cpus))
        with hardware.cpu_threads(threads):
            yield {"device": hardware.describe(device), "threads": str(threads), **versions}

    def settings(self, weights: str) -> Settings:
        for name in plugins_of(self.run.settings).values():
            if code_digest(name) != self.study.digests[name]:
                raise StudyError(f"the code of {name} has changed since the study was launched")
        return to_settings(self.run.settings | {"backbone.weights": weights})

    def write(self, name: str, record: Record) -> None:
        self._require_hold()
        self._folder.write(self.path / name, record)

    def save(self, name: str, state: dict[str, Any]) -> None:
        self._require_hold()
        save_tensors(self.path / name, state)

    def _require_hold(self) -> None:
        if (self.path / ".worker").read_bytes() != self._token:
            raise Superseded


def describe_error(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()
