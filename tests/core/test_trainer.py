"""The training loop: settings that must or must not change a run, resuming, and learning rates."""

import numpy as np
import pytest
import torch
from pytest import approx
from torch.nn import functional

from arcl_tune.config.keys import to_settings
from arcl_tune.config.resolve import resolve
from arcl_tune.core.batches import Batch
from arcl_tune.core.evaluation import Diverged
from arcl_tune.core.optimiser import scheduled_rate
from arcl_tune.core.regularisers.lider import layer_estimates
from tests.core.helpers import (
    TINY,
    TINY_RESNET,
    TWO_TASKS,
    clean_scores,
    evaluation_steps,
    finish,
    fitted,
    restored,
    same_run,
    same_weights,
    start,
    trained,
)

FIVE_TASKS = TINY | {"threat.train_steps": 2}
RESNET = TINY_RESNET | {"train.batch_size": 10}  # one step an epoch
LIDER = {"lider.enabled": True}
EVERYTHING = {
    "defense.name": "trades",
    "aflc.enabled": True,
    "raer.enabled": True,
    "lider.enabled": True,
    "data.augment": "crop_flip",
    "train.momentum": 0.5,
    "train.lr": 0.03,
}


@pytest.mark.parametrize("defense", ["none", "at", "trades"])
@evaluation_steps(2)
def test_rho_11_is_raer_off(defense):
    base = TWO_TASKS | {"defense.name": defense, "aflc.enabled": True, "threat.train_steps": 10}
    off = trained(base)
    assert same_run(off, trained(base | {"raer.enabled": True, "raer.rho": 11}))
    assert not same_weights(off, fitted(base | {"raer.enabled": True, "raer.rho": 1}))


def test_rho_0_admits_nothing_and_leaves_sgd():
    empty = fitted(TWO_TASKS | {"raer.enabled": True, "raer.rho": 0})
    assert same_weights(empty, fitted(TWO_TASKS | {"learner.name": "sgd"}))
    epochs, classes, per_class = 2, 5, 10
    assert sum(empty.results[-1].offered) == epochs * classes * per_class
    assert sum(empty.results[-1].buffer) == 0


@pytest.mark.usefixtures("narrow_resnet")
@pytest.mark.parametrize("base", [TWO_TASKS, RESNET], ids=["small_cnn", "resnet18"])
@evaluation_steps(2)
def test_zero_lider_weights_are_lider_off(base):
    base = base | {"data.augment": "crop_flip"}
    zero = trained(base | LIDER | {"lider.w_target": 0, "lider.w_zero": 0})
    assert same_run(zero, trained(base))


def test_lider_lowers_the_estimates(device):
    def mean_estimate(values):
        trainer = fitted(TINY | {"defense.name": "none"} | values, device=device)
        maps = trainer.network.feature_maps(trainer.memory.draw(20, "test").images)
        return layer_estimates(maps, torch.Generator(device)).mean()

    weights = [LIDER | {"lider.w_target": 0, "lider.w_zero": weight} for weight in (0, 0.3, 1)]
    none, some, most = map(mean_estimate, weights)
    assert none > some > most and most < 0.9 * none


def test_lider_does_not_wreck_training_on_greyscale_images(device):
    values = LIDER | {"defense.name": "none", "lider.w_target": 0, "lider.w_zero": 0.3}
    assert clean_scores(fitted(values, device=device))["clean_faa"] > 50


@pytest.mark.parametrize("mode", ["learned", "frozen", "constant"])
def test_lider_targets(mode, device):
    trainer = start(TINY | LIDER | {"lider.targets": mode}, device=device)
    lider = trainer.regularisers["lider"]
    lider.begin_network()
    initial = lider.targets.tolist()
    assert (initial == approx([0.1])) == (mode == "constant")
    trainer.train_epoch()
    assert (lider.targets.tolist() != approx(initial, abs=1e-4)) == (mode == "learned")


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_an_er_step_is_its_equation(reduction):
    """With ε = 0 the attack is the identity, and the whole small buffer is replayed."""
    trainer = start(TINY | {"threat.eps": 0, "learner.reduction": reduction})
    trainer.memory.offer(np.arange(5), admitted=None)
    trainer.robust_loss.v += torch.linspace(-2, 2, 10)
    replay = trainer.memory.draw(5, "test")
    stream = Batch(torch.rand(3, 1, 8, 8), torch.tensor([7, 8, 9]), np.arange(3))
    new, old = (
        functional.cross_entropy(trainer.network(b.images) - torch.linspace(-2, 2, 10), b.labels)
        for b in (stream, replay)
    )
    expected = new + old if reduction == "sum" else (3 * new + 5 * old) / 8
    assert trainer.step(stream).item() == approx(expected.item(), rel=1e-5)


TRADES_WITH_AFLC = TWO_TASKS | {"defense.name": "trades", "aflc.enabled": True, "train.epochs": 1}


@pytest.fixture(scope="module")
def unchanged(device):
    return fitted(TRADES_WITH_AFLC, device=device)


@pytest.mark.parametrize(
    "change",
    [
        {"aflc.future": "zero"},
        {"aflc.future": "mask"},
        {"aflc.counts": "nominal"},
        {"aflc.in_attack": True},
        {"buffer.replay_from": "task_start"},
        {"defense.beta": 1},
        {"data.augment": "crop"},
        {"threat.train_step_size": 0.01},
        {"train.precision": "bfloat16"},
        {"train.weight_decay": 0.01},
        {"train.drop_last": True},
        {"buffer.poison": 0.5},
        {"data.class_order": "seed"},
    ],
    ids=str,
)
def test_an_option_changes_the_run(change, unchanged, device):
    assert not same_weights(unchanged, fitted(TRADES_WITH_AFLC | change, device=device))


@pytest.mark.usefixtures("narrow_resnet")
@pytest.mark.parametrize(
    ("values", "epochs"),
    [
        (FIVE_TASKS | EVERYTHING, 3),
        (FIVE_TASKS | EVERYTHING, 4),
        (FIVE_TASKS | {"buffer.replay_from": "task_start"}, 5),
        (FIVE_TASKS | {"learner.name": "joint"}, 1),
        (RESNET | EVERYTHING | {"train.epochs": 2, "raer.rho": 2}, 3),
    ],
    ids=["mid-task", "task end", "frozen replay", "joint", "resnet18"],
)
@evaluation_steps(2)
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(values, epochs):
    unbroken = start(values)
    for _ in range(epochs):
        unbroken.train_epoch()
    resumed = restored(values, unbroken)
    assert same_run(finish(resumed), finish(unbroken))


@evaluation_steps(2)
def test_seeds_are_paired_across_knobs():
    plain, changed = start(TWO_TASKS), start(TWO_TASKS | {"defense.name": "trades"} | LIDER)
    assert same_weights(plain, changed) and not same_weights(plain, start(TWO_TASKS, seed=1))
    assert np.array_equal(finish(plain).memory.buffer.rows, finish(changed).memory.buffer.rows)


def test_evaluation_does_not_disturb_training():
    plain, unattacked = trained(TWO_TASKS), fitted(TWO_TASKS)
    assert same_weights(plain, trained(TWO_TASKS | {"data.eval_per_class": 9}))
    assert same_weights(plain, unattacked) and clean_scores(plain) == clean_scores(unattacked)


def test_the_callers_random_state_is_left_alone():
    before = torch.get_rng_state()
    start(TINY).train_epoch()
    assert torch.equal(before, torch.get_rng_state())


def test_divergence_is_raised(device):
    with pytest.raises(Diverged, match="not finite"):
        trained(TINY | {"train.lr": 1e20}, device=device)


def test_resnet18_takes_a_last_batch_of_one_tiny_image(device):
    values = TINY_RESNET | {"learner.name": "sgd", "train.batch_size": 9}
    assert np.isfinite(start(values, device=device).train_epoch().loss)


def test_the_rate_drops_at_the_published_epochs_and_decays_by_task_under_stable_sgd():
    def rates(preset, task=1, **values):
        settings = to_settings(resolve(preset, values))
        return [scheduled_rate(settings, task, epoch) for epoch in range(settings.train.epochs)]

    assert rates("cifar100_lider") == approx([0.1] * 35 + [0.01] * 10 + [0.001] * 5)
    assert rates("mini_imagenet") == approx([0.1] * 35 + [0.02] * 25 + [0.004] * 15 + [0.0008] * 5)
    flair = rates("cifar10", **{"learner.name": "flair"})
    assert flair == approx([0.5] * 24 + [0.05] * 7 + [0.005] * 9 + [0.0005] * 10)
    assert rates("quick", 3, **{"ssgd.enabled": True}) == approx([0.1 * 0.8**3] * 10)
    assert rates("quick", 50, **{"ssgd.enabled": True})[0] == 5e-5


def test_a_dropped_rate_reaches_the_optimiser():
    values = TINY | {"train.lr_drops": "0.5", "train.lr_drop_factor": 1e-30}
    once, twice = start(values), start(values)
    for trainer in (once, twice, twice):
        trainer.train_epoch()
    assert same_weights(once, twice)


@pytest.mark.parametrize(("batch_size", "offered"), [(16, 32), (20, 40), (64, 40)])
def test_drop_last_drops_a_partial_batch_but_never_the_only_one(batch_size, offered):
    values = TINY | {"train.drop_last": True, "train.batch_size": batch_size, "train.epochs": 1}
    assert sum(start(values).train_epoch().offered) == offered
