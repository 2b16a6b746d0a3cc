"""What one scored image is worth, against the metrics recomputed with one verdict changed."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from arcl_tune.metrics import SCENARIOS
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import RunRecord, TaskRecord, now
from tests.study.helpers import trained

IMAGES = [40, 25, 10]
CORRECT = {"clean": [[37], [21, 22], [13, 11, 7]], "robust": [[19], [11, 9], [3, 4, 3]]}


def scored(changed=None, by=0, sizes=3):
    """`changed` is the row and the task in which `by` more images are clean and robust."""
    tasks = [
        TaskRecord(
            ended_at=now(),
            accuracies={
                f"{scenario}/{kind}": [
                    100 * (count + by * ((row, task) == changed)) / IMAGES[task]
                    for task, count in enumerate(matrix[row])
                ]
                for scenario in SCENARIOS
                for kind, matrix in CORRECT.items()
            },
            **{"loss": 0, "offered": [], "admitted": [], "buffer": []},
        )
        for row in range(3)
    ]
    settings = {"data.tasks": sizes}
    run = RunRecord(seed=0, split="val", settings=settings, tasks=tasks, task_images=IMAGES)
    run.metrics = run.training_metrics()
    return run


@pytest.mark.parametrize("metric", [name for name in scored().metrics if "class_il" in name])
@pytest.mark.parametrize("sizes", [3, "9,2,1", "1,9,1"])
def test_the_resolution_is_the_largest_change_that_one_image_makes(metric, sizes):
    run, cells = scored(sizes=sizes), itertools.product(range(3), repeat=2)
    others = [scored(cell, by, sizes).metrics[metric] for cell in cells for by in (1, -1)]
    assert run.resolution(metric) == approx(np.abs(np.subtract(others, run.metrics[metric])).max())


def test_a_run_and_its_attacks_record_their_images(tmp_path):
    run = trained(tmp_path).attack("pgd", images=20)
    assert (run.task_images, run.attacks["pgd"].task_images) == ([20] * 2, [10] * 2)
    assert run.resolution("val/class_il/robust_faa") == approx(100 / 40)
    assert run.resolution("val/class_il/pgd_faa") == approx(100 / 20)
    assert run.resolution("val/class_il/rays_faa") is None


def test_a_record_without_counts_has_them_estimated():
    folder = StudyFolder(Path(__file__).with_name("stored") / "format1" / "finished")
    ((_, run),) = folder.snapshot().runs  # of 10 images in each of 10 classes
    assert not run.task_images and run.resolution("val/class_il/clean_faa") == approx(1)
