"""Optimisers, the cosine schedule, and tasks of unequal size."""

import copy
import math

import numpy as np
import pytest
import torch
from pytest import approx

from arcl_tune.config.keys import to_settings
from arcl_tune.config.resolve import resolve
from arcl_tune.core.learners.xder import contrastive_loss
from arcl_tune.core.learners.xder_base import future_excess
from arcl_tune.core.optimiser import scheduled_rate
from arcl_tune.core.task import task_numbers, task_sequence
from tests.core.helpers import TINY, fitted, start

UNEQUAL = TINY | {"data.tasks": "5,2,3", "defense.name": "none"}


@pytest.mark.parametrize(
    ("name", "kind"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)]
)
@pytest.mark.parametrize("decay", [None, 0.5])
def test_adam_and_adamw_step_as_torchs_do_with_its_defaults(name, kind, decay):
    values = TINY | {"learner.name": "sgd", "defense.name": "none", "train.optimizer": name}
    trainer = start(values | ({"train.weight_decay": decay} if decay else {}))
    run, twin = trainer.learner.run, copy.deepcopy(trainer.network)
    optimiser = kind(twin.parameters(), **({"weight_decay": decay} if decay else {}))
    for batch in run.plain_batches(run.task_rows):
        trainer.step(batch)
        torch.nn.functional.cross_entropy(twin(batch.images), batch.labels).backward()
        optimiser.step()
        optimiser.zero_grad()
    for ours, theirs in zip(trainer.network.parameters(), twin.parameters(), strict=True):
        assert torch.allclose(ours, theirs, rtol=0, atol=1e-7)


def test_the_cosine_schedule_restarts_with_each_task_and_replaces_a_presets_drops():
    settings = to_settings(resolve("cifar100_lider", {"train.schedule": "cosine"}))
    expected = [0.05 * (1 + math.cos(math.pi * epoch / 50)) for epoch in range(50)]
    for task in (1, 7):
        assert [scheduled_rate(settings, task, epoch) for epoch in range(50)] == approx(expected)


def test_unequal_tasks_are_trained_and_scored_on_their_own_classes(device):
    trainer = fitted(UNEQUAL | {"train.epochs": 10, "buffer.size": 200}, device=device)
    offered = [np.flatnonzero(result.offered).tolist() for result in trainer.results]
    assert offered == [[0, 1, 2, 3, 4], [5, 6], [7, 8, 9]]
    batch = trainer.scored.batch(np.arange(50))
    logits, expected = trainer.network(batch.images), []
    for classes in offered:
        own = (batch.labels >= classes[0]) & (batch.labels <= classes[-1])
        right = logits[own][:, classes].argmax(dim=1) + classes[0] == batch.labels[own]
        expected.append(100 * right.float().mean().item())
    assert trainer.results[-1].accuracies["task_il/clean"] == approx(expected)


def test_poison_stays_within_each_unequal_task():
    buffer = fitted(UNEQUAL | {"buffer.poison": 1, "buffer.size": 400}).memory.buffer
    true = start(UNEQUAL).benchmark.train.labels[buffer.rows]
    tasks = [range(5), range(5, 7), range(7, 10)]
    swaps = {(a, b) for task in tasks for a in task for b in task if a != b}
    assert set(zip(true.tolist(), buffer.labels.tolist(), strict=True)) == swaps


def test_xders_future_constraint_takes_each_examples_own_head():
    tasks = task_sequence(6, "3,1,2")
    logits = torch.tensor([[0.0, 1, 2, 9, 3, 0], [9, 9, 9, 1, 0, 4]])
    numbers = torch.from_numpy(task_numbers(tasks))
    excess = future_excess(tasks[1], numbers, logits, torch.tensor([0, 3]), margin=0.5)
    assert excess.item() == approx(((3 + 0.5 - 2) + (4 + 0.5 - 1)) / 2)


def test_xder_prepares_each_future_head_at_its_own_width(monkeypatch):
    monkeypatch.setattr("arcl_tune.core.learners.xder.contrastive_views", lambda images, _: images)
    trainer = start(UNEQUAL | {"learner.name": "xder"})
    run = trainer.learner.run
    batch = run.images.batch(run.task_rows[:20])
    logits, labels = run.network(batch.images).repeat(2, 1), batch.labels.repeat(2)
    apart = [contrastive_loss(head[None], labels, 5) for head in (logits[:, 5:7], logits[:, 7:])]
    assert trainer.learner._future_preparation(batch).item() == approx(sum(apart).item() / 2)
