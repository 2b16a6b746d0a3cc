"""Each attack as a series of stages. A stage takes on the survivors of those before it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from arcl_tune.config.protocol import EVALUATION_STEPS, ThreatSettings
from arcl_tune.core.attacks import autoattack
from arcl_tune.core.attacks.gradient_free import without_gradients
from arcl_tune.core.attacks.pgd import Objective, Pgd, has_direction
from arcl_tune.core.attacks.rays import rays
from arcl_tune.core.evaluation import Classifier

_ROUNDING = 1e-6

Stage = Callable[[Tensor, Tensor, int], Tensor]
"""Images, their labels among the allowed classes and a seed, to adversarial images."""


class OutOfBounds(RuntimeError):
    """An attack left the threat model, so its result would mean nothing."""


@dataclass(frozen=True)
class Target:
    """The deployed classifier, sliced to the allowed classes.

    Masking the others with −∞ instead would make targeted APGD find nothing, and say nothing.
    """

    classifier: Classifier
    allowed: range
    threat: ThreatSettings
    v: Tensor  # AFLC's last calibration, which only the adaptive attacks read

    def scores(self, images: Tensor) -> Tensor:
        return self.classifier.scores(images)[:, self.allowed.start : self.allowed.stop]

    def stages(self, attack: str) -> dict[str, Stage]:
        classes, eps = len(self.allowed), self.threat.eps
        if classes == 1 or eps == 0:
            return {}
        offset = self.v[self.allowed.start : self.allowed.stop] * attack.startswith("adaptive")
        if attack == "rays":
            return {"rays": lambda images, labels, seed: rays(self.scores, images, labels, eps)}
        if attack.endswith("autoattack"):
            return {n: partial(self._autoattack, n, offset) for n in autoattack.components(classes)}
        return {
            "pgd" if index == 0 else f"pgd-{index + 1}": partial(self._pgd, objective, offset)
            for index, objective in enumerate(self.classifier.objectives)
        }

    def breaks(self, stage: Stage, images: Tensor, labels: Tensor, seed: int) -> Tensor:
        """No attack is taken at its word: its images are checked, and classified afresh."""
        labels = labels - self.allowed.start
        adversarial = stage(images, labels, seed).detach()
        distance = (adversarial - images).abs().max()
        low, high = adversarial.aminmax()
        if not (distance <= self.threat.eps + _ROUNDING and low >= 0 and high <= 1):
            raise OutOfBounds(
                f"an adversarial image lies {distance:.6g} from its source, where ε is "
                f"{self.threat.eps:.6g}, with pixels from {low:.6g} to {high:.6g}"
            )
        with torch.no_grad():
            return self.scores(adversarial).argmax(dim=1) != labels

    def _autoattack(
        self, name: str, offset: Tensor, images: Tensor, labels: Tensor, seed: int
    ) -> Tensor:
        def model(inputs: Tensor) -> Tensor:
            return self.scores(inputs) - offset

        eps, classes = self.threat.eps, len(self.allowed)
        return autoattack.run_component(name, model, images, labels, eps, classes, seed)

    def _pgd(
        self,
        objective: Callable[[Tensor], Objective],
        offset: Tensor,
        images: Tensor,
        labels: Tensor,
        seed: int,
    ) -> Tensor:
        """A misclassified neighbour of each image, if one is found."""
        found, stalled = images.clone(), torch.zeros_like(labels, dtype=torch.bool)

        def note(gradient: Tensor) -> None:
            stalled.logical_or_(~has_direction(gradient))

        def model(iterate: Tensor) -> Tensor:
            if iterate.requires_grad:
                iterate.register_hook(note)
            scores = self.scores(iterate)
            wrong = (scores.argmax(dim=1) != labels)[:, None, None, None]
            found.copy_(iterate.detach().where(wrong, found))
            return scores - offset

        pgd = Pgd(self.threat.eps, self.threat.eval_step_size, EVALUATION_STEPS)
        noise = pgd.uniform_noise(images, torch.Generator(images.device).manual_seed(seed))
        model(pgd(model, images, noise, objective(labels)).images)
        if (left := stalled & (found == images).flatten(1).all(dim=1)).any():
            found[left] = without_gradients(self.scores, images[left], labels[left], pgd.eps)
        return found
