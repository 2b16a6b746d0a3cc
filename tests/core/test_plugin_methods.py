"""Plug-in defenses, buffer policies and regularisers, and the contract suite on them."""

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn import functional

from arcl_tune.config.learners import LEARNERS
from arcl_tune.errors import InputError
from arcl_tune.plugin import (
    Attacked,
    BufferPolicy,
    Defense,
    DefenseSettings,
    Derpp,
    ExperienceReplay,
    Regulariser,
    Reservoir,
)
from arcl_tune.testing import check_contract, contract_checks
from tests.core.helpers import finish, restored, same_run, same_weights, start, trained
from tests.manual import save_examples

pytestmark = pytest.mark.usefixtures("training_only")

SHORT = {
    "data.tasks": "4,3,3",
    "data.train_per_class": 6,
    "data.eval_per_class": 1,
    "train.epochs": 2,
    "train.batch_size": 8,
    "threat.train_steps": 2,
    "buffer.size": 12,
}
TAKE_A_POLICY = [name for name, model in LEARNERS.items() if model.has_memory and name != "gss"]
KEYS = {Defense: "defense.name", BufferPolicy: "buffer.policy", Regulariser: "regulariser.name"}


def named(method):
    key = next((key for base, key in KEYS.items() if issubclass(method, base)), "learner.name")
    return {key: f"{__name__}:{method.__name__}"}


@pytest.mark.parametrize(
    "values",
    [
        {"defense.name": "my_defense:Mart", "learner.name": "er_ace"},
        {"buffer.policy": "my_policy:Balanced", "learner.name": "xder_rpc"},
        {"regulariser.name": "my_regulariser:Anchor", "learner.name": "icarl"},
        {"learner.name": "my_learner:Quiet", "defense.name": "at"},
    ],
    ids=lambda values: next(iter(values)),
)
def test_the_manuals_examples_pass_the_contract_suite(values):
    save_examples()
    checks = contract_checks(values)
    assert len(checks) >= 3
    for check in checks:
        check()


def test_the_manuals_examples_do_what_it_says_together(device):
    save_examples()
    values = SHORT | {"buffer.policy": "my_policy:Balanced", "buffer.size": 20}
    values |= {"defense.name": "my_defense:Mart", "learner.name": "my_learner:Quiet"}
    values |= {"regulariser.name": "my_regulariser:Anchor"}
    loose, tight = (trained(values | {"regulariser.weight": w}, device=device) for w in (0, 10))
    assert [r.buffer for r in tight.results][::2] == [[5] * 4 + [0] * 6, [2] * 10]
    drift = [run.results[-1].scalars["distance"][-1] for run in (loose, tight)]
    assert drift[1] < drift[0] / 2


class Counts(Regulariser):
    steps = 0

    def penalty(self, stream):
        self.steps += 1
        return self.steps * 1e-3 * self.run.network.head.weight.square().sum()


class DrawsGlobally(BufferPolicy):
    def select(self, offer):
        return offer.keep(np.random.permutation(len(offer))[: offer.capacity])


class IdleSettings(DefenseSettings):
    weight: float = 1.0


class Idle(Defense):
    settings: IdleSettings


@pytest.mark.parametrize(
    ("method", "failures"),
    [
        (Counts, ["resumes with sgd: a resumed run differs"]),
        (DrawsGlobally, ["resumes with er: two runs of one seed differ"]),
        (Idle, ["defense.name acts with sgd: the weights", "defense.weight acts: the weights"]),
    ],
)
def test_the_contract_suite_finds_what_training_cannot(method, failures):
    with pytest.raises(AssertionError) as caught:
        check_contract(named(method) | {"learner.name": "er" if method is DrawsGlobally else "sgd"})
    found = str(caught.value).splitlines()[1:]
    assert len(found) == len(failures) and all(map(str.startswith, found, failures))


def test_the_contract_suite_pairs_a_method_with_all_that_take_it():
    def partners(values):
        names = map(str, contract_checks(values))
        return [name.split()[-1] for name in names if name.startswith("resumes")]

    assert partners(named(DrawsGlobally)) == TAKE_A_POLICY
    assert partners({"learner.name": "flair"}) == ["at", "fat", "n_fgsm"]
    with pytest.raises(InputError, match="name the method"):
        contract_checks({"train.lr": 0.1})


class SmallestRows(BufferPolicy):
    def select(self, offer):
        return offer.keep(np.unique(offer.rows, return_index=True)[1][: offer.capacity])


@pytest.mark.parametrize("learner", TAKE_A_POLICY)
def test_every_learner_holds_what_the_policy_chooses(learner, device):
    trainer = start(SHORT | named(SmallestRows) | {"learner.name": learner}, device=device)
    labels, buffer = trainer.benchmark.train.labels, trainer.memory.buffer
    for task in trainer.tasks:
        while not trainer.train_epoch():
            pass
        assert sorted(buffer.rows) == np.flatnonzero(labels < task.seen)[:12].tolist()
        assert np.array_equal(buffer.labels, labels[buffer.rows])
        assert buffer.logits is None or buffer.logits[:12].abs().sum(dim=1).all()


@pytest.mark.parametrize("learner", ["er", "xder", "icarl"])
def test_a_policy_is_offered_only_what_raer_admits(learner):
    values = SHORT | named(SmallestRows) | {"learner.name": learner, "raer.enabled": True}
    assert not len(trained(values | {"raer.rho": 0}).memory.buffer)


class SameReservoir(Reservoir):
    pass


class SameDerpp(Derpp):
    pass


def test_an_empty_subclass_gives_the_built_in_run():
    own = trained(SHORT | named(SameReservoir) | named(SameDerpp) | named(Idle))
    assert same_run(own, trained(SHORT | {"learner.name": "derpp"}))


class Learns(Defense):
    def __init__(self, settings, run):
        super().__init__(settings, run)
        self.bias = nn.Parameter(torch.randn(run.task.classes))
        self.attacked = nn.Buffer(torch.zeros(()))

    def attack(self, adversary):
        self.attacked += len(adversary.images)
        return super().attack(adversary)

    def losses(self, outputs):
        self.log("examples", len(outputs.batch))
        if self.run.epoch:
            self.log("late", torch.tensor([1.0, 3.0]) * self.run.task.seen)
        self.log("broken", float("nan"))
        return functional.cross_entropy(
            outputs.adversarial + self.bias, outputs.labels, reduction="none"
        )


def test_a_defense_has_state_that_is_trained_and_resumed_and_never_sees_scored_images():
    values = SHORT | named(Learns) | {"learner.name": "sgd"}
    trainer = start(values)
    initial = trainer.methods.defense.bias.detach().clone()
    for _ in range(3):
        trainer.train_epoch()
    resumed = finish(restored(values, trainer))
    assert same_run(resumed, finish(trainer))
    assert not torch.equal(resumed.methods.defense.bias, initial)
    assert resumed.methods.defense.attacked == 2 * 60
    assert [result.scalars for result in resumed.results][:2] == [
        {"examples": [8, 8], "late": [None, 8], "broken": [None, None]},
        {"examples": [approx(6)] * 2, "late": [None, 14], "broken": [None, None]},
    ]


class Averages(Defense):
    def losses(self, outputs):
        return super().losses(outputs).mean()


class Uncalibrated(Defense):
    def losses(self, outputs):
        logits = self.run.network(outputs.adversarial_images)
        return functional.cross_entropy(logits, outputs.labels, reduction="none")


class CleanOnly(Defense):
    def losses(self, outputs):
        return functional.cross_entropy(outputs.clean, outputs.labels, reduction="none")


class BareImages(Defense):
    def attack(self, adversary):
        return super().attack(adversary).images


class OneVerdict(Defense):
    def attack(self, adversary):
        images, logits = super().attack(adversary)
        return Attacked(images, logits[-1:])


class Overfills(BufferPolicy):
    def select(self, offer):
        return offer.keep(range(len(offer)))


class Repeats(BufferPolicy):
    def select(self, offer):
        return offer.keep([0, 0])


class ReturnsRows(BufferPolicy):
    def select(self, offer):
        return offer.keep(offer.rows[:3] + len(offer))


class ReturnsMask(BufferPolicy):
    def select(self, offer):
        return offer.keep(offer.labels > 0)


class ReturnsPositions(BufferPolicy):
    def select(self, offer):
        return np.arange(3)


class Detached(Regulariser):
    def penalty(self, stream):
        return self.run.network.head.weight.detach().square().sum()


class Unreduced(Regulariser):
    def penalty(self, stream):
        return self.run.network(stream.images).square()


class Grows(Regulariser):
    def penalty(self, stream):
        self.late = nn.Buffer(torch.zeros(3))


class LogsBadly(Regulariser):
    def penalty(self, stream):
        self.log("loss (%)", 1)


class StoresItself(ExperienceReplay):
    def remember(self, stream, step):
        self.run.memory.append(stream.rows[: self.run.memory.buffer.room])


@pytest.mark.parametrize(
    ("method", "values", "cause"),
    [
        (Averages, {}, "one loss for each of the 8 examples"),
        (Uncalibrated, {"aflc.enabled": True}, "Uncalibrated ignores AFLC"),
        (Uncalibrated, {"learner.name": "xder"}, "or the learner's mask"),
        (CleanOnly, {}, "CleanOnly takes no loss on outputs.adversarial"),
        (BareImages, {}, r"must return Attacked\(images, logits\)"),
        (OneVerdict, {"raer.enabled": True}, "each of 2 attack steps"),
        (Overfills, {}, "kept 16 examples, but buffer.size is 12"),
        (Repeats, {}, "distinct positions from 0 to 7"),
        (ReturnsRows, {}, "distinct positions from 0 to 7"),
        (ReturnsMask, {}, "takes a list of positions, not bool"),
        (ReturnsPositions, {}, r"must return offer.keep\(positions\)"),
        (Detached, {}, "Detached returned a penalty without a gradient"),
        (Unreduced, {}, "returned 80 penalties"),
        (Grows, {}, "Grows added or reshaped late"),
        (LogsBadly, {}, "cannot name a logged number"),
        (StoresItself, named(SmallestRows), "StoresItself ignores buffer.policy"),
    ],
)
def test_a_slip_is_refused_in_the_first_epoch(method, values, cause):
    with pytest.raises(InputError, match=cause):
        start(SHORT | named(method) | values).train_epoch()


def test_a_defense_may_take_raw_logits_where_nothing_is_subtracted():
    assert same_weights(trained(SHORT | named(Uncalibrated)), trained(SHORT))
