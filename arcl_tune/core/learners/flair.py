"""FLAIR (Cho et al.): adversarial distillation that also preserves the loss surface's flatness."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as binary_cross_entropy

from arcl_tune.config.learners import FlairSettings
from arcl_tune.core.attacks.pgd import kl_divergence
from arcl_tune.core.batches import Batch, one_hot
from arcl_tune.core.learners.base import Step
from arcl_tune.core.learners.herded import HerdedLearner
from arcl_tune.core.task import Task


class Flair(HerdedLearner):
    """A learner that distils the previous network on clean and adversarial images."""

    settings: FlairSettings

    def step(self, stream: Batch) -> Step:
        run, task = self.run, self.run.task
        perturbed = self.perturb(stream)
        logits = run.supervise.classify(perturbed)
        loss = learning_loss(task, logits, stream.labels)
        if task.past:
            new = logits, run.network(stream.images)
            old = self.previous(perturbed.images), self.previous(stream.images)
            loss = loss + distillation_loss(self.settings, task, new, old)
        return Step(loss, perturbed.admitted)


def learning_loss(task: Task, adversarial: Tensor, labels: Tensor) -> Tensor:
    current = slice(task.past, task.seen)
    targets = one_hot(labels, task.seen)[:, current].to(adversarial.dtype)
    return (1 - task.past / task.seen) * binary_cross_entropy(adversarial[:, current], targets)


def distillation_loss(
    settings: FlairSettings, task: Task, new: tuple[Tensor, Tensor], old: tuple[Tensor, Tensor]
) -> Tensor:
    """FLAIR's two terms. `new` and `old` are each network's adversarial and clean logits."""
    adversarial, clean, old_adversarial, old_clean = (h[:, : task.past] for h in (*new, *old))
    distilled = task.past / task.seen * binary_cross_entropy(adversarial, old_adversarial.sigmoid())
    flatness = kl_divergence(old_adversarial - old_clean, adversarial - clean).mean()
    return settings.w_distill * distilled + settings.w_flatness * flatness
