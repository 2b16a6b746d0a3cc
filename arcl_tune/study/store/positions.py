"""Where each running run stands. Its worker keeps a small file for as long as it trains."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from arcl_tune.config.keys import Values
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.run_log import LOG
from arcl_tune.study.store.snapshot import Snapshot


class Position(BaseModel):
    """A running run's place in its training. Tasks and epochs count from 1."""

    node: str
    stage: Literal["starting", "training", "evaluating"] = "starting"
    task: int | None = None
    tasks: int | None = None
    epoch: int | None = None
    epochs: int | None = None
    step: int | None = None  # how many of the epoch's steps are done
    steps: int | None = None
    loss: float | None = None  # of the latest whole epoch
    expected_seconds: float | None = None  # of the whole run, at its present pace

    def in_words(self) -> str:
        if not self.task:
            return "as it started"
        if self.stage == "evaluating":
            return f"at the end of task {self.task}"
        steps = f"{'before' if not self.steps else 'after'} the steps"
        if (self.step or 0) < (self.steps or 0):
            steps = f"in step {(self.step or 0) + 1}"
        return f"{steps} of task {self.task}, epoch {self.epoch}"


def passes_per_step(settings: Values) -> int:
    """A training step's rough cost, in steps of an attack. The update is worth about two."""
    return settings.get("threat.train_steps", 0) + 2


def read_position(file: Path) -> Position | None:
    """The position in a file, or None if the run has no worker."""
    with suppress(OSError, ValueError):
        return Position.model_validate_json(file.read_bytes())
    return None


def running_runs(folder: StudyFolder, snapshot: Snapshot) -> list[dict[str, Any]]:
    """The runs that have a worker, in a study that a command has claimed."""
    present, found = _time_of_the_disk(folder), []
    for trial, run in snapshot.distinct_runs:
        if run.is_settled:
            continue
        with suppress(OSError, ValueError), folder.position_file(trial, run.seed).open() as file:
            idle = max(0.0, present - os.fstat(file.fileno()).st_mtime)
            found.append(
                {"trial": trial.number, "seed": run.seed}
                | Position.model_validate_json(file.read()).model_dump()
                | {"idle_seconds": idle, "log": str(folder.run_folder(trial, run.seed) / LOG)}
            )
    return found


def _time_of_the_disk(folder: StudyFolder) -> float:
    """The time by the clock that dates the study's files, since each node's own may be wrong."""
    try:
        os.utime(folder.lock)
        return folder.lock.stat().st_mtime
    except OSError:  # someone else's study
        return time.time()
