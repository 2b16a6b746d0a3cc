"""Under `train.capture: auto` a run is the eager run, whatever goes wrong with its graphs."""

import itertools
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from arcl_tune.config.defenses import AtSettings
from arcl_tune.core import auto_capture, host_copy
from arcl_tune.core.auto_capture import CheckedCapture
from arcl_tune.core.cuda_graphs import Recorder
from arcl_tune.errors import InputError
from arcl_tune.plugin import Defense
from tests.core.helpers import TWO_TASKS, fitted, same_run, start

SHORT = TWO_TASKS | {"train.batch_size": 10, "threat.train_steps": 1, "raer.enabled": True}
EAGER = {"train.capture": False}

pytestmark = pytest.mark.usefixtures("training_only")


@cache
def eager_run(device):
    return fitted(SHORT | EAGER, device=device)


def fails(self, function, examples):
    function(*examples)
    raise RuntimeError("operation not permitted when stream is capturing\nmore lines")


def is_off_by_a_bit(self, function, examples):
    def launch(*tensors):
        images, logits = function(*tensors)
        return images, torch.nextafter(logits, logits + 1)

    return launch


def repeats_its_first_result(self, function, examples):
    outputs = function(*examples)
    return lambda *tensors: outputs


@pytest.mark.usefixtures("auto_captures")
@pytest.mark.parametrize(
    ("recorder", "cause"),
    [
        (fails, "failed (RuntimeError: operation not permitted when stream is capturing)."),
        (is_off_by_a_bit, "other numbers"),
        (repeats_its_first_result, "other numbers"),
    ],
)
def test_a_bad_recorder_costs_only_speed(recorder, cause, monkeypatch, device):
    monkeypatch.setattr(Recorder, "__call__", recorder)
    run = fitted(SHORT, device=device)
    (note,) = run.notes
    assert cause in note and not run.robust_loss.attack.replays
    assert same_run(run, eager_run(device))


def test_a_failure_ends_a_run_that_must_capture(monkeypatch):
    monkeypatch.setattr(Recorder, "__call__", fails)
    with pytest.raises(RuntimeError, match="not permitted"):
        fitted(SHORT | {"train.capture": True})


def test_a_cpu_records_nothing_and_says_nothing(monkeypatch):
    monkeypatch.setattr(Recorder, "__call__", fails)
    run = fitted(SHORT)
    assert run.settings.train.capture == "auto" and not run.notes


class Plain(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.linear, self.dropout = nn.Linear(64, 16), nn.Dropout(0.5)
        self.centre = nn.Buffer(torch.zeros(16))

    def forward(self, images):
        return self.dropout(self.linear(images.flatten(1))) - self.centre


class Rebinds(Plain):
    def forward(self, images):
        features = super().forward(images)
        if self.training:
            self.centre = 0.5 * self.centre + 0.1 * features.detach().mean(dim=0)
        return features


class Draws(Plain):
    """Its draw changes no output in eval mode, but moves every later dropout mask."""

    def forward(self, images):
        torch.rand(1, device=images.device)
        return super().forward(images)


class Sharpens(Plain):
    power = 1.0

    def forward(self, images):
        return (Sharpens.power * super().forward(images)).tanh()


class Curriculum(Defense):
    settings: AtSettings

    def noise(self, pgd, images, generator):
        Sharpens.power = 1.0 + self.run.epoch
        return super().noise(pgd, images, generator)


class Shifts(Plain):
    def __init__(self, shape):
        super().__init__(shape)
        self.low, self.high = torch.zeros(16), torch.ones(16)

    def forward(self, images):
        return (super().forward(images) + (self.high if Sharpens.power > 1 else self.low)).tanh()


class Flickers(Defense):
    """It changes the network for the fifth attack alone, whose replay is not compared."""

    settings: AtSettings
    calls = 0

    def noise(self, pgd, images, generator):
        self.calls += 1
        Sharpens.power = 3.0 if self.calls == 5 else 1.0
        return super().noise(pgd, images, generator)


class Reverses(Plain):
    """Only its backward pass reads the value, so its forward pass makes the same calls."""

    sign = 1

    def forward(self, images):
        if images.requires_grad:
            images = images.clone()
            images.register_hook(lambda gradient: Reverses.sign * gradient)
        return super().forward(images)


class CountsItsAttacks(Defense):
    settings: AtSettings
    calls = 0

    def attack(self, adversary):
        self.calls += 1
        attacked = super().attack(adversary)
        return attacked._replace(images=adversary.images) if self.calls % 7 == 0 else attacked


@pytest.mark.usefixtures("auto_captures")
@pytest.mark.parametrize(
    ("backbone", "defense", "cause"),
    [
        ("Plain", None, None),
        ("Rebinds", None, "replaces a weight or a buffer"),
        ("Draws", None, "draws random numbers"),
        ("Sharpens", "Curriculum", "a Python value that changes"),
        ("Sharpens", "Flickers", "a Python value that changes"),
        ("Shifts", "Flickers", "a Python value that changes"),
        ("Plain", "CountsItsAttacks", "only under train.capture: true"),
    ],
)
def test_a_plugin_that_no_graph_can_follow_runs_eagerly(backbone, defense, cause, device):
    # Eight steps an epoch, so that the next epoch's first replay is no power of two.
    values = SHORT | {"backbone.name": f"{__name__}:{backbone}", "learner.name": "sgd"}
    values |= {"raer.enabled": False, "train.batch_size": 6, "train.drop_last": True}
    values |= {"defense.name": f"{__name__}:{defense}"} if defense else {}
    run = fitted(values, device=device)
    assert cause in run.notes[0] if cause else run.robust_loss.attack.replays
    assert same_run(run, fitted(values | EAGER, device=device))


def test_a_graph_is_compared_ever_more_rarely(device):
    layer, numbers, ran = nn.Linear(1, 1).to(device), itertools.count(1), []

    def function(constant, values):
        ran.append(number)
        return (values * torch.nan,)  # as in a run that diverges

    checked = CheckedCapture(function, layer)
    for number in itertools.islice(numbers, 24):
        if number == 21:
            checked.settle()
        checked(None, torch.ones(2, device=device))
    assert sorted(set(ran)) == [1, 2, 3, 4, 6, 10, 18, 21] and not checked.fault


@pytest.mark.usefixtures("auto_captures")
@pytest.mark.parametrize("step", [4, 7])
def test_an_epoch_that_trained_on_a_stale_graph_never_ends(step, monkeypatch, device):
    values = SHORT | {"backbone.name": f"{__name__}:Reverses", "learner.name": "sgd"}
    values |= {"raer.enabled": False, "train.batch_size": 6, "train.drop_last": True}
    trainer = start(values, device=device)
    take_step = trainer.step

    def step_and_reverse(batch):
        monkeypatch.setattr(Reverses, "sign", -1 if trainer.steps_done >= step else 1)
        return take_step(batch)

    trainer.step = step_and_reverse
    with pytest.raises(InputError, match=r"Set train\.capture: false"):
        trainer.train_epoch()


def test_rounding_that_varies_only_ends_the_graphs(device):
    calls = itertools.count(1)

    def function(constant, values):
        return (values + (1e-6 * next(calls) if number > 8 else 0),)

    checked = CheckedCapture(function, nn.Identity())
    for number in range(1, 11):  # noqa: B007 (the function reads it)
        checked(None, torch.ones(1, device=device))
    assert "other numbers" in checked.fault


@pytest.mark.usefixtures("auto_captures")
def test_a_card_that_is_nearly_full_records_nothing(monkeypatch, device):
    monkeypatch.setattr(auto_capture, "_lacks_memory", lambda device: True)
    monkeypatch.setattr(Recorder, "__call__", fails)
    assert "too little free memory" in fitted(SHORT, device=device).notes[0]


def test_a_copy_on_the_host_follows_later_writes(device):
    verdicts = torch.tensor([True, False], device=device)
    host_copy.start_copy(verdicts)
    assert host_copy.on_host(verdicts).tolist() == [True, False]
    assert host_copy.on_host(~verdicts).tolist() == [False, True]
    verdicts[:1] = False
    assert host_copy.on_host(verdicts).tolist() == [False, False]


def test_raers_verdicts_reach_the_buffer_without_a_read_after_the_update(monkeypatch, device):
    trainer = start(SHORT | EAGER, device=device)
    trainer.train_epoch()
    run, before = trainer.learner.run, trainer.memory.offered.sum()
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: pytest.fail("the step waited"))
    trainer.step(run.images.batch(np.arange(4)))
    assert trainer.memory.offered.sum() == before + 4
