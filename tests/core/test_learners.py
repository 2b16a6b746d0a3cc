"""Each learner against its equations, written out again here in the plainest way."""

import copy

import numpy as np
import pytest
import torch
from pytest import approx
from torch.nn import functional
from torchvision.transforms.v2 import functional as transforms

from arcl_tune.core.augment import contrastive_views, jitter
from arcl_tune.core.batches import Batch
from arcl_tune.core.learners.gdumb import cutmix
from arcl_tune.core.learners.herded import herding
from arcl_tune.core.learners.xder_base import squash
from tests.core.helpers import TINY, clean_scores, fitted, in_task, robust_faa, start

# The buffer is smaller than a batch, so every replay batch is the whole of it.
PLAIN = TINY | {"defense.name": "none", "buffer.size": 12, "train.batch_size": 16}
cross_entropy, mse = functional.cross_entropy, functional.mse_loss


def learner(name, **settings):
    return PLAIN | {"learner.name": name} | {f"learner.{k}": v for k, v in settings.items()}


def whole_buffer(trainer):
    return trainer.memory.exemplars(np.arange(len(trainer.memory.buffer)))


def restricted(logits, labels, classes):
    return cross_entropy(logits[:, classes], torch.tensor([classes.index(y) for y in labels]))


def loss_of(trainer, stream):
    return trainer.learner.step(stream).loss.item()


@pytest.mark.parametrize("name", ["der", "derpp"])
def test_dark_replay_matches_stored_logits(name):
    own = {"w_logits": 0.7} | ({"w_labels": 0.4} if name == "derpp" else {})
    trainer, stream = in_task(learner(name, **own), 2)
    h, old = trainer.network, whole_buffer(trainer)
    expected = cross_entropy(h(stream.images), stream.labels)
    expected += 0.7 * mse(h(old.images), trainer.memory.buffer.logits)
    expected += own.get("w_labels", 0) * cross_entropy(h(old.images), old.labels)
    assert loss_of(trainer, stream) == approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(
    ("defense", "stores_clean"),
    [("none", True), ("trades", True), ("score", True), ("at", False), ("fat", False)],
)
def test_der_stores_the_raw_logits_of_what_the_defense_classifies(defense, stores_clean):
    trainer = start(learner("der") | {"defense.name": defense, "aflc.enabled": True})
    trainer.robust_loss.v += torch.arange(10)
    stream = trainer.learner.run.images.batch(np.arange(8))
    clean = trainer.network(stream.images)
    trainer.step(stream)
    stored = trainer.memory.buffer.logits[:8]
    assert torch.allclose(stored, clean) == stores_clean
    assert torch.allclose(stored, clean, atol=0.5)


@pytest.mark.parametrize("aflc", [False, True])
def test_er_ace_masks_absent_classes_unless_aflc_replaces_the_mask(aflc):
    trainer, _ = in_task(learner("er_ace") | {"aflc.enabled": aflc}, 3)
    images, v = trainer.learner.run.images, trainer.robust_loss.v
    stream, old = images.batch(images.rows_of(range(5, 6))[:6]), whole_buffer(trainer)
    among = list(range(10)) if aflc else [5, 6, 7, 8, 9]
    expected = restricted(trainer.network(stream.images) - v, stream.labels, among)
    expected += cross_entropy(trainer.network(old.images) - v, old.labels)
    assert loss_of(trainer, stream) == approx(expected.item(), rel=1e-5)


def test_er_ace_does_not_replay_in_the_first_task():
    trainer, stream = in_task(learner("er_ace"), 1)
    expected = cross_entropy(trainer.network(stream.images), stream.labels)
    assert len(trainer.memory.buffer) and loss_of(trainer, stream) == approx(expected.item())


@pytest.mark.parametrize("name", ["er_ace", "xder_rpc", "icarl", "flair"])
def test_raer_lets_new_classes_in_where_past_logits_stay_high(name, device):
    """Judged on raw logits they would lose to past classes, and never be stored."""
    values = {"learner.name": name, "raer.enabled": True, "buffer.size": 100, "train.lr": 0.1}
    values |= {"threat.eps": 0.05, "threat.train_steps": 2, "raer.rho": 2}
    values |= {"train.epochs": 3, "data.eval_per_class": 1}
    assert min(fitted(values, device=device).results[-1].buffer) > 0


def test_xder_sums_its_terms():
    own = {"w_logits": 0.7, "w_labels": 0.4, "w_constraints": 0.9, "w_contrastive": 0}
    trainer, stream = in_task(learner("xder", margin=0.7, **own), 3)
    old = whole_buffer(trainer)
    new_logits, old_logits = trainer.network(stream.images), trainer.network(old.images)
    expected = restricted(new_logits, stream.labels, [4, 5])
    expected += 0.7 * mse(old_logits, trainer.memory.buffer.logits)
    expected += 0.4 * restricted(old_logits, old.labels, [0, 1, 2, 3])
    pairs = zip([*new_logits, *old_logits], [*stream.labels, *old.labels], strict=True)
    future = [h[6:].max() + 0.7 - h[y - y % 2 : y - y % 2 + 2].max() for h, y in pairs]
    past = [p[:4].max() + 0.7 - p[4:].max() for p in new_logits[:, :6].softmax(dim=1)]
    for excesses in (future, past):
        expected += 0.9 * torch.stack([d for d in excesses if d > 0]).mean()
    assert loss_of(trainer, stream) == approx(expected.item(), rel=1e-5)


def test_squash():
    block = torch.tensor([[4.0, -2], [1, 0], [0, -1]])
    squashed = squash(block, torch.tensor([[2.0], [2], [-1]]), attenuation=0.5)
    assert squashed.tolist() == [[1, -0.5], [1, 0], [0, -1]]


def test_xder_refreshes_newer_logits_at_the_first_replay_and_ever_more_rarely():
    trainer, stream = in_task(learner("xder_rpc"), 2)
    buffer, old = trainer.memory.buffer, whole_buffer(trainer)
    past = buffer.logits[:, :2].clone()
    own = buffer.logits.gather(1, old.labels[:, None])
    fresh = squash(trainer.network(old.images)[:, 2:], own, 0.85)
    trainer.learner.replays.zero_()
    refreshed = []
    for _ in range(30):
        buffer.logits[:, 2:] = 99
        trainer.learner.step(stream)
        changed = buffer.logits[:, 2] != 99
        assert torch.allclose(buffer.logits[changed, 2:], fresh[changed], atol=1e-5)
        refreshed.append(changed.float().mean().item())
    assert refreshed[0] == 1 and torch.equal(buffer.logits[:, :2], past)
    assert sum(refreshed) == approx(sum(1 / u for u in range(1, 31)), abs=1)


@pytest.mark.parametrize("name", ["xder_rpc", "icarl"])
def test_a_balanced_buffer_keeps_the_first_exemplars_of_each_past_class(name):
    trainer, _ = in_task(learner(name) | {"buffer.size": 14}, 2)
    buffer = trainer.memory.buffer
    before = [buffer.rows[buffer.labels == label][:3].tolist() for label in (0, 1)]
    held = trainer.train_epoch().buffer
    assert [buffer.rows[buffer.labels == label].tolist() for label in (0, 1)] == before
    assert held[:4] == ([3, 3, 4, 4] if name == "xder_rpc" else [3, 3, 3, 3])


def test_icarl_distils_the_previous_network_on_the_task_and_its_exemplars():
    trainer = start(learner("icarl", w_norm=0.01))
    while not trainer.results:
        trainer.train_epoch()
    previous = copy.deepcopy(trainer.network)
    trainer.train_epoch()
    rows, labels = trainer.learner.examples()
    assert np.bincount(labels).tolist() == [6, 6, 20, 20]
    batch = trainer.learner.run.images.batch(rows)
    current = functional.one_hot(batch.labels)[:, 2:]
    targets = torch.cat([previous(batch.images)[:, :2].sigmoid(), current], dim=1)
    outputs = trainer.network(batch.images)[:, :4].sigmoid()
    expected = functional.binary_cross_entropy(outputs, targets)
    expected += 0.01 * sum(weight.norm() ** 2 for weight in trainer.network.parameters())
    assert loss_of(trainer, batch) == approx(expected.item(), rel=1e-5)


def test_icarl_herds_and_is_scored_by_the_nearest_mean_and_not_by_its_head():
    trainer = fitted(learner("icarl") | {"buffer.size": 30, "data.eval_per_class": 20})
    images, buffer = trainer.learner.run.images, trainer.memory.buffer

    def features(rows):
        return trainer.network.features(images.batch(rows).images).detach()

    nines = images.rows_of(range(9, 10))
    assert buffer.rows[buffer.labels == 9].tolist() == nines[herding(features(nines), 3)].tolist()
    means = torch.stack([features(buffer.rows[buffer.labels == c]).mean(dim=0) for c in range(10)])
    scored = trainer.benchmark.scored
    pixels = torch.tensor(scored.images).permute(0, 3, 1, 2) / 255
    nearest = torch.cdist(trainer.network.features(pixels), means).argmin(dim=1).numpy()
    clean_faa = clean_scores(trainer)["clean_faa"]
    assert clean_faa == approx(100 * (nearest == scored.labels).mean())
    assert 0 < robust_faa(trainer) < clean_faa - 20


def test_gdumb_owes_nothing_to_the_network_of_the_task_before():
    plain, wrecked = (start(learner("gdumb") | {"lider.enabled": True}) for _ in range(2))
    for trainer in (plain, wrecked):
        while not trainer.results:
            trainer.train_epoch()
    with torch.no_grad():
        for weight in (*wrecked.network.parameters(), wrecked.regularisers["lider"].targets):
            weight.zero_()
    for trainer in (plain, wrecked):
        trainer.train_epoch()
    assert plain.train_epoch() == wrecked.train_epoch()
    assert plain.results[-1].offered[2:4] == [20, 20]  # one pass, whatever the epochs


def test_gdumbs_rate_is_a_cosine_with_warm_restarts():
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=0.05)
    cosine = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimiser, 1, 2, eta_min=0.0005)
    expected = [0.005]
    for _ in range(249):
        expected += cosine.get_last_lr()
        optimiser.step()
        cosine.step()
    gdumb = start(learner("gdumb")).learner
    assert [0.05 * gdumb.rate_factor(epoch) for epoch in range(250)] == approx(expected)


def test_cutmix_mixes_labels_as_it_mixes_pixels():
    labels, generator = torch.arange(6), np.random.default_rng(0)
    batch = Batch(labels.view(6, 1, 1, 1).float().repeat(1, 1, 9, 12), labels, np.arange(6))
    mixed = [cutmix(batch, 6, generator) for _ in range(50)]
    for each in mixed:
        areas = functional.one_hot(each.images.long().flatten(1), 6).float().mean(dim=1)
        assert torch.allclose(each.labels, areas)
    assert 0.6 < np.mean([each.labels.diagonal().mean() for each in mixed]) < 0.9


def test_gss_scores_a_batch_by_its_closest_exemplar_and_rejects_a_familiar_one():
    trainer = start(learner("gss") | {"buffer.size": 8})
    gss, images = trainer.learner, trainer.learner.run.images
    zeros, ones = images.rows_of(range(1)), images.rows_of(range(1, 2))

    def gradient(rows):
        batch = images.batch(np.array(rows))
        loss = cross_entropy(trainer.network(batch.images), batch.labels)
        parts = torch.autograd.grad(loss, list(trainer.network.parameters()))
        return torch.cat([part.flatten() for part in parts])

    def offer(rows):
        gss.remember(images.batch(rows), gss.step(images.batch(rows)))

    offer(zeros[:4])
    offer(zeros[4:8])
    cosines = [torch.cosine_similarity(gradient(zeros[4:8]), gradient([r]), 0) for r in zeros[:4]]
    assert gss.scores.tolist() == approx([0.1] * 4 + [1 + max(cosines).item()] * 4, abs=1e-5)
    offer(zeros[8:])
    assert trainer.memory.buffer.rows.tolist() == zeros[:8].tolist()
    offer(ones)
    assert trainer.memory.held[1] >= 3


class Squeezes(torch.nn.Module):
    """On a single image, its linear layer gets no batch, and so needs vmap."""

    def __init__(self, shape):
        super().__init__()
        self.linear = torch.nn.Linear(64, 32)

    def forward(self, images):
        return self.linear(images.flatten(1).squeeze())


@pytest.mark.parametrize(
    ("backbone", "batch_size", "by_vmap"),
    [
        ("small_cnn", 3, False),
        ("small_cnn", 32, False),
        ("small_cnn", 32, True),
        (f"{__name__}:Squeezes", 3, False),
    ],
)
def test_gss_scores_are_cosines_of_whole_gradients(backbone, batch_size, by_vmap, monkeypatch):
    if by_vmap:
        monkeypatch.setattr("arcl_tune.core.gradients.by_layer", lambda *arguments: None)
        monkeypatch.setattr("arcl_tune.core.gradients.NUMBERS_AT_ONCE", 150_000)  # 3 examples
    values = {"backbone.name": backbone, "buffer.size": 10, "train.batch_size": batch_size}
    trainer = start(learner("gss") | values)
    gss, images = trainer.learner, trainer.learner.run.images
    zeros, ones = images.rows_of(range(1)), images.rows_of(range(1, 2))

    def direction(rows):
        batch = images.batch(rows)
        loss = cross_entropy(trainer.network(batch.images), batch.labels)
        parts = torch.autograd.grad(loss, list(trainer.network.parameters()))
        gradient = torch.cat([part.flatten() for part in parts])
        return gradient / gradient.norm()

    held, offered = np.append(zeros[:9], ones[0]), np.append(ones[1:5], zeros[9])
    sample, each = images.batch(held), torch.stack([direction(row) for row in held[:, None]])
    expected = [1 + (each @ direction(row)).max().item() for row in offered[:, None]]
    assert gss._own_scores(offered, sample) == approx(expected, abs=1e-5)
    cosines = each @ direction(ones[1:5])
    assert gss._batch_score(ones[1:5], sample) == approx(1 + cosines.max().item(), abs=1e-5)
    trainer.memory.append(held)  # which fills the buffer; only the last exemplar is like the batch
    assert cosines[:9].max() < 0 and gss._batch_score(ones[1:5], sample) >= 1


def test_aser_replays_one_exemplar_a_class_and_prefers_those_that_confuse_the_stream():
    trainer, _ = in_task(learner("aser") | {"buffer.size": 40}, 5)
    run = trainer.learner.run
    stream = run.images.batch(run.images.rows_of(range(9, 10)))
    held = np.flatnonzero(trainer.memory.held).tolist()
    assert 9 in held and sorted(trainer.learner.retrieve(stream).labels.tolist()) == held
    run.batch_size = len(held) - 1
    # A nine helps to classify nines, so it is the candidate that this stream needs least.
    left_out = [9 not in trainer.learner.retrieve(stream).labels for _ in range(20)]
    assert sum(left_out) >= 18


def test_colour_jitter_is_torchvisions():
    images = torch.rand(1, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    for factors in [(1.3, 0.7, 1.4, 0.1), (0.6, 1.4, 0.6, -0.07)]:
        expected = images
        for name, factor in zip(
            ("brightness", "contrast", "saturation", "hue"), factors, strict=True
        ):
            expected = getattr(transforms, f"adjust_{name}")(expected, factor)
        assert torch.allclose(jitter(images, *torch.tensor(factors)), expected, atol=2e-4)


def test_views_are_mirrored_and_greyed_at_their_rates():
    ramp = torch.linspace(0.2, 0.6, 16).expand(2000, 3, 16, 16) * torch.tensor(
        [[[1]], [[0.5]], [[0]]]
    )
    views = contrastive_views(ramp, torch.Generator().manual_seed(0))
    assert views.min() >= 0 and views.max() <= 1
    brightness = views.sum(dim=1)[:, 8]
    assert (brightness[:, 0] > brightness[:, -1]).float().mean().item() == approx(0.5, abs=0.04)
    is_grey = (views[:, 0] == views[:, 2]).flatten(1).all(dim=1)
    assert is_grey.float().mean().item() == approx(0.2, abs=0.03)


@pytest.mark.parametrize(
    "name", ["der", "derpp", "xder", "xder_rpc", "er_ace", "icarl", "gdumb", "gss", "aser", "flair"]
)
def test_with_its_defaults_a_learner_remembers_far_more_than_the_last_task(name, device):
    """A learner without memory scores at most 100 / 5."""
    values = {"learner.name": name, "defense.name": "none", "buffer.size": 50}
    values |= {"data.eval_per_class": 10}
    if name not in ("der", "flair"):  # these two need all the images for a clear margin
        values |= {"data.train_per_class": 60}
    if name == "flair":
        values |= {"defense.name": "at", "threat.eps": 0.05, "threat.train_steps": 2}
    faa = clean_scores(fitted(values, device=device))["clean_faa"]
    assert faa > 30
