"""Strong attacks against linear classifiers, whose robust accuracy has a closed form."""

import sys

import numpy as np
import pytest
import torch
from pytest import approx

from arcl_tune.core.attacks.gradient_free import rays
from arcl_tune.core.attacks.pgd import Pgd
from arcl_tune.core.attacks.scoring import Sample, stratified_rows
from arcl_tune.core.attacks.stages import OutOfBounds, Target
from arcl_tune.core.evaluation import Classifier

EPS, FIRST = 0.06, 3  # the attacked classes are a slice from the middle of a wider head


class Linear:
    def __init__(self, classes, count=60):
        generator = torch.Generator().manual_seed(classes)
        centres = 0.3 + 0.4 * torch.rand(classes + 2 * FIRST, 27, generator=generator)
        self.weights, self.biases = 8 * centres, -4 * centres.square().sum(dim=1)
        self.allowed = range(FIRST, FIRST + classes)
        self.labels = FIRST + torch.arange(count) % classes
        noise = 0.15 * torch.randn(count, 27, generator=generator)
        images = (centres[self.labels] + noise).clamp(0, 1).view(count, 3, 3, 3)
        self.images = images.contiguous(memory_format=torch.channels_last)

    def __call__(self, images):
        kernels = self.weights.view(-1, 3, 3, 3).contiguous(memory_format=torch.channels_last)
        return torch.conv2d(images, kernels, self.biases).flatten(1)

    def exactly_robust(self, eps=EPS):
        def beats(x, y, rival):
            gap = self.weights[y] - self.weights[rival]
            return gap @ (x - eps * gap.sign()).clamp(0, 1) + self.biases[y] > self.biases[rival]

        pairs = zip(self.images.flatten(1), self.labels, strict=True)
        return torch.tensor([all(beats(x, y, r) for r in self.allowed if r != y) for x, y in pairs])

    def target(self, model=None, v=0):
        offsets = torch.zeros(len(self.biases)) + v
        return Target(Classifier(model or self), self.allowed, Pgd(EPS, EPS / 4, 20), offsets)

    def survivors(self, attack, without=None, **options):
        target, alive = self.target(**options), self.exactly_robust(eps=0)
        stages = target.stages(attack)
        if without:
            del stages[without]
        for stage in stages.values():
            alive[alive.clone()] = ~target.breaks(stage, self.images[alive], self.labels[alive], 0)
        return alive


@pytest.mark.parametrize("classes", [2, 3, 4, 10])
def test_autoattack_is_exact_and_no_attack_claims_more(classes):
    linear = Linear(classes)
    exact, clean = linear.exactly_robust(), linear.exactly_robust(eps=0)
    assert 0 < exact.sum() < clean.sum() - 5
    # Three and four classes differ only in their DLR stage, and Square is the slowest stage.
    without = "square" if classes in (3, 4) else None
    assert torch.equal(linear.survivors("autoattack", without), exact)
    for attack in ("pgd", "rays"):
        survivors = linear.survivors(attack)
        assert survivors[exact].all()
        assert survivors.sum() - exact.sum() < 0.4 * (clean.sum() - exact.sum())


def test_autoattack_leaves_the_generator_and_the_trace_function_alone():
    linear = Linear(4, count=4)
    target, before, tracer = linear.target(), torch.get_rng_state(), sys.gettrace()
    sys.settrace(mine := lambda *arguments: None)
    try:
        target.breaks(target.stages("autoattack")["apgd-ce"], linear.images, linear.labels, 0)
        assert sys.gettrace() is mine and torch.equal(before, torch.get_rng_state())
    finally:
        sys.settrace(tracer)


def test_rays_keeps_to_its_budget_for_each_example():
    linear, calls = Linear(2, count=1), []

    def model(images):
        calls.append(len(images))
        return linear.target().scores(images)

    found = rays(model, linear.images, linear.labels - FIRST, eps=1e-4, budget=50)
    assert sum(calls) == 50 and torch.equal(found, linear.images)


def test_the_adaptive_attack_aims_at_calibrated_logits_but_is_judged_on_raw_ones():
    linear = Linear(10, count=200)
    plain = linear.survivors("pgd", v=-30 * (torch.arange(16) == FIRST))
    assert torch.equal(linear.survivors("adaptive"), plain)
    misled = linear.survivors("adaptive", v=-30 * (torch.arange(16) == FIRST))
    assert misled[linear.exactly_robust()].all() and misled.sum() > plain.sum() + 10


def test_masked_gradients_are_flagged_and_honest_ones_are_not():
    linear = Linear(2)
    sample = Sample(np.arange(60), np.zeros(60))

    def signs(model):
        pgd, black_box = (
            {"any": np.flatnonzero(~linear.survivors(name, model=model))}
            for name in ("pgd", "rays")
        )
        return list(sample.warnings("rays", black_box, pgd))

    assert signs(linear) == []
    (sign,) = signs(lambda images: linear(2 * images.detach() - images))  # a reversed gradient
    assert "reads only labels, beats PGD-20" in sign
    assert "Square" in next(
        iter(sample.warnings("autoattack", {"square": [1, 2]}, {"pgd": [1, 2]}))
    )


@pytest.mark.parametrize("shift", [EPS + 1e-4, torch.nan, "beyond white"])
def test_an_image_outside_the_threat_model_is_an_error(shift):
    linear = Linear(2, count=2)
    images = torch.full_like(linear.images, 0.99 if shift == "beyond white" else 0.5)
    shift = 0.02 if shift == "beyond white" else shift
    with pytest.raises(OutOfBounds):
        linear.target().breaks(lambda x, y, seed: x + shift, images, linear.labels, 0)


def test_a_subset_is_stratified_nested_and_the_same_in_any_class_order():
    labels = np.repeat([0, 1, 2], [200, 100, 2])
    small, large = stratified_rows(labels, 3), stratified_rows(labels, 31)
    assert labels[small].tolist() == [0, 1, 2] and np.bincount(labels[large]).tolist() == [
        20,
        10,
        1,
    ]
    assert set(small) < set(large) and np.array_equal(large, stratified_rows(2 - labels, 31))


def test_the_worst_case_is_taken_example_by_example_and_averaged_over_tasks():
    sample = Sample(rows=np.arange(6), tasks=np.array([0, 0, 0, 0, 1, 1]))
    first, second = {"clean": [0], "a": [1]}, {"clean": [0], "b": [2, 4, 99]}
    assert (sample.faa(first), sample.faa(second)) == (75, 50)
    assert sample.faa(first, second) == approx((25 + 50) / 2)


def test_rays_attacks_a_batch_as_it_does_each_image_alone_with_one_pass_a_query():
    linear, calls = Linear(2, count=6), []

    def attack(rows):
        def model(images):
            calls.append(len(images))
            return linear.target().scores(images)

        return rays(model, linear.images[rows], linear.labels[rows] - FIRST, 0.1, budget=150)

    together = attack(slice(None))
    assert len(calls) == 150 and (together != linear.images).any()
    assert torch.equal(together, torch.cat([attack([row]) for row in range(6)]))
