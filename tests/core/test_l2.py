"""Attacks under L2, against linear classifiers whose robust accuracy has a closed form."""

import pytest
import torch
from pytest import approx

from arcl_tune.config.threats import ThreatSettings
from arcl_tune.core.attacks.gradient_free import without_gradients
from arcl_tune.core.attacks.pgd import Pgd, cross_entropy_ascent
from arcl_tune.core.attacks.stages import OutOfBounds, Target
from arcl_tune.core.batches import Batch
from arcl_tune.core.diagnostics.smoothness import margin_surfaces
from arcl_tune.core.evaluation import Classifier, accuracies, evaluate, pgd_20
from tests.core.helpers import fitted, robust_faa

EPS = 0.2
PGD = pgd_20(ThreatSettings(norm="l2", eps=EPS))


def seeded(device="cpu"):
    return torch.Generator(device).manual_seed(0)


def lengths(changes):
    return changes.flatten(1).double().square().sum(dim=1).sqrt()


class Linear:
    """Every pixel lies more than ε from 0 and 1, so the closed form without the box is exact."""

    def __init__(self, classes, count=60, shape=(1, 8, 8)):
        generator, size = seeded(), torch.Size(shape).numel()
        centres = 0.5 + 0.06 * torch.randn(classes, size, generator=generator)
        self.weights, self.biases = 20 * centres, -10 * centres.square().sum(dim=1)
        self.labels = torch.arange(count) % classes
        noise = 0.15 * torch.randn(count, size, generator=generator)
        self.images = (centres[self.labels] + noise).clamp(EPS, 1 - EPS).view(count, *shape)

    def __call__(self, images):
        return images.flatten(1) @ self.weights.T + self.biases

    def exactly_robust(self, eps=EPS):
        logits = self(self.images)
        margins = logits.gather(1, self.labels[:, None]) - logits
        reach = eps * (self.weights[self.labels, None] - self.weights).norm(dim=2)
        return (margins >= reach).all(dim=1)

    def target(self, model=None):
        classes = len(self.biases)
        return Target(Classifier(model or self), range(classes), PGD, torch.zeros(classes))

    def survivors(self, attack, model=None, without=None):
        target, alive = self.target(model), self.exactly_robust(eps=0)
        for name, stage in target.stages(attack).items():
            if name != without:
                attacked = self.images[alive], self.labels[alive]
                alive[alive.clone()] = ~target.breaks(stage, *attacked, 0)
        return alive


@pytest.mark.parametrize("classes", [2, 3, 10])
def test_autoattack_matches_the_closed_form_and_pgd_never_falls_below_it(classes):
    linear = Linear(classes)
    exact, clean = linear.exactly_robust(), linear.exactly_robust(eps=0)
    assert 0 < exact.sum() < clean.sum() - 5
    # Square is the slowest stage, and is the same for any number of classes.
    assert torch.equal(linear.survivors("autoattack", without=classes > 2 and "square"), exact)
    noise = PGD.uniform_noise(linear.images, seeded())
    left = PGD.survivors(linear, linear.images, noise, linear.labels, cross_entropy_ascent, 16)
    in_training = torch.zeros_like(exact).index_fill_(0, left, True) & clean
    for survivors in (in_training, linear.survivors("pgd")):
        assert survivors[exact].all()
        assert survivors.sum() - exact.sum() <= 0.2 * (clean.sum() - exact.sum())


@pytest.mark.parametrize("shape", [(3, 4, 4), (1, 8, 8), (1, 12, 12), (1, 24, 24), (1, 32, 48)])
def test_square_attacks_images_of_any_shape(shape):
    def model(images):  # nearly any change is misclassified
        lead = lengths(images - 0.5).float() - EPS / 10
        return torch.stack([-lead, lead], dim=1)

    target = Target(Classifier(model), range(2), PGD, torch.zeros(2))
    attacked = torch.full([2, *shape], 0.5), torch.tensor([0, 0]), 0
    assert target.breaks(target.stages("autoattack")["square"], *attacked).all()


@pytest.mark.parametrize("scale", [1e-42, 1e-25, 1, 1e30])
def test_a_step_has_its_length_whatever_the_size_of_the_gradient(scale, device):
    images = torch.full([2, 1, 1, 2], 0.5, device=device)
    weights = scale * torch.tensor([[3.0, -4.0], [0.0, 0.0]], device=device)
    attacked = Pgd(1, 0.1, 1, "l2")(
        lambda x: x.flatten(1), images, 0 * images, lambda x: (x * weights).sum(dim=1)
    )
    assert attacked.images.flatten().tolist() == approx([0.56, 0.42, 0.5, 0.5], abs=1e-4)


@pytest.mark.parametrize("eps", [0, 0.5, 3])
def test_the_attack_ends_in_the_ball_and_among_valid_pixels(eps):
    linear, pgd = Linear(2), Pgd(eps, eps / 4, 20, "l2")
    noise = pgd.uniform_noise(linear.images, seeded())
    found = pgd(linear, linear.images, noise, cross_entropy_ascent(linear.labels)).images
    assert lengths(found - linear.images).tolist() == approx([eps] * 60, rel=0.05)
    assert lengths(found - linear.images).max() <= eps + 1e-6
    assert found.min() >= 0 and found.max() <= 1


def test_the_start_is_a_random_direction_at_a_uniform_radius():
    noise = PGD.uniform_noise(torch.empty(4000, 3, 4, 4), seeded())
    quartiles = lengths(noise).float().quantile(torch.linspace(0, 1, 5)) / EPS
    assert quartiles.tolist() == approx([0, 0.25, 0.5, 0.75, 1], abs=0.03)
    assert noise.mean(dim=0).abs().max() < 0.01 * EPS


def test_a_model_without_a_gradient_is_attacked_within_the_ball():
    linear = Linear(2, count=200)
    exact, clean = linear.exactly_robust(), linear.exactly_robust(eps=0)
    survivors = linear.survivors("pgd", lambda images: linear(images.detach() + 0 * images))
    assert survivors[exact].all()
    assert survivors.sum() - exact.sum() < 0.1 * (clean.sum() - exact.sum())


def test_the_attack_without_gradients_finds_a_single_pixel_that_matters():
    def model(images):  # the best change within the largest box is only ε/8
        lead = images[:, 0, 3, 5] - 0.5 - 0.9 * EPS
        return torch.stack([-lead, lead], dim=1)

    images, labels = torch.full([1, 1, 8, 8], 0.5), torch.tensor([0])
    found = without_gradients(model, images, labels, EPS, "l2")
    assert model(found).argmax() == 1 and lengths(found - images) <= EPS + 1e-6


def test_small_changes_to_every_pixel_can_leave_the_threat_model():
    linear = Linear(2, count=2)
    attacked = linear.images, linear.labels, 0
    linear.target().breaks(lambda x, y, seed: x + EPS / 8, *attacked)
    with pytest.raises(OutOfBounds, match="in L2"):
        linear.target().breaks(lambda x, y, seed: x + EPS / 7.9, *attacked)


def test_a_margin_surface_is_measured_in_the_norm():
    linear = Linear(2, count=2)
    batch = Batch(linear.images, linear.labels, rows=[0, 1])
    surfaces = margin_surfaces(linear, batch, torch.tensor([0, EPS]), seeded(), "l2")
    drop = EPS * (linear.weights[0] - linear.weights[1]).norm().item()
    assert (surfaces[:, 0, 0] - surfaces[:, 1, 0]).tolist() == approx([drop] * 2, rel=1e-3)


def test_l2_training_beats_no_defense_and_accuracy_falls_as_eps_grows(device):
    values = {"threat.norm": "l2", "threat.eps": 128 / 255, "threat.train_steps": 2}
    # Over five short tasks, the gain depends on the seed.
    values |= {"train.epochs": 5, "buffer.size": 200, "data.tasks": 2}
    undefended, defended = (
        fitted(values | {"defense.name": name}, device=device) for name in ("none", "at")
    )
    assert robust_faa(defended) > robust_faa(undefended) + 5
    curve, tasks = [], [range(10)]
    with defended.eval_classifier() as model:
        for eps in (0.25, 0.5, 1, 2):
            threat = ThreatSettings(norm="l2", eps=eps)
            verdicts = evaluate(model, defended.scored, tasks, threat, seeded(device))
            curve += accuracies(verdicts, defended.scored, tasks)["class_il/robust"]
    assert curve == sorted(set(curve), reverse=True) and curve[-1] < 1
