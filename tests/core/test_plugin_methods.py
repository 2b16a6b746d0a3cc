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
    RegulariserSettings,
    Reservoir,
    Sgd,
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


class Misnamed(Sgd):
    def on_task_end(self):
        raise NotImplementedError


class IdleSettings(DefenseSettings):
    weight: float = 1.0


class Idle(Defense):
    settings: IdleSettings


@pytest.mark.parametrize(
    ("method", "failures"),
    [
        (Counts, ["resumes with sgd: a resumed run differs"]),
        (DrawsGlobally, ["resumes with er: two runs of one seed differ"]),
        (Misnamed, ["learner.name acts with none: the model"]),
        (Idle, ["defense.name acts with sgd: the model", "defense.weight acts: the model"]),
    ],
)
def test_the_contract_suite_finds_what_training_cannot(method, failures):
    partners = {DrawsGlobally: {"learner.name": "er"}, Misnamed: {"defense.name": "none"}}
    with pytest.raises(AssertionError) as caught:
        check_contract(named(method) | partners.get(method, {"learner.name": "sgd"}))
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


class AttacksByBackward(Defense):
    def attack(self, adversary):
        self.run.network(adversary.images).sum().backward()
        return super().attack(adversary)


class PenalisesByBackward(Regulariser):
    def penalty(self, stream):
        self.run.network(stream.images).sum().backward()


class StaysInEvalMode(Regulariser):
    def penalty(self, stream):
        return None

    def end_task(self):
        self.run.network.eval()


class SelectsInEvalMode(Reservoir):
    def select(self, offer):
        self.run.network.eval()
        return super().select(offer)


class Misplaced(Defense):
    norms = ("linf",)


class MistypedSettings(RegulariserSettings):
    needs = ("one_network",)


class Mistyped(Detached):
    settings: MistypedSettings


class KeepsNothing(BufferPolicy):
    def select(self, offer):
        return offer.keep([])


class StoresItself(ExperienceReplay):
    def remember(self, stream, step):
        self.run.memory.append(stream.rows[: self.run.memory.buffer.room])


@pytest.mark.parametrize(
    ("method", "values", "cause"),
    [
        (Averages, {}, "one loss for each of the 8 examples"),
        (Uncalibrated, {"aflc.enabled": True}, "Uncalibrated ignores AFLC"),
        (Uncalibrated, {"learner.name": "xder"}, "or the learner's mask"),
        (Uncalibrated, {"learner.name": "er_ace"}, "or the learner's mask"),
        (CleanOnly, {}, "CleanOnly takes no loss on outputs.adversarial"),
        (AttacksByBackward, {}, "AttacksByBackward left gradients on run.network"),
        (PenalisesByBackward, {}, "PenalisesByBackward left gradients on run.network"),
        (StaysInEvalMode, {}, "StaysInEvalMode left run.network in another mode"),
        (SelectsInEvalMode, {}, "SelectsInEvalMode left run.network in another mode"),
        (Misplaced, {}, "Misplaced declares norms, which belongs in its settings"),
        (Mistyped, {}, r"MistypedSettings.needs is \('one_network',\)"),
        (KeepsNothing, {"learner.name": "gdumb"}, "gdumb has no example to train on"),
        (BareImages, {}, r"must return Attacked\(images, logits\)"),
        (OneVerdict, {"raer.enabled": True, "raer.rho": 2}, "fewer than raer.rho = 2"),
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
def test_a_slip_is_refused_with_its_cause(method, values, cause):
    with pytest.raises(InputError, match=cause):
        trained(SHORT | named(method) | values)


def test_a_defense_may_take_raw_logits_where_nothing_is_subtracted():
    assert same_weights(trained(SHORT | named(Uncalibrated)), trained(SHORT))


class TakesAFisher(Regulariser):
    def __init__(self, settings, run):
        super().__init__(settings, run)
        self.network = run.network

    def penalty(self, stream):
        return None

    def end_task(self):
        self.network(self.run.images.batch(self.run.task_rows).images).sum().backward()


class MovesWeightsOnScoredImages(Defense):
    is_training = False

    def begin_task(self):
        self.is_training = True

    def end_task(self):
        self.is_training = False

    def attack(self, adversary):
        if not self.is_training:
            self.run.network.head.bias.data += adversary.images.mean()
        return super().attack(adversary)


@pytest.mark.parametrize("method", [TakesAFisher, MovesWeightsOnScoredImages])
def test_what_a_method_does_outside_a_step_does_not_reach_the_weights(method):
    assert same_weights(trained(SHORT | named(method)), trained(SHORT))


class UsualTrades(Defense):
    """TRADES as its own code writes it, after a clean first epoch and with a loop of its own."""

    classifies_adversarial = False

    def attack(self, adversary):
        images = adversary.images.clone().requires_grad_()
        logits = adversary.model(images)
        functional.cross_entropy(logits, adversary.labels).backward()
        return Attacked((images + 0.1 * images.grad.sign()).clamp(0, 1), logits[None])

    def losses(self, outputs):
        losses = functional.cross_entropy(outputs.clean, outputs.labels, reduction="none")
        if self.run.epoch < self.run.epochs / 2:
            return losses
        self.log("fooled", outputs.attack_logits.argmax(dim=2) != outputs.labels)
        log_q, p = outputs.adversarial.log_softmax(dim=1), outputs.clean.softmax(dim=1)
        return losses + functional.kl_div(log_q, p, reduction="none").sum(dim=1)


@pytest.mark.parametrize(
    "values",
    [
        {"learner.name": "xder"},
        {"learner.name": "er_ace"},
        {"aflc.enabled": True, "aflc.future": "mask"},
    ],
)
def test_code_in_the_usual_style_trains_under_every_mask(values):
    first = trained(SHORT | named(UsualTrades) | values).results[0]
    assert 0 < first.loss < 10 and 0 < first.scalars["fooled"][1] < 1


class Reverses(BufferPolicy):
    def select(self, offer):
        return offer.keep(range(len(offer))[::-1][: 2 + offer.earlier % 7])


def test_the_buffer_has_the_policys_order_and_logits_move_with_their_rows():
    memory, expected = start(SHORT | named(Reverses)).memory, []
    for rows in np.split(np.arange(40), [3, 4, 6, 11, 12, 14, 20, 21, 22]):
        expected = [*expected, *rows][::-1][: 2 + rows[0] % 7]
        slots = memory.offer(rows, None, logits=torch.tensor(rows)[:, None])
        stored = memory.buffer.logits[: len(expected), 0].tolist()
        assert memory.buffer.rows.tolist() == stored == expected
        assert set(memory.buffer.rows[slots]) == set(expected) & set(rows)


def test_the_final_model_has_a_defenses_state():
    values = SHORT | named(Learns)
    loaded, finished = start(values), trained(values)
    loaded.load_final_state(finished.final_state())
    assert torch.equal(loaded.methods.defense.bias, finished.methods.defense.bias)
