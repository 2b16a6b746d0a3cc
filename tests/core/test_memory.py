import numpy as np
import pytest
import torch
from pytest import approx

from arcl_tune.config.settings import BufferSettings, RaerSettings
from arcl_tune.core import raer
from arcl_tune.core.batches import crop_and_flip
from arcl_tune.core.buffer import ReservoirBuffer


def test_every_offer_is_equally_likely_to_stay():
    generator, kept = np.random.default_rng(0), np.zeros(40)
    for _ in range(4000):
        buffer = ReservoirBuffer(BufferSettings(size=8))
        for batch in np.split(np.arange(40), [5, 25]):
            buffer.offer(batch, generator)
        assert len(set(buffer.rows)) == 8
        kept[buffer.rows] += 1
    assert kept / 4000 == approx(np.full(40, 8 / 40), abs=0.025)


def test_a_draw_has_no_repeats_and_takes_all_of_a_small_buffer():
    generator, buffer = np.random.default_rng(0), ReservoirBuffer(BufferSettings(size=50))
    buffer.offer(np.arange(10, 15), generator)
    buffer.offer(np.arange(0), generator)
    assert sorted(buffer.draw(32, generator)) == [10, 11, 12, 13, 14]


def test_replay_from_task_start_never_sees_the_current_task():
    generator = np.random.default_rng(0)
    buffer = ReservoirBuffer(BufferSettings(size=4, replay_from="task_start"))
    buffer.offer(np.arange(4), generator)
    assert len(buffer.replayable) == 0
    buffer.begin_task()
    buffer.offer(np.arange(100, 200), generator)
    assert buffer.rows.max() >= 100 and sorted(buffer.replayable) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("rho", "logits", "expected"),
    [
        (0, "calibrated", [False, False, False]),
        (1, "calibrated", [True, False, False]),
        (3, "calibrated", [True, True, False]),
        (4, "calibrated", [True, True, True]),
        (3, "raw", [False, False, False]),
    ],
)
def test_raer_admits_fewer_than_rho_mistakes(rho, logits, expected):
    # Steps × examples. With v, class 1 wins where its margin is above -2: 0, 2 and 3 mistakes.
    margins = torch.tensor([[-1.0, -1, -3], [-1, -3, -3], [-1, -3, -3]])
    attack_logits = torch.stack([torch.zeros(3, 3), margins], dim=2)
    settings, v = RaerSettings(rho=rho, logits=logits), torch.tensor([1.0, -1])
    assert raer.admits(settings, attack_logits, torch.ones(3), v).tolist() == expected


@pytest.mark.parametrize("flip", [False, True])
def test_augmentation_yields_every_padded_crop_and_nothing_else(flip):
    image = np.random.default_rng(0).integers(1, 256, (6, 7, 3), dtype=np.uint8)
    padded = np.pad(image, ((4, 4), (4, 4), (0, 0)))
    crops = [padded[y : y + 6, x : x + 7] for y in range(9) for x in range(9)]
    crops += [crop[:, ::-1] for crop in crops] if flip else []
    batch = torch.tensor(image).expand(3000, -1, -1, -1)
    augmented = crop_and_flip(batch, flip, torch.Generator().manual_seed(0))
    assert {a.numpy().tobytes() for a in augmented} == {crop.tobytes() for crop in crops}
