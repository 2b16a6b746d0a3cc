"""RAER, robustness-aware experience replay (Mi et al.): only easy examples enter the buffer."""

from torch import Tensor

from arcl_tune.config.settings import RaerSettings


def admits(settings: RaerSettings, attack_logits: Tensor, labels: Tensor, v: Tensor) -> Tensor:
    """Whether each example was misclassified at fewer than ρ of its attack's iterates.

    AFLC pushes the raw logits of current classes down, so judged on those, nearly every new
    example would look hard and its class would never reach the buffer.
    """
    if settings.logits == "calibrated":
        attack_logits = attack_logits - v
    difficulty = (attack_logits.argmax(dim=2) != labels).sum(dim=0)
    return difficulty < settings.rho
