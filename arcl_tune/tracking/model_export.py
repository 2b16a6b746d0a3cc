"""Save a confirmation's winners as MLflow models, in the study's folder.

Saving runs the study's plug-ins, so only `confirm` does it. The mirror just copies the files.
"""

import logging
import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from arcl_tune.analysis.choices import winning_cells
from arcl_tune.study.runs.load import StoredRun
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.tracking.client_settings import client_settings
from arcl_tune.tracking.curves import milliseconds
from arcl_tune.tracking.store import cause_of

if TYPE_CHECKING:
    import torch

    from arcl_tune.core.deployment import DeployedClassifier

_TRACED_BATCH, _CHECKED_BATCHES = 2, (1, 7)
_TOLERANCE = 1e-4

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Winner:
    """The first seed of a trial that won its search."""

    name: str
    stored: StoredRun

    @property
    def path(self) -> Path:
        """Its MLflow model. A run that is trained again in the same folder gets another."""
        assert self.stored.run.finished_at
        return self.stored.path / f"mlflow-model-{milliseconds(self.stored.run.finished_at)}"


def winners_of(folder: StudyFolder) -> list[Winner]:
    """The finished winners of a confirmation: one, or one for each variant of its search."""
    return [
        Winner(name or "winner", StoredRun(folder, cell.record, cell.runs[0]))
        for name, cell in winning_cells(folder.snapshot()).items()
        if cell
    ]


def export_winners(folder: StudyFolder) -> None:
    """Save each winner that is not saved yet. The results are safe, so a fault is one warning."""
    faults = {}
    for winner in winners_of(folder):
        try:
            if not winner.path.exists():
                _export(winner)
        except Exception as error:
            faults[winner.name] = cause_of(error)
    if faults:
        logger.warning(
            "No MLflow model was saved for %s: %s\nNo result is lost. Use arcl_tune.load_model.",
            *(", ".join(faults), next(iter(faults.values()))),
        )


def _export(winner: Winner) -> None:
    model, partial = winner.stored.load_model(), winner.stored.path / ".mlflow-model.partial"
    try:
        with client_settings(), warnings.catch_warnings(action="ignore"):
            try:
                _save(model, model, partial)
            except Exception:  # MLflow's tracing fixes the batch's size where code calls len(x)
                _save(_strictly_traced(model), model, partial)
        partial.rename(winner.path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _strictly_traced(model: "DeployedClassifier") -> "torch.nn.Module":
    """The model's graph, read from its bytecode. That is slower, and understands less of Python."""
    import torch

    example, batch = _noise(model, _TRACED_BATCH), {0: torch.export.Dim.DYNAMIC}
    return torch.export.export(model, (example,), dynamic_shapes=[batch], strict=True).module()


def _save(traced: "torch.nn.Module", model: "DeployedClassifier", path: Path) -> None:
    """Save a graph that needs neither the model's code nor its data, and check it."""
    import mlflow.pytorch
    import numpy as np
    import torch
    from mlflow.models import Model, ModelSignature
    from mlflow.types import Schema, TensorSpec

    shapes = [(-1, *model.image_shape), (-1, len(model.class_names))]
    inputs, outputs = (Schema([TensorSpec(np.dtype("float32"), shape)]) for shape in shapes)
    shutil.rmtree(path, ignore_errors=True)
    mlflow.pytorch.save_model(
        traced,
        path,
        serialization_format="pt2",
        signature=ModelSignature(inputs, outputs),
        input_example=_noise(model, _TRACED_BATCH).numpy(),
        pip_requirements=[f"torch=={torch.__version__.partition('+')[0]}"],  # inferring is slow
        metadata={"class_names": model.class_names},
    )
    saved = Model.load(path)
    # Or pyfunc would choose a GPU where there is one, and refuse these weights.
    saved.flavors["python_function"]["config"] = {"device": "cpu"}
    saved.save(path / "MLmodel")
    _check(model, path)


def _check(model: "DeployedClassifier", path: Path) -> None:
    """Raise unless the saved model gives the model's scores, for batches of other sizes too."""
    import mlflow.pytorch
    import torch

    loaded = mlflow.pytorch.load_model(path.as_uri())
    for images in (_noise(model, size) for size in _CHECKED_BATCHES):
        torch.testing.assert_close(loaded(images), model(images), rtol=_TOLERANCE, atol=_TOLERANCE)


def _noise(model: "DeployedClassifier", count: int) -> "torch.Tensor":
    import torch

    return torch.rand(count, *model.image_shape, generator=torch.Generator().manual_seed(count))
