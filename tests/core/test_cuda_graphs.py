"""Captured attacks give the same run as eager ones."""

import pytest
import torch

from arcl_tune.core.cuda_graphs import CapturedFunction, Recorder
from tests.core.helpers import (
    TINY_RESNET,
    TWO_TASKS,
    evaluation_steps,
    finish,
    restored,
    same_run,
    start,
    trained,
)

SHORT = TWO_TASKS | {"train.batch_size": 8}
RESNET = TINY_RESNET | {"train.batch_size": 3, "train.drop_last": True}  # three steps a task
GUARDED = {"aflc.enabled": True, "aflc.in_attack": True, "raer.enabled": True, "raer.rho": 2}


@pytest.mark.usefixtures("narrow_resnet", "auto_captures")
@pytest.mark.parametrize(
    "values",
    [
        GUARDED | {"defense.name": "trades"},
        GUARDED | {"defense.name": "fat", "learner.name": "er_ace"},
        GUARDED | {"defense.name": "none"},
        {"learner.name": "derpp", "lider.enabled": True, "lider.inputs": "adversarial"},
        {"learner.name": "flair"},
        {"threat.norm": "l2", "defense.name": "mart"},
        {"defense.name": "n_fgsm", "raer.enabled": True},
        {"learner.name": "gdumb", "train.epochs": 4},
        RESNET | {"train.precision": "bfloat16", "learner.name": "sgd"},
    ],
    ids=lambda values: f"{values.get('learner.name', 'er')}-{values.get('defense.name', 'at')}",
)
@evaluation_steps(2)
def test_a_captured_run_is_the_eager_run(values, device):
    """Weights, AFLC's v, masks and the number of classes all change after the recording."""
    captured = trained(SHORT | values | {"train.capture": "auto"}, device=device)
    assert captured.robust_loss.attack.replays and not captured.notes
    assert same_run(captured, trained(SHORT | values | {"train.capture": False}, device=device))


@evaluation_steps(2)
def test_a_run_that_must_capture_resumes_and_is_the_eager_run(device):
    values = SHORT | {"train.capture": True}
    trainer = start(values, device=device)
    trainer.train_epoch()
    assert same_run(finish(restored(values, trainer, device)), finish(trainer))
    assert trainer.robust_loss.attack.replays
    assert same_run(trainer, trained(SHORT | {"train.capture": False}, device=device))


def test_python_runs_only_until_a_shape_is_recorded(device):
    weight, calls = torch.ones((), device=device), []

    def scaled(power, values):
        calls.append(len(values))
        return (weight * values**power,)

    captured = CapturedFunction(scaled, [weight])
    for _ in range(3):
        captured(2, torch.ones(3, device=device))
    calls.clear()
    weight.fill_(10)
    first, second = (captured(2, torch.full([3], x, device=device))[0] for x in (2.0, 3.0))
    assert (first.tolist(), second.tolist(), calls) == ([40] * 3, [90] * 3, [])
    assert captured(3, torch.full([3], 2.0, device=device))[0].tolist() == [80] * 3
    assert captured(2, torch.ones(4, device=device))[0].tolist() == [10] * 4
    weight.data = torch.full_like(weight, 5)
    assert captured(2, torch.ones(3, device=device))[0].tolist() == [5] * 3 and calls[-1] == 3


def test_a_branch_on_a_value_is_refused_and_not_frozen_in(device):
    captured = CapturedFunction(lambda _, values: (values if values.sum() > 0 else -values,), [])
    with pytest.raises(RuntimeError):
        for _ in range(3):
            captured(None, torch.ones(3, device=device))


def test_a_capture_that_cuda_rejects_leaves_the_gpu_usable(device):
    if device.type != "cuda":
        pytest.skip("needs --device cuda")
    calls, ones = [], torch.ones(3, device=device)

    def waits_while_captured(values):
        if calls:
            torch.cuda.synchronize()
        calls.append(1)
        return (values + 1,)

    stream, state = torch.cuda.current_stream(), torch.cuda.get_rng_state()
    with pytest.raises(RuntimeError):
        Recorder()(waits_while_captured, (ones,))
    assert torch.cuda.current_stream() == stream
    drawn = torch.rand_like(ones)
    torch.cuda.set_rng_state(state)
    assert torch.equal(drawn, torch.rand_like(ones))
    torch.cuda.empty_cache()
    assert Recorder()(lambda values: (values + 1,), (ones,))(2 * ones)[0].tolist() == [3] * 3
