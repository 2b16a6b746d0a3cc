"""Train one run in a folder that its caller copies after each task, and may bring back anywhere."""

from collections.abc import Callable
from pathlib import Path

import torch

from arcl_tune.config.precision import PrecisionEvidence
from arcl_tune.config.spec import StudySpec
from arcl_tune.core import hardware
from arcl_tune.errors import InputError
from arcl_tune.study.runs.train import TrainRunner
from arcl_tune.study.setup.code_changes import changed_runs
from arcl_tune.study.setup.coverage import differences
from arcl_tune.study.setup.inputs import Inputs, load_inputs
from arcl_tune.study.setup.precision import PRECISION, measure
from arcl_tune.study.setup.resume import next_study, open_single_run
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import digests_of, without_paths
from arcl_tune.study.store.provenance import code_versions
from arcl_tune.study.store.records import RunRecord

Agreement = Callable[[Callable[[], PrecisionEvidence]], PrecisionEvidence]
"""Gives the evidence on `auto` that a group of runs shares. It may ask this run for its own."""


def train_portably(
    path: Path,
    spec: StudySpec,
    device: torch.device,
    after_task: Callable[[RunRecord], None],
    agree: Agreement,
) -> RunRecord:
    """Train the run, or go on with it if `path` is such a copy, and return its record.

    `after_task` is called once for each task that ends or diverges here, and may copy the folder.
    """
    folder, inputs = StudyFolder(path), load_inputs(spec)
    folder.positions = path.with_name(folder.positions.name)  # a thread writes there during a copy
    if is_copy := path.exists():
        _refuse_another_run(folder, spec, inputs)
    open_single_run(folder, spec, inputs)
    if not is_copy and spec.resolve({})[PRECISION] == "auto":
        _take_shared_precision(folder, inputs, device, agree)
    trial, (seed,) = folder.read_trial(0), spec.seeds
    if (stored := folder.read_run(folder.read_study(), trial, seed)).is_settled:
        return stored

    def on_task_end(run: RunRecord) -> None:
        if run.progress < 1:  # the last task waits for the final model
            after_task(run)

    runner = TrainRunner(folder, trial, seed)
    run = runner.execute(inputs.benchmarks, device, code_versions(), on_task_end)
    if run.is_settled:
        after_task(run)
    return run


def _take_shared_precision(
    folder: StudyFolder, inputs: Inputs, device: torch.device, agree: Agreement
) -> None:
    """Record the group's precision. If it was chosen for another network or device, check it."""
    study, values = folder.read_study(), folder.read_trial(0).settings

    def measured() -> PrecisionEvidence:
        evidence = measure(folder, study, lambda check: [check(device)], inputs.benchmarks)
        assert evidence
        return evidence

    shared = agree(lambda: study.precision_evidence or measured())
    (data,) = inputs.benchmarks.values()
    ours = values["backbone.name"], data.train.images.shape[1:], hardware.describe(device)
    checked = [(c.workload.backbone, c.workload.image, c.workload.device) for c in shared.checks]
    if shared.choice == "bfloat16" and ours not in checked and (faults := measured().faults):
        raise InputError(
            f"train.precision: auto stands for bfloat16 in the other trials. {faults[0]} Set "
            "train.precision: float32 for all of them."
        )
    folder.write_study(study.with_evidence(shared))


def _refuse_another_run(folder: StudyFolder, spec: StudySpec, inputs: Inputs) -> None:
    """Refuse a copy whose scores would belong neither to its own settings nor to the new ones."""
    old, trial, values = folder.read_study().spec, folder.read_trial(0), spec.resolve({})
    was = without_paths(trial.settings, trial.digests)
    now_is = without_paths(values, digests_of(values, inputs.digests))
    was |= {"seed": old.seeds[0], "split": old.split}
    now_is |= {"seed": spec.seeds[0], "split": spec.split}
    if changes := list(differences(was, now_is)):
        raise InputError(
            f"the checkpoint belongs to another run ({'; '.join(changes)}). A run keeps its "
            "settings and data, so a scheduler that changes them, such as PBT, cannot be used."
        )
    for changed in changed_runs(folder, next_study(folder, spec, inputs)):
        raise InputError(
            f"{', '.join(changed.changes)} changed after the checkpoint was trained. Restore that "
            "code, or start the trial again."
        )
