"""MART, misclassification-aware adversarial training (Wang et al. 2020)."""

import torch
from torch import Tensor

from arcl_tune.config.defenses import MartSettings
from arcl_tune.core.attacks.pgd import Pgd, kl_divergence
from arcl_tune.core.defenses.base import Defense, Outputs, small_noise


class Mart(Defense):
    """The loss CE(h(x̃), y) − log(1 − max_{k≠y} f_k(x̃)) + β KL(f(x) ‖ f(x̃)) (1 − f_y(x))."""

    settings: MartSettings

    def noise(self, pgd: Pgd, images: Tensor, generator: torch.Generator) -> Tensor:
        return small_noise(images, generator)

    def losses(self, outputs: Outputs) -> Tensor:
        log_f, is_label = outputs.adversarial.log_softmax(dim=1), outputs.targets > 0
        rival = log_f.masked_fill(is_label, -torch.inf).argmax(dim=1, keepdim=True)
        is_rival = torch.zeros_like(is_label).scatter(1, rival, True) & ~is_label
        # 1 − f_k as the sum of the others, which stays finite when f_k rounds to 1.
        margin = -log_f.masked_fill(is_rival, -torch.inf).logsumexp(dim=1)
        doubt = 1 - (outputs.clean.softmax(dim=1) * outputs.targets).sum(dim=1)
        divergence = kl_divergence(outputs.clean, outputs.adversarial)
        return super().losses(outputs) + margin + self.settings.beta * divergence * doubt
