"""The replay buffer, what RAER admits to it, and the batches that are drawn from it."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytest import approx

from arcl_tune.config.buffer import BufferSettings
from arcl_tune.core import raer
from arcl_tune.core.augment import crop_and_flip
from arcl_tune.core.batches import DeviceImages
from arcl_tune.core.buffer import Memory
from arcl_tune.core.buffer_policy import Reservoir
from arcl_tune.core.data.arrays import ImageSet
from arcl_tune.core.rng import RngStreams
from arcl_tune.core.task import task_sequence
from tests.core.helpers import CPU

IMAGES = DeviceImages(
    ImageSet(np.zeros((6000, 4, 4, 1), np.uint8), np.arange(6000) % 6), CPU, "none"
)


def memory(seed=0, policy=Reservoir, tasks=2, **settings):
    settings, streams = BufferSettings(**settings), RngStreams(seed, CPU)
    policy = policy(settings, SimpleNamespace(streams=streams, network=torch.nn.Identity()))
    return Memory(settings, policy, IMAGES, task_sequence(6, tasks), streams)


def test_every_offer_is_equally_likely_to_stay_and_keeps_its_own_logits():
    kept = np.zeros(40)
    for seed in range(4000):
        reservoir = memory(seed, size=8)
        for batch in np.split(np.arange(40), [5, 25]):
            reservoir.offer(batch, None, logits=torch.tensor(batch)[:, None])
        rows = reservoir.buffer.rows
        assert len(set(rows)) == 8 and reservoir.buffer.logits[:, 0].tolist() == rows.tolist()
        kept[rows] += 1
    assert kept / 4000 == approx(np.full(40, 8 / 40), abs=0.025)


def test_a_draw_has_no_repeats_and_takes_all_of_a_small_buffer():
    small = memory(size=50)
    small.offer(np.arange(10, 16), torch.arange(6) != 2, logits=torch.arange(10, 16)[:, None])
    small.offer(np.arange(0), None)
    replay = small.draw(32, "test")
    assert sorted(replay.rows) == [10, 11, 13, 14, 15]
    assert replay.logits[:, 0].tolist() == replay.rows.tolist()


def test_replay_from_task_start_never_sees_the_current_task():
    frozen = memory(size=4, replay_from="task_start")
    frozen.offer(np.arange(4), None, logits=torch.zeros(4, 1))
    assert frozen.draw(4, "test") is None
    frozen.begin_task()
    frozen.offer(np.arange(100, 200), None, logits=torch.ones(100, 1))
    replay = frozen.draw(4, "test")
    assert frozen.buffer.rows.max() >= 100
    assert sorted(replay.rows) == [0, 1, 2, 3] and not replay.logits.any()


@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_poison_swaps_that_share_of_labels_within_their_task(share):
    poisoned = memory(size=6000, poison=share)
    poisoned.offer(np.arange(6000), None)
    replay = poisoned.draw(6000, "test")
    stored, true = replay.labels.numpy(), replay.rows % 6
    assert (stored != true).mean() == approx(share, abs=0.02)
    assert np.array_equal(stored // 3, true // 3)
    assert ((stored - true) % 3 == 1).mean() == approx(share / 2, abs=0.02)
    assert np.array_equal(IMAGES.batch(np.arange(6)).labels, range(6))


@pytest.mark.parametrize(("rho", "admitted"), [(0, 0), (1, 1), (2, 1), (3, 2), (4, 3)])
def test_raer_admits_fewer_than_rho_mistakes(rho, admitted):
    margins = torch.tensor([[1.0, 1, -1], [1, -1, -1], [1, -1, -1]])  # 0, 2 and 3 mistakes
    attack_logits = torch.stack([torch.zeros(3, 3), margins], dim=2)
    assert raer.admits(rho, attack_logits, torch.ones(3)).tolist() == [
        i < admitted for i in range(3)
    ]


def test_runs_on_a_cpu_read_the_shared_images_without_a_copy():
    pixels = np.zeros((1, 4, 4, 1), np.uint8)
    shared = pixels.view()
    shared.flags.writeable = False
    images = DeviceImages(ImageSet(shared, np.zeros(1, np.int64)), CPU, "none")
    pixels[:] = 255
    assert images.batch(np.arange(1)).images.min() == 1


@pytest.mark.parametrize("flip", [False, True])
def test_augmentation_yields_every_padded_crop_and_nothing_else(flip):
    image = np.random.default_rng(0).integers(1, 256, (6, 7, 3), dtype=np.uint8)
    padded = np.pad(image, ((4, 4), (4, 4), (0, 0)))
    crops = [padded[y : y + 6, x : x + 7] for y in range(9) for x in range(9)]
    crops += [crop[:, ::-1] for crop in crops] if flip else []
    batch = torch.tensor(image).expand(3000, -1, -1, -1)
    augmented = crop_and_flip(batch, flip, torch.Generator().manual_seed(0))
    assert {a.numpy().tobytes() for a in augmented} == {crop.tobytes() for crop in crops}
