"""Dark experience replay (Buzzega et al.): CE(stream) + α MSE(h(x_M), stored logits)."""

from torch.nn import functional

from arcl_tune.config.learners import DerppSettings, DerSettings
from arcl_tune.core.batches import Batch
from arcl_tune.core.learners.base import Learner, Step


class Der(Learner):
    """A learner that replays the logits that its exemplars were stored with."""

    settings: DerSettings | DerppSettings

    def step(self, stream: Batch) -> Step:
        run = self.run
        new = run.supervise(stream, candidates=len(stream))
        loss = new.losses.mean()
        if replay := run.memory.draw(run.batch_size, "replay"):
            assert replay.logits is not None
            drift = functional.mse_loss(run.supervise.logits(replay), replay.logits)
            loss = loss + self.settings.w_logits * drift
        return Step(loss, new.admitted, new.logits.detach())
