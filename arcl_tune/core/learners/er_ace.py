"""ER-ACE (Caccia et al.): the stream's loss does not push down the classes that it lacks."""

from arcl_tune.config.learners import ErAceSettings
from arcl_tune.core.batches import Batch, one_hot
from arcl_tune.core.learners.base import Learner, Step


class ErAce(Learner):
    """Experience replay with a softmax over fewer classes for the stream's batch."""

    settings: ErAceSettings

    def step(self, stream: Batch) -> Step:
        run, task, among = self.run, self.run.task, None
        if task.past:
            among = one_hot(stream.labels, task.classes).any(dim=0)
            among[task.seen :] = True
        new = run.supervise(stream, candidates=len(stream), among=among)
        loss = new.losses.mean()
        if task.past and (replay := run.memory.draw(run.batch_size, "replay")):
            loss = loss + run.supervise(replay).losses.mean()
        return Step(loss, new.admitted)
