"""FAT, LBGAT, SCORE, MART and N-FGSM."""

import copy

import pytest
import torch
from pytest import approx
from torch.nn import functional

from arcl_tune.config.defenses import FatSettings, MartSettings, NFgsmSettings
from arcl_tune.core.attacks.pgd import Pgd
from arcl_tune.core.batches import Batch
from arcl_tune.core.defenses.base import Adversary, Outputs
from arcl_tune.core.defenses.fat import Fat
from arcl_tune.core.defenses.mart import Mart
from arcl_tune.core.defenses.n_fgsm import NFgsm
from tests.core.helpers import TINY, TINY_RESNET, fitted, in_task, start


@pytest.mark.parametrize(
    ("extra_steps", "offset", "first_ends_at"), [(0, 0, 0.49), (2, 0, 0.45), (0, -0.06, 0.43)]
)
def test_fat_stops_each_example_where_it_is_first_misclassified(extra_steps, offset, first_ends_at):
    """Class 1 wins where the mean pixel exceeds 0.5 + offset, and each step lowers it by 0.02."""

    def model(images):
        brightness = images.mean(dim=(1, 2, 3))
        return torch.stack([torch.full_like(brightness, 0.5), brightness], dim=1)

    images = torch.tensor([0.55, 0.95, 0.3]).view(3, 1, 1, 1).repeat(1, 1, 200, 200)
    pgd = Pgd(0.25, 0.02, 10)
    fat = Fat(FatSettings(name="fat", extra_steps=extra_steps), None)
    noise = fat.noise(pgd, images, torch.Generator().manual_seed(0))
    noise[:3] = 0
    labels = torch.ones(3, dtype=torch.long)
    attacked = fat.attack(Adversary(pgd, model, images, labels, noise, torch.tensor([0, offset])))
    expected = [first_ends_at, 0.75, 0.3 - 0.02 * extra_steps]
    assert attacked.images.mean(dim=(1, 2, 3)).tolist() == approx(expected, abs=1e-3)
    assert (attacked.logits.argmax(dim=2) == 0).sum(dim=0).tolist() == [7, 0, 10]  # RAER's k


def test_lbgats_guide_is_an_undefended_er_network():
    guide = fitted(TINY | {"defense.name": "lbgat", "threat.train_steps": 1}).state_dict()["guide"]
    undefended = fitted(TINY | {"defense.name": "none"}).network.state_dict()
    assert all(torch.allclose(guide[name], undefended[name], atol=1e-6) for name in guide)


def test_the_lbgat_loss_calibrates_the_softmax_but_not_the_distance_to_the_guide():
    values = {"defense.name": "lbgat", "defense.w_guide": 3, "threat.eps": 0, "aflc.enabled": True}
    trainer, batch = in_task(TINY | values, 2)
    guide = copy.deepcopy(trainer.network)
    guide.load_state_dict(trainer.state_dict()["guide"])
    with torch.no_grad():
        trainer.network.head.bias += torch.arange(10)
    logits = trainer.network(batch.images)
    expected = functional.cross_entropy(logits - trainer.robust_loss.v, batch.labels)
    expected += 3 * functional.mse_loss(logits, guide(batch.images))
    assert trainer.robust_loss(batch).losses.mean().item() == approx(expected.item(), rel=1e-5)


def test_scores_attack_uses_batch_statistics_and_leaves_no_trace():
    trainer = start(TINY_RESNET | {"defense.name": "score", "threat.train_steps": 3})
    network, batch = trainer.network, trainer.learner.run.images.batch(torch.arange(8).numpy())
    before = copy.deepcopy(network.state_dict())
    attacked = trainer.robust_loss.perturb(batch).images
    assert all(torch.equal(value, before[name]) for name, value in network.state_dict().items())
    assert all(weight.grad is None for weight in network.parameters())

    def gap(images):
        return (network(images).softmax(1) - network(batch.images).softmax(1)).square().sum()

    noise = (attacked - batch.images).roll(1, dims=0)
    assert gap(attacked) > 1.5 * gap((batch.images + noise).clamp(0, 1))
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.running_mean += 5
    trainer.learner.run.streams.move_to(0, 0)
    assert torch.equal(trainer.robust_loss.perturb(batch).images, attacked)


def mart(clean, adversarial, labels, offset=0):
    batch = Batch(None, torch.tensor(labels), None)
    raw = lambda: clean, lambda: adversarial
    outputs = Outputs(batch, adversarial, None, lambda logits: logits - offset, *raw, None)
    return Mart(MartSettings(name="mart"), None).losses(outputs)


def test_marts_vector_also_under_a_calibration():
    clean, adversarial = torch.tensor([[[0.7, 0.2, 0.1]], [[0.4, 0.5, 0.1]]]).log()
    v = torch.tensor([3.0, -1, 0.5])
    assert mart(clean, adversarial, [0]).item() == approx(1.92215, abs=1e-5)
    assert mart(clean + v, adversarial + v, [0], v).item() == approx(1.92215, abs=1e-5)


def test_mart_stays_finite_when_the_rival_is_certain():
    logits = torch.tensor([[0.0, 200, -1e4]], requires_grad=True)
    loss = mart(logits, logits, [0])
    loss.backward()
    assert loss.item() == approx(400) and logits.grad.tolist() == [[-2, 2, 0]]


def test_marts_rival_is_neither_class_of_a_mixed_image():
    logits = torch.tensor([[0.4, 0.5, 0.1]]).log()
    expected = -(0.75 * logits[0, 0] + 0.25 * logits[0, 1]) - torch.tensor(0.9).log()
    assert mart(logits, logits, [[0.75, 0.25, 0]]).item() == approx(expected.item())
    two = torch.zeros(1, 2)
    assert mart(two, two, [[0.75, 0.25]]).item() == approx(0.693147)


def test_n_fgsm_steps_once_from_noise_of_twice_eps_and_is_clipped_but_not_projected():
    weights = torch.tensor([1.0, -1]).repeat(5000).view(1, 1, 100, 100)

    def model(images):
        return (images * weights).mean(dim=(1, 2, 3))[:, None] * torch.tensor([0, 1])

    images = torch.tensor([0.5, 0.95]).view(2, 1, 1, 1).repeat(1, 1, 100, 100)
    pgd, defense = Pgd(0.1, 0.025, 1), NFgsm(NFgsmSettings(name="n_fgsm"), None)
    noise = defense.noise(pgd, images, torch.Generator().manual_seed(0))
    labels = torch.zeros(2, dtype=torch.long)
    attacked = defense.attack(Adversary(pgd, model, images, labels, noise, torch.zeros(2)))
    assert [float(end) for end in noise.aminmax()] == approx([-0.2, 0.2], abs=1e-3)
    noisy = (images + noise).clamp(0, 1)
    assert torch.allclose(attacked.images, (noisy + 0.1 * weights).clamp(0, 1))
    assert torch.allclose(attacked.logits, model(noisy)[None])


def test_n_fgsm_takes_one_step_in_a_run_and_rho_follows():
    trainer = start(TINY | {"defense.name": "n_fgsm", "raer.enabled": True})
    assert (trainer.settings.threat.train_steps, trainer.settings.raer.rho) == (1, 1)
    trainer.train_epoch()
    assert 0 < trainer.memory.admitted.sum() < trainer.memory.offered.sum()


def test_fats_noise_does_not_swamp_an_l2_step_on_large_images():
    direction = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    direction /= direction.norm()

    def model(images):
        return ((images - 0.5) * direction).sum(dim=(1, 2, 3))[:, None] * torch.tensor([0, 1])

    images, pgd = torch.full_like(direction, 0.5), Pgd(0.5, 0.06, 10, "l2")
    fat = Fat(FatSettings(name="fat", extra_steps=10), None)
    noise = fat.noise(pgd, images, torch.Generator().manual_seed(1))
    noise[:1] = 0
    adversary = Adversary(pgd, model, images, torch.tensor([0]), noise, torch.zeros(2))
    assert model(fat.attack(adversary).images)[0, 1] == approx(0.5, rel=0.01)
