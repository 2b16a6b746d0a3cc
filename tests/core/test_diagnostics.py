"""Each analysis against an answer that is worked out another way."""

import copy

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn import functional

from arcl_tune.core.batches import Batch
from arcl_tune.core.diagnostics import flatness, smoothness
from arcl_tune.core.diagnostics.head_gradients import head_norms
from arcl_tune.core.diagnostics.samples import fixed_generator, random_signs
from arcl_tune.core.learners.xder_rpc import PolytopeHead
from arcl_tune.core.task import Task
from tests.core.helpers import (
    TINY_RESNET,
    evaluation_steps,
    finish,
    fitted,
    restored,
    same_run,
    start,
    trained,
    wave,
)

FAST = {
    "data.train_per_class": 6,
    "data.eval_per_class": 1,
    "data.tasks": 2,
    "train.epochs": 2,
    "train.batch_size": 8,
    "threat.train_steps": 2,
    "buffer.size": 20,
}
RECORDING = {"record.head_gradients": True}


def batch_of(count, classes, scale=0.1):
    images = wave((count, 1, 2, 3), 1.3, 0.7, offset=0.5, scale=scale)
    return Batch(images, torch.arange(count) % classes, np.arange(count))


def linear(weights):
    return lambda images: images.flatten(1) @ weights.T


def test_head_norms_are_those_of_the_closed_form():
    head, features, labels = nn.Linear(4, 6).double(), wave((5, 4), 1, 2), torch.arange(5)
    v = wave((6,), 3, 1)
    errors = (head(features) - v).softmax(dim=1) - functional.one_hot(labels, 6)
    rows = (errors.T @ functional.pad(features, (0, 1), value=1) / 5).detach()
    parts = {"all": rows, "past": rows[:2], "current": rows[2:4], "future": rows[4:]}
    norms = head_norms(head, features, labels, v, Task(range(2, 4), 6))
    assert norms == approx({name: part.norm().item() for name, part in parts.items()})
    assert "past" not in head_norms(head, features, labels, v, Task(range(2), 6))
    polytope = PolytopeHead(4, 6).double()
    assert head_norms(polytope, features, labels, v, Task(range(2), 6)).keys() == {"all"}


def test_the_recorded_norms_are_of_the_weights_before_the_epoch():
    values = FAST | RECORDING | {"train.batch_size": 64, "threat.eps": 0}
    trainer = start(values)
    trainer.train_epoch(), trainer.train_epoch()
    network, run = copy.deepcopy(trainer.network), trainer.learner.run
    memory = run.memory.exemplars(np.arange(20))
    trainer.train_epoch()
    for source, batch in (("stream", run.images.batch(run.task_rows)), ("memory", memory)):
        network.zero_grad()
        functional.cross_entropy(network(batch.images), batch.labels).backward()
        past = torch.cat([network.head.weight.grad[:5].flatten(), network.head.bias.grad[:5]])
        latest = trainer.recorders["head_gradients"].epochs[-1]
        assert latest[f"{source}/clean/past"] == approx(past.norm().item(), rel=1e-4)
        assert latest[f"{source}/adversarial/past"] == latest[f"{source}/clean/past"]


@pytest.mark.parametrize(
    "values",
    [
        FAST | {"aflc.enabled": True, "lider.enabled": True, "data.augment": "crop_flip"},
        FAST | {"learner.name": "xder_rpc", "ssgd.enabled": True},
        FAST | {"learner.name": "icarl"},
    ],
)
@evaluation_steps(2)
def test_recording_changes_nothing_and_survives_a_resume(values):
    unbroken = trained(values | RECORDING)
    assert same_run(unbroken, trained(values))
    broken = start(values | RECORDING)
    for _ in range(3):
        broken.train_epoch()
    resumed = finish(restored(values | RECORDING, broken))
    epochs = unbroken.recorders["head_gradients"].epochs
    assert len(epochs) == 4 and resumed.recorders["head_gradients"].epochs == epochs
    assert epochs[-1]["stream/adversarial/all"] != epochs[-1]["stream/clean/all"]


def test_recording_leaves_batchnorm_and_the_gradients_alone():
    trainer = start(TINY_RESNET | RECORDING)
    before = copy.deepcopy(trainer.network.state_dict())
    trainer.recorders["head_gradients"].begin_epoch()
    assert all(map(torch.equal, before.values(), trainer.network.state_dict().values()))
    assert all(layer.training for layer in trainer.network.modules())
    assert all(weight.grad is None for weight in trainer.network.parameters())


def test_cosines_of_linear_models():
    batch, first, second = batch_of(6, 3), wave((3, 6), 1, 2), wave((3, 6), 2, 3)

    def gradient(weights):
        errors = linear(weights)(batch.images).softmax(dim=1) - functional.one_hot(batch.labels)
        return errors @ weights

    found = smoothness.gradient_cosines(linear(first), batch, linear(second), batch)
    assert found == approx(functional.cosine_similarity(gradient(first), gradient(second)))


def test_a_saturated_model_keeps_its_direction():
    batch, weights = batch_of(4, 2), wave((2, 6), 1, 2)
    found = smoothness.gradient_cosines(linear(weights), batch, linear(1e6 * weights), batch)
    assert found == approx(torch.ones(4))


def test_membership_scores_are_the_margins_within_the_task():
    batch, weights = batch_of(6, 3), wave((5, 6), 1, 2)
    of_task = Batch(batch.images, batch.labels + 1, batch.rows)
    p = linear(weights)(batch.images)[:, 1:4].softmax(dim=1)
    own = functional.one_hot(batch.labels).bool()
    margins = p[own] - p.masked_fill(own, 0).amax(dim=1)
    scores = smoothness.membership_scores(
        linear(weights), of_task, range(1, 4), 0, fixed_generator()
    )
    assert 1 - (-scores).exp() == approx(margins)


def test_membership_scores_average_over_the_ball_and_never_tie():
    images = torch.tensor([0.5, 0.6, 0.7]).view(3, 1, 1, 1)
    batch, model = Batch(images, torch.zeros(3).long(), np.arange(3)), linear(torch.eye(2, 1) * 1e3)
    at_centre, around = (
        smoothness.membership_scores(model, batch, range(2), radius, fixed_generator())
        for radius in (0, 0.01)
    )
    assert at_centre + np.log(2) == approx(torch.tensor([500, 600, 700]))
    assert ((at_centre - around > 3) & (at_centre - around < 10)).all()  # the worst draws prevail


def test_the_surface_of_a_linear_model_is_a_plane():
    batch, weights = batch_of(2, 2), wave((2, 6), 1, 2)
    offsets = torch.linspace(-0.1, 0.1, 5).double()
    found = smoothness.margin_surfaces(linear(weights), batch, offsets, fixed_generator())
    signs = random_signs(batch.images, fixed_generator()).flatten(1)
    for label in (0, 1):
        w = weights[label] - weights[1 - label]
        centre = w @ batch.images[label].flatten()
        assert found[label] == approx(
            centre - offsets[:, None] * w.abs().sum() + offsets * (w @ signs[label])
        )


def test_weight_noise_is_relative_and_is_undone():
    weight = nn.Parameter(wave((20_000,), 1, 2, offset=3))
    original = weight.detach().clone()
    with flatness.noisy([weight], 0.2, fixed_generator()):
        relative = (weight.detach() - original) / original
    assert (relative.mean().item(), relative.std().item()) == approx((0, 0.2), abs=0.005)
    assert torch.equal(weight, original)


def test_the_trace_is_that_of_the_exact_hessian():
    whole = batch_of(7, 3, scale=0.5)
    parts = [Batch(whole.images[s], whole.labels[s], whole.rows[s]) for s in np.s_[:6, 6:]]

    def model(theta):
        return lambda x: (x.flatten(1) @ theta[:12].view(6, 2)).tanh() @ theta[12:].view(2, 3)

    theta, unused = wave((18,), 1, 2, scale=1.0).requires_grad_(), torch.ones(2).requires_grad_()
    exact = torch.autograd.functional.hessian(
        lambda t: functional.cross_entropy(model(t)(whole.images), whole.labels), theta
    ).trace()
    found = flatness.trace_estimates(model(theta), [theta, unused], parts, 1000, fixed_generator())
    error = found.std() / 1000**0.5
    assert abs(found.mean() - exact) < 3 * error < 0.2 * abs(exact)


def test_icarls_curvature_is_of_the_nearest_mean_and_not_of_the_head():
    trainer = fitted(FAST | {"learner.name": "icarl"})
    images = trainer.scored.batch(np.arange(10)).images
    with trainer.eval_classifier() as classifier:
        expected = classifier.scores(images)
    with trainer.differentiable_classifier() as classifier:
        scores = classifier.scores(images)
    assert torch.allclose(scores, expected, atol=1e-5)
    scores.sum().backward()
    assert trainer.network.head.weight.grad is None
    assert trainer.network.backbone.first.weight.grad.any()


def test_layer_estimates_are_singular_values():
    trainer = start(FAST)
    parts = [trainer.scored.batch(rows) for rows in (np.arange(7), np.arange(7, 10))]
    _, first, second = trainer.network.feature_maps(trainer.scored.batch(np.arange(10)).images)
    # Both maps are pooled to 16 channels at 16 positions, with a unit vector at each position.
    p = functional.avg_pool2d(functional.normalize(first), 2).flatten(2)
    q = functional.normalize(functional.avg_pool1d(second.flatten(2).mT, 2), dim=2)
    exact = torch.linalg.svdvals(p @ q / 16)[:, 0].mean().item()
    assert smoothness.lipschitz_estimates(trainer.network, parts).tolist() == approx(
        [exact], rel=0.02
    )
