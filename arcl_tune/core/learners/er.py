"""Experience replay: one supervised loss over the stream batch and a replay batch."""

from arcl_tune.config.learners import ErSettings
from arcl_tune.core.batches import Batch
from arcl_tune.core.learners.base import Learner, Step


class ExperienceReplay(Learner):
    """A learner that trains on each stream batch together with a batch from the buffer."""

    settings: ErSettings

    def step(self, stream: Batch) -> Step:
        replay, count = self.retrieve(stream), len(stream)
        supervised = self.run.supervise(stream.joined(replay) if replay else stream, count)
        losses = supervised.losses
        if replay and self.settings.reduction == "sum":
            return Step(losses[:count].mean() + losses[count:].mean(), supervised.admitted)
        return Step(losses.mean(), supervised.admitted)

    def retrieve(self, stream: Batch) -> Batch | None:
        return self.run.memory.draw(self.run.batch_size, "replay")
