"""The lower bound: each task in turn, with nothing to prevent forgetting."""

from arcl_tune.config.settings import LearnerSettings
from arcl_tune.core.batches import Batch
from arcl_tune.core.learners.base import Learner, Step


class Sgd(Learner[LearnerSettings]):
    def step(self, stream: Batch) -> Step:
        return Step(self.supervise(stream).losses.mean())
