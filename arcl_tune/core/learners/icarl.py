"""iCaRL (Rebuffi et al.): sigmoid distillation, herding, and prediction by the nearest mean."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from arcl_tune.config.learners import IcarlSettings
from arcl_tune.core.attacks.pgd import cross_entropy_ascent, margin_ascent
from arcl_tune.core.batches import Batch, one_hot
from arcl_tune.core.evaluation import Classifier
from arcl_tune.core.learners.base import Step
from arcl_tune.core.learners.herded import HerdedLearner
from arcl_tune.core.network import FrozenNetwork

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
        logits = run.supervise.classify(perturbed)[:, : task.seen]
        loss = functional.binary_cross_entropy_with_logits(logits, targets)
        norm = torch.stack([weight.square().sum() for weight in run.network.parameters()]).sum()
        return Step(loss + self.settings.w_norm * norm, perturbed.admitted)

    def classifier(self) -> Classifier:
        network, buffer = self.run.frozen(), self.run.memory.buffer
        width = self.run.network.backbone.feature_count
        means = self.run.network.mean.new_zeros(self.run.task.classes, width)
        biases = means.new_full([len(means)], _NEVER)
        for label in np.unique(buffer.labels):
            means[label] = self.features(network, buffer.rows[buffer.labels == label]).mean(dim=0)
            biases[label] = -means[label].square().sum()
        objectives = cross_entropy_ascent, margin_ascent
        return Classifier(NearestMeans(network, means, biases), objectives)


class NearestMeans(nn.Module):
    """Scores of −‖φ − μ‖² for the features φ, less the term ‖φ‖² that all classes share."""

    def __init__(self, network: FrozenNetwork, means: Tensor, biases: Tensor) -> None:
        super().__init__()
        self.network, self.means, self.biases = network, nn.Buffer(means), nn.Buffer(biases)

    def forward(self, images: Tensor) -> Tensor:
        return functional.linear(self.network.features(images), 2 * self.means, self.biases)
