"""What a study's runs are made from besides settings: data, pretrained weights and plug-ins.

All are read and checked before anything is written, and identified by their content.
"""

import hashlib
from dataclasses import dataclass, field
from typing import Any

from arcl_tune.config import plugins
from arcl_tune.config.keys import Values, to_settings
from arcl_tune.config.resolve import plugins_of, weights_source
from arcl_tune.config.rules import class_conflicts
from arcl_tune.config.spec import StudySpec
from arcl_tune.core.data.benchmark import Benchmark, load_benchmark
from arcl_tune.errors import InputError
from arcl_tune.study.files import replacing
from arcl_tune.study.folder import StudyFolder

_PARTS = ("backbone.name", "backbone.weights", "learner.name", "lider.enabled")


@dataclass
class Inputs:
    benchmark: Benchmark
    digests: dict[str, str] = field(default_factory=dict)  # by plug-in or source of weights
    weights: dict[str, dict[str, Any]] = field(default_factory=dict)  # by digest

    def copy_weights_to(self, folder: StudyFolder) -> None:
        """Workers read these copies, so they need no network and the source may change."""
        for digest, state in self.weights.items():
            import torch

            with replacing(folder.weights_file(digest)) as file:
                torch.save(state, file)


def load_inputs(spec: StudySpec) -> Inputs:
    inputs = Inputs(load_benchmark(spec.data, spec.split))
    assemblies: dict[tuple[Any, ...], Values] = {}
    for values in spec.branch_settings():
        for keys, reason in class_conflicts(to_settings(values), inputs.benchmark.classes):
            raise InputError(f"{keys[0]}: {reason}")
        if plugins_of(values) or weights_source(values):
            assemblies.setdefault(tuple(values[key] for key in _PARTS), values)
    for values in assemblies.values():
        _assemble(values, inputs)
    return inputs


def _assemble(values: Values, inputs: Inputs) -> None:
    """Building a run shows whether its parts fit, which only torch can tell."""
    import torch

    from arcl_tune.core.training import Training

    settings = to_settings(values | {"train.precision": "float32"})
    with plugins.calling(f"setting up {settings.learner.name} on {settings.backbone.name}"):
        training = Training(settings, inputs.benchmark, 0, torch.device("cpu"))
    inputs.digests |= {name: plugins.code_digest(name) for name in plugins_of(values)}
    if source := weights_source(values):
        state, content = training.network.backbone.layers.state_dict(), hashlib.sha256()
        for tensor in state.values():
            content.update(tensor.numpy().tobytes())
        inputs.digests[source] = digest = content.hexdigest()[:16]
        inputs.weights[digest] = state
