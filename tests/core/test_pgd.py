"""PGD, the evaluation that uses it, and the frozen network that it attacks."""

import copy

import numpy as np
import pytest
import torch
from pytest import approx
from torch.nn import functional

from arcl_tune.config.threats import ThreatSettings
from arcl_tune.core.attacks.pgd import Pgd, cross_entropy_ascent, kl_divergence
from arcl_tune.core.batches import DeviceImages
from arcl_tune.core.data.arrays import ImageSet
from arcl_tune.core.defenses.base import Adversary, small_noise
from arcl_tune.core.evaluation import Classifier, accuracies, evaluate
from arcl_tune.core.network import FrozenNetwork
from tests.core.helpers import CPU, TINY_RESNET, fitted, start

PGD = Pgd(eps=0.1, step_size=0.025, steps=10)


def seeded():
    return torch.Generator().manual_seed(0)


def accuracy_rows(model, images, tasks, threat, generator):
    return accuracies(evaluate(model, images, tasks, threat, generator), images, tasks)


def random_images(count=8):
    return torch.rand(count, 1, 8, 8, generator=seeded())


@pytest.fixture(scope="module")
def resnet():
    return fitted(TINY_RESNET).network


@pytest.mark.parametrize("confidence", [1, 1000])
def test_evaluation_matches_the_exact_robust_accuracy_of_a_linear_model(confidence):
    """At confidence 1000, cross-entropy's own gradient is zero in float32."""
    generator = np.random.default_rng(0)
    labels = np.arange(400) % 4
    centres = generator.uniform(0.3, 0.7, (4, 16))
    pixels = np.rint(255 * (centres[labels] + generator.normal(0, 0.15, (400, 16))).clip(0, 1))
    weights, bias, eps = 2 * centres, -(centres**2).sum(axis=1), 0.05

    def exact(task, rivals, eps):
        """The share of a task's examples that beat each rival all over their ε-box."""
        survives = []
        for x, y in zip(pixels / 255, labels, strict=True):
            if y in task:
                gaps = [(weights[y] - weights[r], bias[y] - bias[r]) for r in rivals if r != y]
                survives.append(all(w @ (x - eps * np.sign(w)).clip(0, 1) + b > 0 for w, b in gaps))
        return 100 * np.mean(survives)

    def model(images):
        return confidence * (
            images.flatten(1) @ torch.tensor(weights).float().T + torch.tensor(bias)
        )

    images = DeviceImages(
        ImageSet(pixels.astype(np.uint8).reshape(-1, 4, 4, 1), labels), CPU, "none"
    )
    tasks = [range(2), range(2, 4)]
    rows = accuracy_rows(Classifier(model), images, tasks, ThreatSettings(eps=eps), seeded())
    for j, task in enumerate(tasks):
        assert rows["task_il/clean"][j] == approx(exact(task, task, 0))
        assert rows["class_il/clean"][j] == approx(exact(task, range(4), 0))
        assert rows["task_il/robust"][j] == approx(exact(task, task, eps))
        floor = exact(task, range(4), eps)
        # Among several rivals, untargeted PGD is not exact.
        assert floor - 1e-9 <= rows["class_il/robust"][j] < (floor + rows["class_il/clean"][j]) / 2
        assert floor < rows["class_il/clean"][j] - 10
    first_only = accuracy_rows(
        Classifier(model), images, tasks[:1], ThreatSettings(eps=eps), seeded()
    )
    assert first_only["class_il/clean"] == rows["task_il/clean"][:1]  # unseen classes cannot win


@pytest.fixture(scope="module")
def undefended():
    return fitted({"learner.name": "joint", "defense.name": "none", "train.epochs": 4})


@pytest.mark.parametrize("steps", [1, 20])
def test_dropping_fallen_images_spares_work_and_no_image(undefended, steps):
    network, batch = undefended.network.double().eval(), undefended.scored.batch(np.arange(300))
    images, labels, seen = batch.images.double(), batch.labels, []

    def model(inputs):
        seen.append(len(inputs))
        return network.head(network.backbone(network.normalise(inputs))[0])

    pgd = Pgd(0.12, 0.03, steps)
    noise = pgd.uniform_noise(images, seeded())
    attacked = pgd(model, images, noise, cross_entropy_ascent(labels))
    iterates = torch.cat([attacked.logits, model(attacked.images)[None]])
    is_correct = iterates.argmax(dim=2) == labels
    expected = is_correct.all(dim=0).nonzero()[:, 0]
    assert 10 < len(expected) < 290
    seen.clear()
    left = pgd.survivors(model, images, noise, labels, cross_entropy_ascent, 64)
    assert torch.equal(left, expected)
    assert sum(seen) == 300 + is_correct.cumprod(dim=0)[:-1].sum() and max(seen) == 64


def test_the_objective_has_the_gradient_direction_of_cross_entropy():
    logits = torch.randn(20, 5, generator=seeded(), dtype=torch.float64, requires_grad=True)
    labels = torch.arange(20) % 5
    (ours,) = torch.autograd.grad(cross_entropy_ascent(labels)(logits).sum(), logits)
    (theirs,) = torch.autograd.grad(functional.cross_entropy(logits, labels), logits)
    assert torch.allclose(functional.normalize(ours), functional.normalize(theirs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_attack_stays_in_bounds_and_leaves_the_network_alone(resnet, dtype):
    before = copy.deepcopy(resnet.state_dict())
    images = random_images()
    noise = PGD.uniform_noise(images, seeded())
    adversary = Adversary(PGD, FrozenNetwork(resnet, dtype), images, torch.arange(8), noise, None)
    attacked = adversary.raise_cross_entropy().images
    assert attacked.dtype == torch.float32 and not attacked.requires_grad
    assert (attacked - images).abs().max().item() == approx(0.1, abs=1e-6)
    assert attacked.min() >= 0 and attacked.max() <= 1
    assert resnet.training and all(weight.grad is None for weight in resnet.parameters())
    assert all(torch.equal(value, before[name]) for name, value in resnet.state_dict().items())


def test_the_trades_attack_is_as_strong_in_bfloat16(resnet):
    images, exact = random_images(32), FrozenNetwork(resnet, torch.float32)
    divergences = []
    for dtype in (torch.float32, torch.bfloat16):
        frozen, noise = FrozenNetwork(resnet, dtype), small_noise(images, seeded())
        attacked = Adversary(PGD, frozen, images, None, noise, None).raise_divergence()
        assert ((attacked.images - images).abs().flatten(1).mean(dim=1) > 0.05).all()
        divergences.append(kl_divergence(exact(images), exact(attacked.images)).mean())
    assert divergences[1] > 0.8 * divergences[0]


def test_the_frozen_copy_follows_the_network_in_eval_mode():
    trainer = start(TINY_RESNET)
    frozen = FrozenNetwork(trainer.network, torch.float32)
    stale = frozen(random_images())
    trainer.train_epoch()
    frozen.refresh()
    expected = trainer.network.eval()(random_images())
    assert torch.allclose(frozen(random_images()), expected, atol=1e-5)
    assert not torch.allclose(stale, expected, atol=1e-3)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_the_attack_loop_never_reads_a_value_on_the_host(resnet, norm):
    """Tensors on the meta device have no values, so any read or mix with the CPU raises."""
    frozen = FrozenNetwork(copy.deepcopy(resnet).to("meta"), torch.bfloat16)
    images, labels = random_images().to("meta"), torch.arange(8, device="meta")
    attacked = Pgd(0.1, 0.05, 2, norm)(frozen, images, images, cross_entropy_ascent(labels))
    assert attacked.logits.shape == (2, 8, 10)


def test_resnet18_has_the_published_size(resnet):
    two_more_input_channels = 2 * 64 * 9
    assert sum(w.numel() for w in resnet.parameters()) + two_more_input_channels == 11_173_962
    maps = resnet.feature_maps(random_images())
    assert [tuple(m.shape[1:3]) for m in maps] == [
        *[(1, 8), (64, 8), (64, 8)],
        *[(128, 4), (256, 2), (512, 1)],
    ]
    assert all(m.min() < 0 for m in maps)  # taken before the activation
