"""What a study's runs are made from besides settings: data, pretrained weights and plug-ins.

All are read and checked before anything is written, and identified by their content.
"""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import psutil

from arcl_tune.config import imports, plugins
from arcl_tune.config.backbones import BACKBONES, is_timm
from arcl_tune.config.keys import Values, learner_with_plugins, plugin_methods, to_settings
from arcl_tune.config.protocol import Split
from arcl_tune.config.space import ORDER_AS_SEEDS
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.tasks import class_conflicts
from arcl_tune.core.data.benchmark import Benchmark, class_sequence, load_benchmark
from arcl_tune.errors import InputError
from arcl_tune.study.store.code import CodeOnDisk, files_of_study
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import DATA, WEIGHTS, plugins_of, sources_of
from arcl_tune.study.store.tensors import save_tensors


@dataclass
class Inputs:
    """The loaded data and pretrained weights of a study, and the digests of all its inputs."""

    digests: dict[str, str] = field(default_factory=dict)  # by source, and by file of code
    benchmarks: dict[str, Benchmark] = field(default_factory=dict)  # by digest
    weights: dict[str, dict[str, Any]] = field(default_factory=dict)  # by digest
    multiply_adds: set[int] = field(default_factory=set)  # an image, in each network that says auto

    def load_data(self, values: Values, split: Split) -> Benchmark:
        """A run's images, which are read only once however many runs use them."""
        source = sources_of(values)[DATA]
        if source not in self.digests:
            benchmark = load_benchmark(to_settings(values).data, split)
            self.digests[source] = benchmark.digest
            self.benchmarks[benchmark.digest] = benchmark
        return self.benchmarks[self.digests[source]]

    def copy_weights_to(self, folder: StudyFolder) -> None:
        """Save the pretrained weights in the study, so that workers need no other source."""
        for digest, state in self.weights.items():
            save_tensors(folder.weights_file(digest), state)


def load_inputs(spec: StudySpec) -> Inputs:
    """Load and check the inputs of every run that the study can have."""
    inputs = Inputs()
    assemblies: dict[tuple[Any, ...], tuple[Values, Benchmark]] = {}
    import_plugins(spec.branch_settings())  # which may change the defaults of their settings
    for values in (branches := spec.branch_settings()):
        settings, sources = to_settings(values), sources_of(values)
        benchmark = inputs.load_data(values, spec.split)
        class_sequence(settings.data.class_order, benchmark.class_names, seed=0)
        _refuse_an_order_as_seeds(spec, benchmark)
        for keys, reason in class_conflicts(settings, benchmark.classes):
            raise InputError(f"{keys[0]}: {reason}")
        is_large = any(part.may_outgrow_memory for part in settings.components.values())
        own, facts = plugins_of(values).values(), BACKBONES.get(settings.backbone.name)
        if facts and settings.train.precision == "auto":
            pixels = math.prod(benchmark.train.images.shape[1:3])
            inputs.multiply_adds.add(facts.multiply_adds_per_pixel * pixels)
        if own or WEIGHTS in sources or is_large or is_timm(settings.backbone.name):
            parts = [*sources.values(), *own, settings.backbone, settings.data.tasks]
            parts.append(settings.train.precision == "auto")
            if plugin_methods(values):  # it may suit one built-in method and not another
                parts += (settings.learner.name, settings.defense.name)
            assemblies.setdefault((*parts, *settings.components), (values, benchmark))
    _refuse_an_unread_fraction(spec, inputs)
    for values, benchmark in assemblies.values():
        _assemble(values, benchmark, inputs)
    disk = CodeOnDisk()
    inputs.digests |= {key: disk.digest(f) for key, f in files_of_study(branches, disk).items()}
    return inputs


def import_plugins(runs: Iterable[Values]) -> None:
    """Make sure that this process holds the runs' plug-ins as their files now have them."""
    import_references(
        name for values in runs for name in (values["data.name"], *plugins_of(values).values())
    )


def import_references(names: Iterable[str]) -> None:
    """The same for those of these names that are module:callable."""
    started_at = psutil.Process().create_time() - 1  # it is known only to a second
    for reference in filter(plugins.is_plugin, dict.fromkeys(names)):
        plugins.load_as_on_disk(reference, unwatched_since=started_at)


def _refuse_an_order_as_seeds(spec: StudySpec, benchmark: Benchmark) -> None:
    """Refuse a grid over data.class_order that has one number for each class of the data."""
    key, classes = "data.class_order", benchmark.classes
    choices = spec.grid.get(key, [])
    labels = {*map(str, range(classes + 1)), *benchmark.class_names}  # counted from 0 or from 1
    if len(choices) == classes and labels.issuperset(choices):
        raise InputError(f"{key}: {ORDER_AS_SEEDS}")


def _refuse_an_unread_fraction(spec: StudySpec, inputs: Inputs) -> None:
    """Refuse data.val_fraction where the data brings a validation split of its own."""
    key = "data.val_fraction"
    unread: dict[str | None, list[bool]] = {}  # by the variant that sets it
    for variant, params in spec.named_branches():
        if key in spec.fixed | params:
            setter = variant if key in spec.variants.get(variant or "", ()) else None
            benchmark = inputs.load_data(spec.resolve(params), spec.split)
            unread.setdefault(setter, []).append(benchmark.has_own_validation)
    # In a grid, any cell that does not read it would be trained once for each value.
    if any(map(any if key in spec.grid else all, unread.values())):
        raise InputError(
            f"{key}: no run would read this setting on data that has its own validation split; "
            "remove it, or set data.validation: carved to hold out training images instead"
        )


def _assemble(values: Values, benchmark: Benchmark, inputs: Inputs) -> None:
    """Build a run to check that its parts fit, and add its size and its weights to `inputs`."""
    import torch

    from arcl_tune.core.precision_check import multiply_adds
    from arcl_tune.core.trainer import Trainer

    settings = to_settings(values | {"train.precision": "float32"})
    action = f"setting up {learner_with_plugins(values)} on {settings.backbone.name}"
    with plugins.calling(action), imports.watching():
        trainer = Trainer(settings, benchmark, 0, torch.device("cpu"))
        if values["train.precision"] == "auto" and settings.backbone.name not in BACKBONES:
            inputs.multiply_adds.add(
                multiply_adds(trainer.network, benchmark.train.images.shape[1:])
            )
    if source := sources_of(values).get(WEIGHTS):
        state, content = trainer.network.backbone.pretrained_state(), hashlib.sha256()
        for tensor in state.values():
            content.update(tensor.numpy().tobytes())
        inputs.digests[source] = digest = content.hexdigest()[:16]
        inputs.weights[digest] = state
