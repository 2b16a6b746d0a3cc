"""What holds for every learner, with every defense and component."""

import itertools

import numpy as np
import pytest
import torch

from arcl_tune.config.defenses import DEFENSES
from arcl_tune.config.learners import LEARNERS
from arcl_tune.config.rules import refusal
from arcl_tune.config.settings import COMPONENTS
from arcl_tune.config.study_file import Options, load_train
from arcl_tune.core import collapse, evaluation, probe
from arcl_tune.errors import InputError
from arcl_tune.testing import check_contract
from tests.core.helpers import TINY_RESNET, finish, restored, same_run, start, trained

CAPACITY = 13
SHORT = {
    "data.tasks": 2,
    "data.train_per_class": 4,
    "data.eval_per_class": 1,
    "train.epochs": 1,
    "train.batch_size": 10,
}
ON_THE_BUFFER = tuple(name for name, model in COMPONENTS.items() if "buffer" in model.needs)
ACROSS_TASKS = tuple(name for name in COMPONENTS if name not in ON_THE_BUFFER)
WITH_MEMORY = [name for name, model in LEARNERS.items() if model.has_memory]


@pytest.fixture
def unchecked(training_only, monkeypatch):
    """Also skips two measurements after each task, which the test of every combination makes."""
    monkeypatch.setattr(probe, "check_frozen_copy", lambda *arguments: None)
    monkeypatch.setattr(collapse, "is_prone_to_collapse", lambda settings: False)


def given(learner, defense, components=()):
    values = SHORT | {"learner.name": learner, "defense.name": defense}
    values |= {f"{component}.enabled": True for component in components}
    if LEARNERS[learner].has_memory:
        values["buffer.size"] = CAPACITY
    if "raer" in components:
        values["raer.rho"] = 2
    if defense == "n_fgsm":
        values |= {"raer.rho": 1} if "raer" in components else {}
    elif defense != "none" or "raer" in components:
        values["threat.train_steps"] = 2
    return values


def taken_by(learner, parts):
    return [part for part in parts if not refusal(LEARNERS[learner], part)]


def subsets(items):
    return [part for size in range(len(items) + 1) for part in itertools.combinations(items, size)]


@pytest.mark.usefixtures("training_only")
@pytest.mark.parametrize("learner", LEARNERS)
def test_every_combination_trains_to_a_result_of_its_own_or_is_refused(learner, device):
    extras = [(rival,) for rival in ACROSS_TASKS]
    cells = [("at", components) for components in (*subsets(ON_THE_BUFFER), *extras)]
    others = (name for name in DEFENSES if name != "at")
    cells += itertools.product(others, [(), tuple(taken_by(learner, ON_THE_BUFFER))])
    outcomes = {}
    for defense, components in dict.fromkeys(cells):
        values = given(learner, defense, components)
        reasons = list(
            filter(None, (refusal(LEARNERS[learner], p) for p in (*components, defense)))
        )
        if reasons:
            values = {key: values[key] for key in values if key.endswith(("name", "enabled"))}
            with pytest.raises(InputError, match=f"{learner} cannot take .* because {reasons[0]}"):
                load_train({"fixed": values}, Options())
            continue
        trainer = trained(load_train({"fixed": values}, Options()).fixed, device=device)
        assert all(sum(result.buffer) <= CAPACITY for result in trainer.results)
        if "raer" in components and "lider" in components and not any(trainer.results[0].buffer):
            continue  # so short a run may find no example easy, which leaves LiDER no exemplar
        weights = torch.cat([weight.flatten() for weight in trainer.network.parameters()])
        rows = trainer.memory.buffer.rows
        outcomes[defense, components] = weights.detach().cpu().numpy().tobytes(), rows.tobytes()
    twins = [(a, b) for a, b in itertools.combinations(outcomes, 2) if outcomes[a] == outcomes[b]]
    assert len(outcomes) > 1
    assert twins == []


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize(
    ("learner", "defense"),
    [*zip(LEARNERS, itertools.cycle(["at", "fat"])), ("derpp", "lbgat"), ("derpp", "score")],
)
def test_a_run_resumed_after_every_epoch_equals_an_unbroken_one(learner, defense, monkeypatch):
    monkeypatch.setattr(evaluation, "EVALUATION_STEPS", 1)
    values = given(learner, defense, taken_by(learner, ON_THE_BUFFER + ACROSS_TASKS))
    values |= {"data.tasks": "3,2,3,2", "train.epochs": 2, "train.batch_size": 5}
    values |= {"train.optimizer": "adamw"} if defense == "fat" else {"train.momentum": 0.5}
    values |= {"data.augment": "crop_flip", "buffer.poison": 0.3, "train.lr_drops": "0.5"}
    values |= {"raer.rho": 3 if learner in ("xder", "gss", "aser") else 2, "ewc.weight": 1}
    resumed = start(values)
    while not resumed.finished:
        resumed.train_epoch()
        resumed = restored(values, resumed)
    unbroken = trained(values)
    assert same_run(resumed, unbroken)
    assert np.array_equal(resumed.memory.buffer.rows, unbroken.memory.buffer.rows)


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("learner", WITH_MEMORY)
def test_the_buffer_fills_up_and_never_beyond_its_capacity(learner, device):
    values = given(learner, "at") | {"data.tasks": 5, "data.train_per_class": 9, "train.epochs": 2}
    trainer = start(values, device=device)
    while not trainer.finished:
        result = trainer.train_epoch()
        buffer = trainer.memory.buffer
        assert len(buffer) <= CAPACITY
        assert np.array_equal(buffer.labels, trainer.benchmark.train.labels[buffer.rows])
        if result:
            seen = 2 * len(trainer.results)
            whole_shares = CAPACITY // seen * seen if learner in ("icarl", "flair") else CAPACITY
            assert len(buffer) == sum(result.buffer[:seen]) == whole_shares


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("learner", WITH_MEMORY)
def test_a_neutral_component_changes_nothing(learner):
    base = given(learner, "at") | {"data.augment": "crop_flip"}
    neutral = {"lider.w_target": 0, "lider.w_zero": 0, "lider.inputs": "adversarial"}
    neutral |= {"raer.rho": 3, "ewc.weight": 0, "laplace.weight": 0}
    neutral |= {"ssgd.lr_decay": 1, "ssgd.dropout": 0}
    switches = taken_by(learner, ("raer", "lider", *ACROSS_TASKS))
    assert same_run(trained(base), trained(given(learner, "at", switches) | base | neutral))


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("learner", [name for name in WITH_MEMORY if taken_by(name, ["raer"])])
def test_rho_0_keeps_the_buffer_empty(learner, device):
    trainer = trained(given(learner, "at", ["raer"]) | {"raer.rho": 0}, device=device)
    assert [(sum(r.offered), sum(r.admitted), sum(r.buffer)) for r in trainer.results] == [
        (20, 0, 0)
    ] * 2


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("learner", LEARNERS)
def test_each_learner_passes_the_contract_suite(learner):
    defense = "mart" if learner in ("er", "xder", "gdumb") else "n_fgsm"
    check_contract({"learner.name": learner, "defense.name": defense})


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("defense", DEFENSES)
def test_each_defense_passes_the_contract_suite(defense):
    check_contract({"defense.name": defense, "learner.name": "er"})


@pytest.mark.parametrize(
    ("learner", "defense"),
    [
        *((name, "at") for name in LEARNERS if name not in ("gss", "aser")),
        *(("er", name) for name in DEFENSES),
    ],
)
def test_a_step_never_waits_for_the_device(learner, defense, monkeypatch):
    """The meta device stands in for a GPU: it refuses CPU tensors and any read of a value."""
    start(SHORT)  # an optimiser imports modules that need the real torch.Generator
    cpu_generator, meta = torch.Generator, torch.device("meta")
    monkeypatch.setattr(torch, "Generator", lambda device: cpu_generator())
    values = given(learner, defense, taken_by(learner, ("aflc", "lider", "ssgd", "ewc")))
    values |= {"data.tasks": 5, "data.augment": "crop_flip", "threat.train_steps": 1}
    trainer = start(values, device=meta)
    run = trainer.learner.run
    run.memory.offer(run.task_rows[:5], None, logits=torch.zeros(5, 10, device=meta))
    run.task = type(run.task)(range(2, 4), 10)
    assert trainer.step(run.images.batch(run.task_rows)).device == meta


@pytest.mark.usefixtures("training_only", "narrow_resnet")
@pytest.mark.parametrize(
    ("learner", "defense"), [("xder", "score"), ("gss", "none"), ("icarl", "fat")]
)
def test_batch_norm_in_bfloat16(learner, defense, device):
    values = TINY_RESNET | {"learner.name": learner, "defense.name": defense, "buffer.size": 10}
    values |= {"train.precision": "bfloat16", "train.batch_size": 9, "data.train_per_class": 1}
    trainer = finish(start(values, device=device))
    assert np.isfinite(trainer.results[-1].loss) and sum(trainer.results[-1].buffer) == 10
    assert trainer.network.training and trainer.network.compute_dtype == torch.bfloat16
