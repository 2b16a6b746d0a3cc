"""Online EWC (Schwarz et al.): λ Σ F (θ − θ*)², with a diagonal Fisher matrix F."""

import torch
from torch import Tensor

from arcl_tune.config.settings import EwcSettings
from arcl_tune.core.batches import Batch
from arcl_tune.core.context import Context
from arcl_tune.core.gradients import example_gradients, trained_weights
from arcl_tune.core.regularisers.base import Regulariser


class OnlineEwc(Regulariser):
    """A penalty on moving the weights that mattered to past tasks."""

    settings: EwcSettings
    is_in_final_state = False

    def __init__(self, settings: EwcSettings, run: Context) -> None:
        super().__init__(settings, run)
        self.anchor = torch.nn.Buffer(self._weights().detach())
        self.fisher = torch.nn.Buffer(torch.zeros_like(self.anchor))

    def penalty(self, stream: Batch) -> Tensor | None:
        if not self.run.task.past:
            return None
        return self.settings.weight * (self.fisher * (self._weights() - self.anchor).square()).sum()

    def end_task(self) -> None:
        if not self.run.task.future:
            return
        rows = self.run.task_rows
        self.fisher.mul_(self.settings.decay)
        weights = list(trained_weights(self.run.network).values())
        parts = self.fisher.split([weight.numel() for weight in weights])
        fisher = {weight: part.view_as(weight) for weight, part in zip(weights, parts, strict=True)}
        for batch in self.run.plain_batches(rows):
            for losses, blocks in example_gradients(self.run.network, batch):
                factors = (-losses).exp() / len(rows)  # the likelihood is Mammoth's factor
                for block in blocks:
                    block.add_squares_to(fisher, factors)
        self.anchor.copy_(self._weights().detach())

    def _weights(self) -> Tensor:
        return torch.cat([w.flatten() for w in trained_weights(self.run.network).values()])
