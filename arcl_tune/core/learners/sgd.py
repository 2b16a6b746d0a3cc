"""The lower bound: each task in turn, with nothing to prevent forgetting."""

from arcl_tune.config.learners import SgdSettings
from arcl_tune.core.batches import Batch
from arcl_tune.core.learners.base import Learner, Step


class Sgd(Learner):
    """A learner that trains on the stream alone."""

    settings: SgdSettings

    def step(self, stream: Batch) -> Step:
        return Step(self.run.supervise(stream).losses.mean())
