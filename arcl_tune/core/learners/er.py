"""Experience replay: one supervised loss over the stream batch and a replay batch."""

from arcl_tune.config.settings import ErSettings
from arcl_tune.core.batches import Batch
from arcl_tune.core.learners.base import Learner, Step


class ExperienceReplay(Learner[ErSettings]):
    def step(self, stream: Batch) -> Step:
        replay = self.memory.draw(self.batch_size, "replay")
        count = len(stream)
        supervised = self.supervise(stream.joined(replay) if replay else stream, candidates=count)
        losses = supervised.losses
        if replay and self.settings.reduction == "sum":
            return Step(losses[:count].mean() + losses[count:].mean(), supervised.admitted)
        return Step(losses.mean(), supervised.admitted)
