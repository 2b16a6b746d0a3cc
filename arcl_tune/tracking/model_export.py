"""Save a confirmation's winners as MLflow models, in the study's folder.

Saving runs the study's plug-ins, so only `confirm` does it. The mirror just copies the files.
"""

import logging
import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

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
    shutil.rmtree(partial, ignore_errors=True)
    try:
        with client_settings(), warnings.catch_warnings(action="ignore"):
            _save(model, partial)
        partial.rename(winner.path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _save(model: "DeployedClassifier", path: Path) -> None:
    """Save a graph that needs neither the model's code nor its data, and check it."""
    import mlflow.pytorch
    import numpy as np
    import torch
    from mlflow.models import Model, ModelSignature
    from mlflow.types import Schema, TensorSpec

    shapes = [(-1, *model.image_shape), (-1, len(model.class_names))]
    inputs, outputs = (Schema([TensorSpec(np.dtype("float32"), shape)]) for shape in shapes)
    mlflow.pytorch.save_model(
        _graph_of(model),
        path,
        serialization_format="pickle",  # what MLflow loads from "pt2" raises in `eval()`
        signature=ModelSignature(inputs, outputs),
        pip_requirements=[f"torch=={torch.__version__.partition('+')[0]}"],  # inferring is slow
        metadata={"class_names": model.class_names},
    )
    saved = Model.load(path)
    # Or pyfunc would choose a GPU where there is one, and this graph is for the CPU.
    saved.flavors["python_function"]["config"] = {"device": "cpu"}
    saved.save(path / "MLmodel")
    loaded = mlflow.pytorch.load_model(path.as_uri())
    for images in (_noise(model, size) for size in _CHECKED_BATCHES):
        torch.testing.assert_close(loaded(images), model(images), rtol=_TOLERANCE, atol=_TOLERANCE)


def _graph_of(model: "DeployedClassifier") -> "torch.nn.Module":
    """The model as an ordinary module of torch's own operators, for batches of any size."""
    import torch

    example, batch = (_noise(model, _TRACED_BATCH),), [{0: torch.export.Dim.DYNAMIC}]
    try:
        program = torch.export.export(model, example, dynamic_shapes=batch)
    except Exception:  # only the slower, strict tracing keeps the size open where code calls len(x)
        program = torch.export.export(model, example, dynamic_shapes=batch, strict=True)
    traced, graph = program.module(check_guards=False), torch.fx.Graph()
    (source,) = traced.graph.find_nodes(op="placeholder")
    # It changes no image, and raises for one of another size.
    images = graph.call_method("expand", (graph.placeholder("images"), -1, *model.image_shape))
    (scores,) = cast(tuple[torch.fx.Node], graph.graph_copy(traced.graph, {source: images}))
    graph.output(scores)
    return torch.fx.GraphModule(traced, graph)


def _noise(model: "DeployedClassifier", count: int) -> "torch.Tensor":
    import torch

    return torch.rand(count, *model.image_shape, generator=torch.Generator().manual_seed(count))
