"""iCaRL (Rebuffi et al.): sigmoid distillation, herding, and prediction by the nearest mean."""

import numpy as np
import torch
from torch.nn import functional

from arcl_tune.config.learners import IcarlSettings
from arcl_tune.core.attacks.pgd import cross_entropy_ascent, margin_ascent
from arcl_tune.core.batches import Batch, one_hot
from arcl_tune.core.evaluation import Classifier
from arcl_tune.core.learners.base import Step
from arcl_tune.core.learners.herded import HerdedLearner

_NEVER = -1e8  # the score of a class without exemplars; finite, so that attacks have a gradient


class Icarl(HerdedLearner):
    """A learner that distils the previous network, and predicts by the nearest class mean."""

    settings: IcarlSettings

    def step(self, stream: Batch) -> Step:
        run, task = self.run, self.run.task
        perturbed = self.perturb(stream)
        targets = one_hot(stream.labels, task.seen)
        if task.past:
            targets[:, : task.past] = self.previous(perturbed.images)[:, : task.past].sigmoid()
        logits = run.network(perturbed.images)[:, : task.seen]
        loss = functional.binary_cross_entropy_with_logits(logits, targets)
        norm = torch.stack([weight.square().sum() for weight in run.network.parameters()]).sum()
        return Step(loss + self.settings.w_norm * norm, perturbed.admitted)

    def classifier(self) -> Classifier:
        """Score by −‖φ − μ‖², less the term ‖φ‖² that all classes share."""
        network, buffer = self.run.frozen(), self.run.memory.buffer
        width = self.run.network.backbone.feature_count
        means = self.run.network.mean.new_zeros(self.run.task.classes, width)
        biases = means.new_full([len(means)], _NEVER)
        for label in np.unique(buffer.labels):
            means[label] = self.features(network, buffer.rows[buffer.labels == label]).mean(dim=0)
            biases[label] = -means[label].square().sum()
        return Classifier(
            lambda images: functional.linear(network.features(images), 2 * means, biases),
            objectives=(cross_entropy_ascent, margin_ascent),
        )
