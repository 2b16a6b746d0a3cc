"""The trainable for anyone's `ray.tune.Tuner`.

torch is imported inside the function, so that a driver starts without it.
"""

import contextlib
import logging
import math
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray import tune

from arcl_tune.config.study_file import load_tune_config
from arcl_tune.errors import InputError, StudyError
from arcl_tune.metrics import metric_names
from arcl_tune.study.store.records import RunRecord
from trainables.tuner_precision import first_in_the_tuner

logger = logging.getLogger(__name__)


def train(config: Mapping[str, Any]) -> None:
    """Train one run as a Ray Tune trial, exactly as `arcl-tune train` would.

    After each task it reports the metrics so far with a checkpoint, from which it also resumes.
    A checkpoint is a study folder of one run, so `arcl_tune.load_model` opens the last one.
    docs/ray-tune.md describes the reports, and has an example with ASHA.

    Args:
        config: Settings such as `{"train.lr": 0.03}`, dotted or nested, and optionally `preset`
            (default "quick"), `seed` (default 0) and `split` (default "val"). A key whose value is
            None counts as not given.

    Raises:
        InputError: A key is unknown or would not be read, a value or the data cannot be used, or
            the checkpoint was trained with other settings or code.
        StudyError: Training failed. A run that diverges raises nothing, and reports NaN.

    Example:
        >>> space = {"preset": "quick", "train.lr": tune.loguniform(0.01, 0.3)}
        >>> results = tune.Tuner(train, param_space=space).fit()
    """
    import torch

    from arcl_tune.core.hardware import device_fault
    from arcl_tune.study.runs.portable import train_portably

    resources = tune.get_context().get_trial_resources()
    assigned = resources.bundles[0] if resources else {}
    device = torch.device("cuda" if assigned.get("GPU") else "cpu")
    if fault := device_fault(device):
        raise InputError(fault)
    # Tune has moved to the trial's own folder, away from the user's data and plug-ins.
    users_directory = os.environ.get("TUNE_ORIG_WORKING_DIR", ".")
    with contextlib.chdir(users_directory), tempfile.TemporaryDirectory() as scratch:
        spec = load_tune_config(config, cpus=max(1, int(assigned.get("CPU", 1))))
        folder = Path(scratch, "run")
        if checkpoint := tune.get_checkpoint():
            checkpoint.to_directory(str(folder))

        def report(run: RunRecord) -> None:
            tune.report(_result(run), checkpoint=tune.Checkpoint.from_directory(folder))

        run = train_portably(folder, spec, device, after_task=report, agree=first_in_the_tuner)
    if run.status == "failed":
        if run.tasks:  # or Tune would rank the trial by its score after an earlier task
            logger.error("The run failed: %s", run.error)  # Tune may end the trial at this report
            tune.report(_result(run))
        raise StudyError(f"the run failed: {run.error}\n\n{run.traceback}")


def _result(run: RunRecord) -> dict[str, Any]:
    """A report. Tune stops if one lacks a key, so a metric without a value is NaN."""
    scores = {} if run.status in ("diverged", "failed") else run.training_metrics()
    return dict.fromkeys(metric_names(run.split), math.nan) | {
        **scores,
        "tasks_done": len(run.tasks),
        "status": run.status,
        "error": run.error,
        "precision": run.settings["train.precision"],
    }
