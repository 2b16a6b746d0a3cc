"""LiDER's inputs, and its rivals against per-example loops."""

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn import functional

from arcl_tune.core.regularisers.laplace import OnlineLaplace
from arcl_tune.errors import InputError
from tests.core.helpers import TINY, TINY_RESNET, clean_scores, fitted, in_task, start

PLAIN = TINY | {"defense.name": "none", "data.eval_per_class": 1}


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


@pytest.mark.parametrize("examples", ["buffer", "stream"])
@pytest.mark.parametrize("inputs", ["clean", "adversarial"])
def test_lider_reads_the_images_that_it_is_told_to(examples, inputs, monkeypatch):
    values = {"lider.enabled": True, "lider.examples": examples, "lider.inputs": inputs}
    trainer, stream = in_task(TINY | values | {"buffer.size": 1}, 2)
    seen, feature_maps = [], trainer.network.feature_maps
    monkeypatch.setattr(
        trainer.network, "feature_maps", lambda x: feature_maps(seen.append(x) or x)
    )
    trainer.regularisers["lider"].penalty(stream)
    source = stream if examples == "stream" else trainer.memory.exemplars(np.arange(1))
    assert seen[0].shape == source.images.shape
    distance = (seen[0] - source.images).abs().max().item()
    assert distance == approx(0.15 if inputs == "adversarial" else 0, abs=1e-6)


def test_ewc_accumulates_the_fisher_diagonal_and_pulls_towards_the_last_task():
    trainer = start(PLAIN | {"ewc.enabled": True, "ewc.weight": 7, "ewc.decay": 0.5})
    weights, fisher = list(trainer.network.parameters()), 0
    for _ in range(2):
        while not trainer.train_epoch():
            pass
        fisher, run = 0.5 * fisher, trainer.learner.run
        for row in run.task_rows:
            one = run.images.batch(np.array([row]))
            likelihood = trainer.network(one.images).softmax(dim=1)[0, one.labels[0]]
            slope = flat(torch.autograd.grad(likelihood.log(), weights))
            fisher = fisher + likelihood.item() * slope**2 / len(run.task_rows)
    anchor = flat(weights).detach()
    trainer.train_epoch()
    expected = 7 * (fisher * (flat(weights) - anchor) ** 2).sum().item()
    assert expected > 0
    assert trainer.regularisers["ewc"].penalty(None).item() == approx(expected, rel=1e-4)


class Linear(nn.Module):
    """Layers for which the Kronecker factors are exact when every image is the same."""

    def __init__(self, groups):
        super().__init__()
        self.conv = nn.Conv2d(2, 4, 8, groups=groups)

    def forward(self, images):
        return self.conv(torch.cat([images, images.flip(2)], dim=1)).flatten(1).mul_(1), []


@pytest.mark.parametrize("layer", ["head", "backbone.conv"])
@pytest.mark.parametrize("groups", [1, 2])
def test_laplace_is_the_second_order_change_in_the_predictions(layer, groups):
    """½ Δᵀ F Δ is the KL divergence from the old softmax to the new one, for a small Δ."""
    trainer = start(PLAIN | {"laplace.enabled": True, "laplace.weight": 3})
    run, network = trainer.learner.run, trainer.network
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network.backbone, network.head = Linear(groups), nn.Linear(4, 10)
        shifts = [0.003 * torch.randn_like(w) for w in network.get_submodule(layer).parameters()]
    run.batch_size, run.images.rows_of = 5000, lambda classes: np.zeros(20_000, dtype=np.int64)
    laplace = OnlineLaplace(trainer.settings.laplace, run)
    assert laplace.penalty(None) is None
    laplace.end_task()
    laplace.end_task()  # a second task like the first doubles the penalty
    image = run.images.batch(np.zeros(1, dtype=np.int64)).images
    before = network(image).detach().double().log_softmax(dim=1)
    weights = list(network.get_submodule(layer).parameters())
    with torch.no_grad():
        for weight, shift in zip(weights, shifts, strict=True):
            if layer != "head" and groups == 2:
                shift[2:] = 0  # the factors leave out what two groups share
            weight += shift
    after = network(image).double().log_softmax(dim=1)
    expected = 3 * 2 * functional.kl_div(after, before, reduction="sum", log_target=True)
    penalty = laplace.penalty(None)
    assert penalty.item() == approx(expected.item(), rel=0.05)
    slope = flat(torch.autograd.grad(penalty, weights)) @ flat(shifts)
    assert slope.item() == approx(2 * penalty.item(), rel=1e-3)  # as for any quadratic form


@pytest.mark.parametrize("rival", ["ewc", "laplace"])
def test_a_larger_weight_preserves_more_of_the_first_task(rival, device):
    def first_tasks_loss(weight):
        values = {"learner.name": "sgd", f"{rival}.enabled": True, f"{rival}.weight": weight}
        trainer = start(PLAIN | values | {"train.epochs": 8, "train.lr": 0.03}, device=device)
        run = trainer.learner.run
        first_task = run.images.batch(run.task_rows)
        while len(trainer.results) < 2:
            trainer.train_epoch()
        return functional.cross_entropy(trainer.network(first_task.images), first_task.labels)

    none, some, most = map(first_tasks_loss, (0, 1, 10))
    assert none > some > most


def test_stable_sgd_drops_out_in_training_only():
    trainer = start(TINY_RESNET | {"ssgd.enabled": True})
    images = torch.rand(4, 1, 8, 8)
    assert not torch.equal(trainer.network(images), trainer.network(images))
    deployed = trainer.learner.classifier().scores(images)
    assert torch.allclose(trainer.network.eval()(images), deployed, atol=1e-5)


@pytest.mark.parametrize("rival", ["ssgd", "ewc", "laplace"])
def test_a_rivals_defaults_leave_replay_working(rival, device):
    values = {"learner.name": "er_ace", "defense.name": "none", f"{rival}.enabled": True}
    values |= {"buffer.size": 50, "data.train_per_class": 60, "data.eval_per_class": 10}
    assert clean_scores(fitted(values, device=device))["clean_faa"] > 30


def test_laplace_refuses_factors_that_would_fill_the_memory():
    np.savez(
        "large.npz",
        **{f"x_{p}": np.ones((20, 84, 84)) for p in ("train", "test")},
        **{f"y_{p}": np.arange(20) % 10 for p in ("train", "test")},
    )
    with pytest.raises(InputError, match="laplace would keep 51 GB"):
        start({"data.name": "npz", "data.path": "large.npz", "laplace.enabled": True})
