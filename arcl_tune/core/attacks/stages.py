"""The attacks of `evaluate`, each as a series of stages. A stage attacks the images left so far."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from arcl_tune.config.threats import NORM_LABELS
from arcl_tune.core.attacks.autoattack import components, run_component
from arcl_tune.core.attacks.gradient_free import rays, without_gradients
from arcl_tune.core.attacks.norms import NORMS
from arcl_tune.core.attacks.pgd import Objective, Pgd
from arcl_tune.core.evaluation import Classifier

_ROUNDING = 1e-6  # of a pixel

Stage = Callable[[Tensor, Tensor, int], Tensor]
"""Maps images, their labels among the allowed classes and a seed to adversarial images."""


class OutOfBounds(RuntimeError):
    """An attack left the threat model, so its result would mean nothing."""


@dataclass(frozen=True)
class Target:
    """The classifier under attack, with its scores sliced to the allowed classes.

    Masking the other classes with −∞ instead would make targeted APGD fail silently.
    """

    classifier: Classifier
    allowed: range
    pgd: Pgd  # its norm and ε bound every attack
    v: Tensor  # AFLC's last calibration, which only the adaptive attacks read

    def scores(self, images: Tensor) -> Tensor:
        return self.classifier.scores(images)[:, self.allowed.start : self.allowed.stop]

    def stages(self, attack: str) -> dict[str, Stage]:
        """The attack's stages by name, in order. There are none if nothing can be broken."""
        classes, norm, eps = len(self.allowed), self.pgd.norm, self.pgd.eps
        if classes == 1 or eps == 0:
            return {}
        offset = self.v[self.allowed.start : self.allowed.stop] * attack.startswith("adaptive")
        if attack == "rays":
            return {"rays": lambda images, labels, seed: rays(self.scores, images, labels, eps)}
        if attack.endswith("autoattack"):

            def model(images: Tensor) -> Tensor:
                return self.scores(images) - offset

            return {
                name: partial(run_component, name, model, norm, eps, classes)
                for name in components(classes)
            }
        return {
            "pgd" if index == 0 else f"pgd-{index + 1}": partial(self._pgd, objective, offset)
            for index, objective in enumerate(self.classifier.objectives)
        }

    def breaks(self, stage: Stage, images: Tensor, labels: Tensor, seed: int) -> Tensor:
        """Run a stage, and return whether it made each image misclassified.

        The attack is not trusted: its images are checked against the threat model, and classified.
        """
        labels = labels - self.allowed.start
        adversarial = stage(images, labels, seed).detach()
        lengths, eps = NORMS[self.pgd.norm].lengths, self.pgd.eps
        distance = lengths((adversarial - images).double()).max()
        rounding = lengths(torch.full_like(images[:1], _ROUNDING))
        low, high = adversarial.aminmax()
        if not (distance <= eps + rounding and low >= 0 and high <= 1):
            raise OutOfBounds(
                f"the attack left the threat model. It moved an image by {distance:.6g} in "
                f"{NORM_LABELS[self.pgd.norm]}, where ε is {eps:.6g}, and its pixels run from "
                f"{low:.6g} to {high:.6g}."
            )
        with torch.no_grad():
            return self.scores(adversarial).argmax(dim=1) != labels

    def _pgd(
        self,
        objective: Callable[[Tensor], Objective],
        offset: Tensor,
        images: Tensor,
        labels: Tensor,
        seed: int,
    ) -> Tensor:
        """Each image's first misclassified iterate. Where PGD stalls, another attack follows."""

        def calibrated(truth: Tensor) -> Objective:
            return lambda scores: objective(truth)(scores - offset)

        pgd = self.pgd
        noise = pgd.uniform_noise(images, torch.Generator(images.device).manual_seed(seed))
        found, stalled = images.clone(), torch.zeros_like(labels, dtype=torch.bool)
        kept = pgd.survivors(
            self.scores, images, noise, labels, calibrated, len(images), stalled, last=found
        )
        found[kept] = images[kept]
        if len(left := kept[stalled[kept]]):
            found[left] = without_gradients(
                self.scores, images[left], labels[left], pgd.eps, pgd.norm
            )
        return found
