"""X-DER (Boschini et al.): a contrastive loss prepares the heads of future tasks."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from arcl_tune.config.learners import XderSettings
from arcl_tune.core.augment import contrastive_views
from arcl_tune.core.batches import Batch
from arcl_tune.core.learners.base import Step
from arcl_tune.core.learners.xder_base import XderBase

_POOLED = 64  # at most, of the stream and again of the buffer


class Xder(XderBase):
    """X-DER with its contrastive loss."""

    settings: XderSettings

    def step(self, stream: Batch) -> Step:
        step = super().step(stream)
        if not self.run.task.future:
            return step
        preparation = self.settings.w_contrastive * self._future_preparation(stream)
        return replace(step, loss=step.loss + preparation)

    def _future_preparation(self, stream: Batch) -> Tensor:
        run, task, size = self.run, self.run.task, len(self.run.memory.buffer)
        slots = run.streams.host("views").choice(size, min(size, _POOLED), replace=False)
        pool = run.images.batch(stream.rows[:_POOLED]).joined(run.memory.exemplars(slots))
        views = contrastive_views(pool.images.repeat(2, 1, 1, 1), run.streams.device("views"))
        with run.network.running_statistics_held():
            future = run.network(views)[:, task.seen :]
        sizes = [len(later.current) for later in run.tasks if later.past >= task.seen]
        # Zeros bring the heads to one width, and change no similarity.
        padded = [functional.pad(h, (0, max(sizes) - h.shape[1])) for h in future.split(sizes, 1)]
        heads = torch.stack(padded, dim=1).transpose(0, 1)
        return contrastive_loss(heads, pool.labels.repeat(2), self.settings.temperature)


def contrastive_loss(heads: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """The supervised contrastive loss (Khosla et al.) of logits as heads × views × classes."""
    directions = functional.normalize(heads, dim=2)
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    similarity = directions @ directions.mT / temperature
    log_shares = similarity - similarity.masked_fill(itself, -torch.inf).logsumexp(2, keepdim=True)
    positive = (labels[:, None] == labels) & ~itself
    return -((log_shares * positive).sum(dim=2) / positive.sum(dim=1)).mean()
