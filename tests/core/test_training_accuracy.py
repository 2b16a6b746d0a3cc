"""The training accuracy, against one that is counted from the network's passes."""

from dataclasses import replace

import pytest
import torch

from arcl_tune.config.learners import LEARNERS
from arcl_tune.core.learners.base import Step
from tests.core.helpers import TWO_TASKS, evaluation_steps, start

SMALL = TWO_TASKS | {"data.eval_per_class": 1, "train.epochs": 1, "train.batch_size": 16}


def watched(trainer):
    """For each step: the stream, and the images and logits of its first pass in training mode."""
    steps, step = [], trainer.learner.step

    def spy(stream):
        passes = []

        def note(network, images, logits):
            if network.training:
                passes.append((images[0][: len(stream)], logits[: len(stream)]))

        with trainer.network.register_forward_hook(note):
            result = step(stream)
        steps.append((stream, *passes[0]))
        return result

    trainer.learner.step = spy
    return steps


def percent(steps, seen):
    hits = [logits[:, :seen].argmax(dim=1) == stream.labels for stream, _, logits in steps]
    return pytest.approx(100 * torch.cat(hits).float().mean().item())


@pytest.mark.parametrize(
    ("values", "is_adversarial"),
    [({"learner.name": name}, True) for name in LEARNERS if name != "gdumb"]
    + [({"defense.name": name}, False) for name in ("none", "trades")]
    + [({"learner.name": "flair", "defense.name": "none"}, False), ({"aflc.enabled": True}, True)],
    ids=str,
)
@evaluation_steps(0)
def test_it_counts_the_streams_images_as_the_defense_classifies_them(values, is_adversarial):
    trainer = start(SMALL | {"threat.train_steps": 1} | values)
    steps = watched(trainer)
    while not trainer.finished:
        steps.clear()
        trainer.train_epoch()
        assert trainer.last_epoch.accuracy == percent(steps, trainer.learner.run.task.seen)
    assert trainer.robust_loss.classifies_adversarial == is_adversarial
    assert all(torch.equal(stream.images, images) != is_adversarial for stream, images, _ in steps)


@evaluation_steps(0)
def test_batches_that_cutmix_has_mixed_are_left_out():
    values = {"learner.name": "gdumb", "defense.name": "none", "train.batch_size": 4}
    trainer = start(SMALL | values | {"buffer.size": 50})
    steps = watched(trainer)
    trainer.train_epoch()
    unmixed = [step for step in steps if torch.equal(step[0].images, step[1])]
    assert 0 < len(unmixed) < len(steps) and trainer.last_epoch.accuracy == percent(unmixed, 5)


@evaluation_steps(0)
def test_a_long_epoch_counts_the_stream_wherever_a_learner_first_classifies_it():
    trainer = start(
        SMALL | {"defense.name": "none", "data.train_per_class": 30, "train.batch_size": 2}
    )
    run, steps = trainer.learner.run, []

    def step(stream):
        other = run.images.batch(run.task_rows[:3])
        run.supervise(other.joined(stream))
        with torch.inference_mode():
            stream.joined(other)
        result = run.supervise(stream.joined(other).joined(other))
        steps.append((stream, None, result.logits[: len(stream)]))
        return Step(result.losses.mean() + run.supervise(stream).losses.mean())

    trainer.learner.step = step
    trainer.train_epoch()
    assert len(steps) > 64 and trainer.last_epoch.accuracy == percent(steps, 5)


def mixed_in_place(stream):
    stream.images.copy_(stream.images.roll(1, dims=0))
    return stream


@pytest.mark.parametrize(
    "batch_for",
    [
        mixed_in_place,
        lambda stream: replace(stream, images=stream.images.roll(1, dims=0)),
        lambda stream: replace(stream, images=1 - stream.images).joined(stream),
    ],
)
@evaluation_steps(0)
def test_it_is_absent_if_a_learner_changes_the_images(batch_for):
    trainer = start(SMALL | {"defense.name": "none"})
    trainer.learner.step = lambda stream: Step(trainer.robust_loss(batch_for(stream)).losses.mean())
    trainer.train_epoch()
    assert trainer.last_epoch.accuracy is None and trainer.last_epoch.loss > 0
