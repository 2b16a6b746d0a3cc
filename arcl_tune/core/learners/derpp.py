"""DER++ (Buzzega et al.): DER + β CE on a second replay batch."""

from dataclasses import replace

from arcl_tune.config.learners import DerppSettings
from arcl_tune.core.batches import Batch
from arcl_tune.core.learners.base import Step
from arcl_tune.core.learners.der import Der


class Derpp(Der):
    """DER that also replays labels."""

    settings: DerppSettings

    def step(self, stream: Batch) -> Step:
        step = super().step(stream)
        if replay := self.run.memory.draw(self.run.batch_size, "second replay"):
            labelled = self.run.supervise(replay).losses.mean()
            return replace(step, loss=step.loss + self.settings.w_labels * labelled)
        return step
