"""SCORE (Pang et al.)."""

from functools import partial

import torch
from torch import Tensor

from arcl_tune.config.defenses import (
    ScoreSettings,
)
from arcl_tune.core.attacks.pgd import Attacked
from arcl_tune.core.batches import Batch, one_hot
from arcl_tune.core.defenses.base import Adversary, Defense


class Score(Defense):
    """The loss ‖f(x) − y‖² + β max(0, ‖f(x̃) − f(x)‖² − g)."""

    settings: ScoreSettings
    has_own_loss = True

    def attack(self, adversary: Adversary, offset: Tensor) -> Attacked:
        with torch.no_grad():
            clean = adversary.model(adversary.images).softmax(dim=1)
        return adversary.ascend(partial(_squared_gap, clean))

    def losses(self, logits: Tensor, batch: Batch, adversarial: Tensor, offset: Tensor) -> Tensor:
        attacked = self.network(adversarial) - offset
        return score_losses(logits - offset, attacked, batch.labels, self.settings)


def score_losses(
    clean: Tensor, adversarial: Tensor, labels: Tensor, settings: ScoreSettings
) -> Tensor:
    classes, smoothing = clean.shape[1], settings.label_smoothing
    truth = (one_hot(labels, classes) if labels.ndim == 1 else labels).to(clean.dtype)
    smoothed = truth * (1 - smoothing) + (1 - truth) * smoothing / (classes - 1)
    excess = _squared_gap(clean.softmax(dim=1), adversarial) - settings.tolerance
    return _squared_gap(smoothed, clean) + settings.beta * excess.relu()


def _squared_gap(probabilities: Tensor, logits: Tensor) -> Tensor:
    return (logits.softmax(dim=1) - probabilities).square().sum(dim=1)
