"""RAER, robustness-aware experience replay (Mi et al.): only easy examples enter the buffer."""

from torch import Tensor


def admits(rho: int, attack_logits: Tensor, labels: Tensor) -> Tensor:
    """Whether each example was misclassified at fewer than ρ of its attack's iterates.

    The logits should be those that the loss reads. AFLC and a learner's mask leave the raw logits
    of current classes low, so judged on those, a new class would never reach the buffer.
    """
    difficulty = (attack_logits.argmax(dim=2) != labels).sum(dim=0)
    return difficulty < rho
