"""The nodes of the Ray cluster that this process has joined, and the check of each one."""

import os
import uuid
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from arcl_tune.config import imports, plugins
from arcl_tune.errors import InputError
from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.store.code import CodeOnDisk, Roots, is_core
from arcl_tune.study.store.provenance import source_digest
from arcl_tune.study.store.records import Code

ANSWER_SECONDS = 60

RayNode = dict[str, Any]


def live_nodes() -> list[RayNode]:
    return [node for node in ray.nodes() if node["Alive"]]


def only(nodes: list[RayNode]) -> dict[str, str]:
    """A label selector for these nodes. A node that joins later is unchecked, and gets no run."""
    return {"ray.io/node-id": f"in({','.join(node['NodeID'] for node in nodes)})"}


def check_nodes(launch: Launch, nodes: list[RayNode], scratch: Path, references: set[str]) -> None:
    """Raise an InputError unless every node shares the study folder and has the same code."""
    (marker := scratch / uuid.uuid4().hex).touch()
    arguments = (replace(launch, benchmarks={}), marker, _plugin_code(references), source_digest())
    examine = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_examine_node)
    answers = {}
    for node in nodes:
        here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        answer = examine.options(scheduling_strategy=here).remote(*arguments)
        answers[answer] = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
    ready, _ = ray.wait(list(answers), num_returns=len(answers), timeout=ANSWER_SECONDS)
    faults = []
    for answer, name in answers.items():
        try:
            fault = ray.get(answer) if answer in ready else f"did not answer in {ANSWER_SECONDS} s"
        except ray.exceptions.RayError as error:
            fault = f"cannot run arcl-tune: {str(error).strip().splitlines()[-1]}"
        faults += [f"  {name} {fault}"] if fault else []
    if faults:
        raise InputError(
            f"nothing was started, because {len(faults)} of {len(answers)} nodes are not ready:\n"
            + "\n".join(faults[:10])
        )


def _plugin_code(references: Iterable[str]) -> dict[str, Code]:
    """The user's files that each plug-in loads in this process."""
    found = {}
    for reference in references:
        with imports.watching() as loads:
            plugins.load(reference)
        disk = CodeOnDisk()
        files = disk.files(Roots((), (plugins.module_of(reference),)), loads)
        found[reference] = {key: disk.digest(f) for key, f in files.items() if not is_core(key)}
    return found


def _examine_node(launch: Launch, marker: Path, code: dict[str, Code], source: str) -> str | None:
    """Run on a node, and return what is wrong with it, if anything."""
    if not os.access(marker, os.F_OK):
        return f"does not see {launch.study_path}; set --root to a folder that every node shares"
    try:
        marker.with_name(uuid.uuid4().hex).write_text("written")
    except OSError as error:
        return f"cannot write to {launch.study_path}: {error.strerror}"
    if source_digest() != source:
        return f"has another version of arcl-tune, in {Path(__file__).parents[2]}"
    launch.enter_callers_folders()
    try:
        here = _plugin_code(code)
    except InputError as error:
        return f"lacks a plug-in: {error}"
    for name, there in code.items():
        if files := sorted({key for key, _ in there.items() ^ here[name].items()}):
            return f"has different code for the plug-in {name}, in {', '.join(files)}"
    return None
