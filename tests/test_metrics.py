"""AIA, BWT and the weights of unequal tasks."""

from statistics import fmean

import numpy as np
from pytest import approx

from arcl_tune.metrics import SCENARIOS, summarise

VECTOR = [[90], [60, 80], [50, 85, 70]]


def scores(clean, classes=None, robust=None):
    kinds = {"clean": clean, "robust": robust or clean}
    matrices = {f"val/{s}/{kind}": matrix for s in SCENARIOS for kind, matrix in kinds.items()}
    found = summarise(matrices, "val", classes)
    return {name.removeprefix("val/class_il/"): value for name, value in found.items()}


def test_aia_and_bwt_of_the_reference_vector():
    found = scores(VECTOR, robust=[[10], [20, 30], [40, 20, 0]])
    assert (found["clean_aia"], found["clean_bwt"]) == approx((76.111, -17.5), abs=5e-4)
    assert (found["robust_aia"], found["robust_bwt"]) == approx((55 / 3, 10))


def test_bwt_starts_from_a_tasks_own_end_and_forgetting_from_its_best():
    found = scores([[50], [90, 80], [60, 80, 70]])
    assert (found["clean_bwt"], found["clean_forgetting"]) == (5, 15)


def test_one_evaluation_has_neither_aia_nor_bwt():
    assert not [name for name in scores(VECTOR[-1:]) if name.endswith(("aia", "bwt"))]


def test_unequal_tasks_give_the_pooled_accuracy_of_balanced_data():
    classes, generator = [50, 10, 25, 15], np.random.default_rng(0)
    verdicts = [
        [generator.random(20 * size) < generator.random() for size in classes[: task + 1]]
        for task in range(4)
    ]
    pooled = [100 * np.concatenate(row).mean() for row in verdicts]
    matrix = [[100 * each.mean() for each in row] for row in verdicts]
    found, plain = scores(matrix, classes), scores(matrix)
    assert found["clean_faa"] == approx(pooled[-1]) != plain["clean_faa"]
    assert found["balanced_faa"] == approx(pooled[-1])
    assert found["robust_aia"] == approx(np.mean(pooled))
    for name in ("clean_bwt", "clean_forgetting", "clean_learning"):
        assert found[name] == plain[name]


def test_equal_sizes_give_the_plain_mean_to_the_last_bit():
    for generator in map(np.random.default_rng, range(50)):
        matrix = [generator.uniform(0, 100, task + 1).tolist() for task in range(5)]
        assert scores(matrix, [7] * 5) == scores(matrix)
        assert scores(matrix)["clean_faa"] == fmean(matrix[-1])
