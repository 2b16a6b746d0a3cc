"""`train.precision: auto`, settled once per study so that all of its runs compare."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from arcl_tune.config import plugins
from arcl_tune.config.backbones import BackboneSettings, backbone_facts
from arcl_tune.config.keys import Values, to_settings
from arcl_tune.config.precision import (
    PrecisionCheck,
    PrecisionEvidence,
    attack_steps,
    images_in_a_step,
)
from arcl_tune.config.training import Precision
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.study.setup.inputs import import_references
from arcl_tune.study.store.folder import StudyFolder, studies_in
from arcl_tune.study.store.identity import DATA, WEIGHTS, digests_of
from arcl_tune.study.store.records import StudyRecord

if TYPE_CHECKING:
    import torch

PRECISION = "train.precision"

Checks = Callable[["torch.device"], list[PrecisionCheck]]
OnEachDevice = Callable[[Checks], list[list[PrecisionCheck]]]
"""Calls a function once on each kind of device that will train, and returns the results."""


def with_precision(values: Values, auto: Precision | None) -> Values:
    """A run's settings with the precision that `auto` stands for, if that is known."""
    return values | {PRECISION: auto} if auto and values[PRECISION] == "auto" else values


def settle_auto_precision(
    folder: StudyFolder, on_each_device: OnEachDevice, benchmarks: Mapping[str, Benchmark]
) -> None:
    """Record the study's choice of precision, unless it has one or no run says auto."""
    study = folder.read_study()
    if (settled := with_auto_precision(folder, study, on_each_device, benchmarks)) is not study:
        folder.write_study(settled)


def with_auto_precision(
    folder: StudyFolder,
    study: StudyRecord,
    on_each_device: OnEachDevice,
    benchmarks: Mapping[str, Benchmark],
) -> StudyRecord:
    """The record as `settle_auto_precision` would leave it. Nothing is written."""
    if study.auto_precision:
        return study
    evidence = measure(folder, study, on_each_device, benchmarks)
    return study.with_evidence(evidence) if evidence else study


def measure(
    folder: StudyFolder,
    study: StudyRecord,
    on_each_device: OnEachDevice,
    benchmarks: Mapping[str, Benchmark],
) -> PrecisionEvidence | None:
    """Check each network that says auto on each kind of device. None if no network does."""
    if not (steps := _steps_of(folder, study, benchmarks)):
        return None
    found = on_each_device(partial(_check, steps, list(_earlier_checks(folder))))
    return PrecisionEvidence.of([check for on_one_device in found for check in on_one_device])


@dataclass(frozen=True)
class _Step:
    """A backbone, with the largest batch and the longest attack that the study gives it."""

    backbone: BackboneSettings
    pixels: np.ndarray
    attack_steps: int


def _steps_of(
    folder: StudyFolder, study: StudyRecord, benchmarks: Mapping[str, Benchmark]
) -> list[_Step]:
    sizes: dict[tuple[BackboneSettings, str], tuple[int, int]] = {}
    for values in study.spec.branch_settings():
        if values[PRECISION] != "auto":
            continue
        digests = digests_of(values, study.digests)
        if WEIGHTS in digests and (copy := folder.weights_file(digests[WEIGHTS])).exists():
            values = values | {WEIGHTS: str(copy)}  # a plan has made no copy
        settings = to_settings(values)
        key = settings.backbone, digests[DATA]
        batch_size, steps = sizes.get(key, (0, 0))
        sizes[key] = max(batch_size, images_in_a_step(settings)), max(steps, attack_steps(settings))
    return [
        _Step(backbone, _batch_of(benchmarks[digest], batch_size), steps)
        for (backbone, digest), (batch_size, steps) in sizes.items()
    ]


def _batch_of(benchmark: Benchmark, size: int) -> np.ndarray:
    images = benchmark.train.images
    return images[np.random.RandomState(0).permutation(len(images))[:size]]


def _check(
    steps: list[_Step], earlier: list[PrecisionCheck], device: "torch.device"
) -> list[PrecisionCheck]:
    from arcl_tune.core.precision_check import check_precision

    checks = []
    for step in steps:
        name = step.backbone.name
        import_references([] if backbone_facts(name) else [name])
        with plugins.calling(f"choosing the precision for {name}"):
            checks += [
                check_precision(step.backbone, step.pixels, step.attack_steps, device, earlier)
            ]
    return checks


class _Neighbour(BaseModel):
    """The part of another study's record that holds its timings."""

    created_at: datetime
    precision_evidence: PrecisionEvidence


def _earlier_checks(folder: StudyFolder) -> Iterator[PrecisionCheck]:
    """The checks of the studies under the same root, the oldest first."""
    studies = []
    for path in studies_in(folder.path.parent):
        with suppress(OSError, ValueError):
            studies.append(_Neighbour.model_validate_json(path.read_bytes()))
    for study in sorted(studies, key=lambda study: study.created_at):
        yield from study.precision_evidence.checks
