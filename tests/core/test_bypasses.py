"""Plug-in learners: a setting that is on either acts, or the run is refused."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from arcl_tune.errors import InputError
from arcl_tune.plugin import Classifier, Learner, Step
from tests.core.helpers import finish, restored, same_run, same_weights, start, trained

SHORT = {
    "data.tasks": 2,
    "data.train_per_class": 8,
    "data.eval_per_class": 1,
    "train.epochs": 2,
    "threat.train_steps": 2,
}
RAER = {"raer.enabled": True, "raer.rho": 1}


class Replays(Learner):
    def step(self, stream):
        loss, admitted = self.on_stream(stream)
        if replay := self.run.memory.draw(8, "replay"):
            loss = loss + functional.cross_entropy(self.run.network(replay.images), replay.labels)
        return Step(loss, admitted)

    def on_stream(self, stream):
        new = self.run.supervise(stream, len(stream))
        return new.losses.mean(), new.admitted


class OwnLoss(Replays):
    def on_stream(self, stream):
        perturbed = self.run.supervise.perturb(stream, len(stream))
        logits = self.run.network(perturbed.images)
        return functional.cross_entropy(logits, stream.labels), perturbed.admitted


class OwnLossOnLogits(Replays):
    def on_stream(self, stream):
        new = self.run.supervise(stream, len(stream))
        return functional.cross_entropy(new.logits, stream.labels), new.admitted


class DropsTheAttack(Replays):
    def on_stream(self, stream):
        admitted = self.run.supervise.perturb(stream, len(stream)).admitted
        return functional.cross_entropy(self.run.network(stream.images), stream.labels), admitted


class OwnVerdict(Replays):
    def on_stream(self, stream):
        return self.run.supervise(stream).losses.mean(), torch.ones(len(stream), dtype=torch.bool)


class AdmitsNothing(OwnVerdict):
    def on_stream(self, stream):
        loss, admitted = super().on_stream(stream)
        return loss, ~admitted


class OverrulesRaer(Replays):
    def on_stream(self, stream):
        loss, admitted = super().on_stream(stream)
        return loss, torch.ones_like(admitted)


class StoresEverything(Replays):
    def remember(self, stream, step):
        self.run.memory.offer(stream.rows, None)


class StoresNothing(Replays):
    def remember(self, stream, step):
        pass


class NeverReplays(Replays):
    def step(self, stream):
        return Step(*self.on_stream(stream))


class ReadsTheLiveBuffer(NeverReplays):
    def examples(self):
        rows = [*self.run.task_rows, *self.run.memory.buffer.rows]
        return torch.tensor(rows).numpy(), self.run.images.host_labels[rows]


class OwnModel(Learner):
    def __init__(self, settings, run):
        super().__init__(settings, run)
        self.model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))

    def step(self, stream):
        images = self.run.supervise.perturb(stream).images
        return Step(functional.cross_entropy(self.model(images), stream.labels))


class DeploysNoise(Replays):
    def classifier(self):
        return Classifier(lambda images: self.run.network(functional.dropout(images)))


class DeploysNoGradient(Replays):
    def classifier(self):
        return Classifier(torch.no_grad()(self.run.frozen().__call__))


def given(learner, values=None):
    return SHORT | {"learner.name": f"{__name__}:{learner.__name__}"} | (values or {})


@pytest.mark.parametrize(
    ("learner", "values", "cause"),
    [
        (OwnLoss, {"defense.name": "trades"}, "trades is a loss"),
        (OwnLoss, {"defense.name": "score"}, "score is a loss"),
        (OwnLoss, {"defense.name": "lbgat"}, "lbgat is a loss"),
        (OwnLossOnLogits, {"defense.name": "trades"}, "trades is a loss"),
        (OwnLossOnLogits, {"aflc.enabled": True}, "ignores aflc"),
        (DropsTheAttack, {}, "trains on no adversarial image"),
        (OwnModel, {}, "does not train run.network, which defense.name"),
        (OwnModel, {"defense.name": "none", "ewc.enabled": True}, "which ewc works on"),
        (OwnVerdict, RAER | {"raer.rho": 0}, "ignores raer"),
        (AdmitsNothing, RAER, "ignores raer"),
        (OverrulesRaer, RAER, "RAER never admitted"),
        (StoresEverything, RAER, "RAER never admitted"),
        (StoresNothing, {"lider.enabled": True}, "stores nothing in run.memory, which lider"),
        (StoresNothing, RAER, "stores nothing in run.memory, which raer"),
        (NeverReplays, RAER, "never reads its buffer, so it ignores raer"),
        (NeverReplays, {"buffer.poison": 0.5}, "ignores buffer.poison"),
        (ReadsTheLiveBuffer, {"buffer.replay_from": "task_start"}, "ignores buffer.replay_from"),
        (DeploysNoise, {}, "classifier of learner .* is random in eval mode"),
        (DeploysNoGradient, {}, "classifier of learner .* passes no gradient"),
    ],
)
def test_a_setting_that_a_learner_bypasses_fails_its_run(learner, values, cause):
    with pytest.raises(InputError, match=cause):
        trained(given(learner, values))


@pytest.mark.parametrize(
    ("learner", "values", "change"),
    [
        (Replays, {"defense.name": "trades", "defense.beta": 1}, {"defense.beta": 12}),
        (OwnLoss, {"defense.name": "none"}, {"defense.name": "at"}),
        (OwnLoss, {"defense.name": "fat"}, {"defense.extra_steps": 2}),
        (OwnLossOnLogits, {"defense.name": "none"}, {"defense.name": "at"}),
        (OwnLoss, {}, RAER | {"raer.rho": 0}),
        (ReadsTheLiveBuffer, {}, RAER),
    ],
)
def test_a_setting_that_is_not_refused_acts(learner, values, change):
    one, other = trained(given(learner, values)), trained(given(learner, values | change))
    assert not same_weights(one, other)


def test_an_unused_buffer_is_recorded():
    learners = (Replays, ReadsTheLiveBuffer, NeverReplays, StoresNothing)
    ignored = [trained(given(learner)).results[-1].ignored_buffer for learner in learners]
    assert ignored == [False, False, True, True]


def test_what_raer_admitted_before_a_checkpoint_is_not_held_against_a_learner():
    values = given(Replays, RAER)
    first = start(values)
    first.train_epoch()
    assert len(first.memory.buffer) and same_run(finish(restored(values, first)), trained(values))


class FreezesLater(Replays):
    def __init__(self, settings, run):
        super().__init__(settings, run)
        self.bias = nn.Parameter(torch.zeros(10))

    def step(self, stream):
        if not self.run.task.past:
            return super().step(stream)
        logits = self.run.supervise(stream).logits.detach() + self.bias
        return Step(functional.cross_entropy(logits, stream.labels), None)


def test_a_learner_that_freezes_its_network_after_the_first_task_resumes():
    settings = SHORT | {"learner.name": f"{__name__}:FreezesLater"}
    trainer = start(settings)
    while not trainer.results:
        trainer.train_epoch()
    resumed = restored(settings, trainer)
    assert same_run(finish(resumed), finish(trainer))
