"""The check of each node before it gets a run: its folders, its code and its devices."""

import os
import re
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray

from arcl_tune.config import imports, plugins
from arcl_tune.errors import InputError
from arcl_tune.study.ray import cluster, cores
from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.store.code import CodeOnDisk, Roots, is_core
from arcl_tune.study.store.provenance import source_digest
from arcl_tune.study.store.records import Code

BAD_DEVICE = "fails a test convolution"
# A card that other work has filled is not a bad card.
_IN_USE = re.compile("out of memory|busy or unavailable|ALLOC_FAILED")


@dataclass(frozen=True)
class Findings:
    """What the check of a node has found."""

    fault: str | None = None  # words that follow the node's name
    device: str = "cpu"
    has_bfloat16: bool = True
    has_foreign_gpu: bool = False  # one that Ray counts but no CUDA build can use, as a Mac's


@dataclass(frozen=True)
class _Expected:
    """What a node must share with the command's own."""

    launch: Launch
    marker: Path
    source: str
    plugins: dict[str, Code]


class NodeChecks:
    """Checks nodes in the background."""

    def __init__(self, launch: Launch, scratch: Path, references: set[str]) -> None:
        self._expected = None
        if launch.address:
            (marker := scratch / uuid.uuid4().hex).touch()
            without_data = replace(launch, benchmarks={})
            self._expected = _Expected(without_data, marker, source_digest(), _code_of(references))
        self._under_way: dict[str, tuple[Any, float]] = {}

    def start(self, node_id: str, cards: int) -> Findings | None:
        """Begin to check a node's cards, or its CPU. Only this machine's CPU passes at once."""
        if not (self._expected or cards):
            return Findings()
        # Its process ends, which frees the cards. Ray's retries outlast a node that is dying.
        future = cluster.start_on(node_id, examine, self._expected, cards, max_calls=1)
        self._under_way[node_id] = (future, time.monotonic() + cluster.ANSWER_SECONDS)
        return None

    def finished(self) -> dict[str, Findings]:
        """The findings that have come since the last call, by node."""
        found = {}
        for node_id, (future, deadline) in list(self._under_way.items()):
            if cluster.is_ready(future):
                found[node_id] = _findings_of(future)
            elif time.monotonic() > deadline:
                ray.cancel(future, force=True)
                found[node_id] = Findings(f"did not answer in {cluster.ANSWER_SECONDS} s")
            else:
                continue
            del self._under_way[node_id]
        return found


def _findings_of(future: Any) -> Findings:
    try:
        return ray.get(future)
    except ray.exceptions.RayError as error:
        return Findings(f"cannot run arcl-tune: {str(error).strip().splitlines()[-1]}")


def examine(expected: _Expected | None, cards: int) -> Findings:
    """Run on a node. A task that asks for no GPU sees all of those that Ray hands out there."""
    cores.unbind()
    if expected and (fault := _difference_from(expected)):
        return Findings(fault)

    import torch

    from arcl_tune.core import hardware

    devices = [torch.device("cuda", index) for index in range(cards)] or [torch.device("cpu")]
    for device in devices:
        if (fault := hardware.device_fault(device)) and not _IN_USE.search(fault):
            where = f" on card {device.index}" if cards > 1 else ""
            is_foreign = bool(cards) and not hardware.has_gpu()
            return Findings(f"{BAD_DEVICE}{where}: {fault}", has_foreign_gpu=is_foreign)
    names = ", ".join(sorted(set(map(hardware.describe, devices))))
    return Findings(None, names, all(map(hardware.has_fast_bfloat16, devices)))


def _difference_from(expected: _Expected) -> str | None:
    study_path = expected.launch.study_path
    if not os.access(expected.marker, os.F_OK):
        return f"does not see {study_path}; set --root to a folder that every node shares"
    try:
        expected.marker.with_name(uuid.uuid4().hex).write_text("written")
    except OSError as error:
        return f"cannot write to {study_path}: {error.strerror}"
    if source_digest() != expected.source:
        return f"has another version of arcl-tune, in {Path(__file__).parents[2]}"
    expected.launch.enter_callers_folders()
    try:
        here = _code_of(expected.plugins)
    except InputError as error:
        return f"lacks a plug-in: {error}"
    for name, there in expected.plugins.items():
        if files := sorted({key for key, _ in there.items() ^ here[name].items()}):
            return f"has different code for the plug-in {name}, in {', '.join(files)}"
    return None


def _code_of(references: Iterable[str]) -> dict[str, Code]:
    """The user's files that each plug-in loads in this process."""
    found = {}
    for reference in references:
        with imports.watching() as loads:
            plugins.load(reference)
        disk = CodeOnDisk()
        files = disk.files(Roots((), (plugins.module_of(reference),)), loads)
        found[reference] = {key: disk.digest(f) for key, f in files.items() if not is_core(key)}
    return found
