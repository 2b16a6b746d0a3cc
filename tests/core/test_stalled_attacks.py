"""Classifiers whose gradients mislead PGD, against a linear model's exact robust accuracy."""

import numpy as np
import pytest
import torch

from arcl_tune.config.threats import ThreatSettings
from arcl_tune.core.attacks.pgd import Pgd
from arcl_tune.core.attacks.stages import Target
from arcl_tune.core.batches import DeviceImages
from arcl_tune.core.data.arrays import ImageSet
from arcl_tune.core.evaluation import Classifier, evaluate, stalls
from tests.core.helpers import CPU

EPS = 16 / 255
GENERATOR = np.random.default_rng(0)
LABELS = np.arange(200) % 2
CENTRES = GENERATOR.uniform(0.35, 0.65, (2, 16))
PIXELS = np.rint(255 * (CENTRES[LABELS] + GENERATOR.normal(0, 0.1, (200, 16))).clip(0, 1))
IMAGES = DeviceImages(ImageSet(PIXELS.astype(np.uint8).reshape(-1, 4, 4, 1), LABELS), CPU, "none")
WEIGHTS, BIASES = 2 * CENTRES, -(CENTRES**2).sum(axis=1)


def linear(images):
    return images.flatten(1) @ torch.tensor(WEIGHTS).float().T + torch.tensor(BIASES).float()


def rounding(images):
    return linear((images * 255).round() / 255)


def not_finite(images):
    return linear(images + (images - images).sqrt())


def exact(eps):
    gaps = WEIGHTS[LABELS] - WEIGHTS[1 - LABELS]
    nearest = (PIXELS / 255 - eps * np.sign(gaps)).clip(0, 1)
    return (gaps * nearest).sum(axis=1) + BIASES[LABELS] - BIASES[1 - LABELS] > 0


def verdicts_of(scores, eps=EPS, tasks=(range(2),)):
    classifier = Classifier(scores).on_log_scale(IMAGES.batch(np.arange(8)).images)
    generator = torch.Generator().manual_seed(0)
    return evaluate(classifier, IMAGES, list(tasks), ThreatSettings(eps=eps), generator)


def is_nearly_exact(robust):
    breakable = exact(0).sum() - exact(EPS).sum()
    assert breakable > 40
    return robust[exact(EPS)].all() and robust.sum() - exact(EPS).sum() <= 0.1 * breakable


@pytest.mark.parametrize("scores", [rounding, not_finite])
def test_images_without_a_gradient_are_attacked_without_one_and_counted(scores):
    verdicts = verdicts_of(scores)
    assert is_nearly_exact(robust := verdicts["class_il/robust"])
    found = stalls(verdicts)["class_il"]
    assert found["robust"] == robust.sum() and 0.9 * exact(0).sum() < found["images"]


def test_the_pgd_of_an_evaluation_has_the_same_fallback():
    target = Target(Classifier(rounding), range(2), Pgd(EPS, EPS / 4, 20), torch.zeros(2))
    batch = IMAGES.batch(np.arange(200))
    broken = target.breaks(target.stages("pgd")["pgd"], batch.images, batch.labels, seed=0)
    assert is_nearly_exact(~broken.numpy())


def test_saturated_probabilities_are_attacked_as_their_logits_are():
    verdicts = verdicts_of(lambda images: (60 * linear(images)).softmax(dim=1))
    assert np.array_equal(verdicts["class_il/robust"], exact(EPS)) and not stalls(verdicts)


def test_probabilities_that_underflow_are_attacked_without_a_gradient():
    verdicts = verdicts_of(lambda images: (1e5 * linear(images)).softmax(dim=1))
    assert is_nearly_exact(verdicts["class_il/robust"]) and stalls(verdicts)


def test_nothing_stalls_with_a_gradient_or_with_nothing_to_attack():
    assert not stalls(verdicts_of(linear))
    assert not stalls(verdicts_of(rounding, eps=0))
    assert list(stalls(verdicts_of(rounding, tasks=(range(1), range(1, 2))))) == ["class_il"]
