"""SCORE (Pang et al.)."""

from functools import partial

import torch
from torch import Tensor

from arcl_tune.config.defenses import ScoreSettings
from arcl_tune.core.attacks.pgd import Attacked
from arcl_tune.core.defenses.base import Adversary, Defense, Outputs


class Score(Defense):
    """The loss ‖f(x) − y‖² + β max(0, ‖f(x̃) − f(x)‖² − g)."""

    settings: ScoreSettings
    classifies_adversarial = False

    def attack(self, adversary: Adversary) -> Attacked:
        with torch.no_grad():
            clean = adversary.model(adversary.images).softmax(dim=1)
        return adversary.ascend(partial(_squared_gap, clean))

    def losses(self, outputs: Outputs) -> Tensor:
        return score_losses(outputs.clean, outputs.adversarial, outputs.targets, self.settings)


def score_losses(
    clean: Tensor, adversarial: Tensor, truth: Tensor, settings: ScoreSettings
) -> Tensor:
    classes, smoothing = clean.shape[1], settings.label_smoothing
    smoothed = truth * (1 - smoothing) + (1 - truth) * smoothing / (classes - 1)
    excess = _squared_gap(clean.softmax(dim=1), adversarial) - settings.tolerance
    return _squared_gap(smoothed, clean) + settings.beta * excess.relu()


def _squared_gap(probabilities: Tensor, logits: Tensor) -> Tensor:
    return (logits.softmax(dim=1) - probabilities).square().sum(dim=1)
