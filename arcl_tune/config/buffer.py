"""The replay buffer's settings, and those of the policy that chooses its exemplars."""

from typing import Literal

from pydantic import Field

from arcl_tune.config.kinds import Kind
from arcl_tune.config.section import MethodSettings, Share

LEARNERS_OWN = "learner"


class BufferSettings(MethodSettings):
    """The replay buffer."""

    size: int = Field(200, ge=0, le=10_000_000, title="buffer size")
    replay_from: Literal["live", "task_start"] = Field("live", title="source of replay")
    poison: Share = Field(0.0, title="share of wrong labels")
    policy: str = Field(LEARNERS_OWN, title="buffer policy")

    implementation = "buffer_policy:Reservoir"  # unless the learner fills the buffer itself


class BufferPolicySettings(BufferSettings):
    """The base class of a buffer policy's settings.

    Each field of a subclass becomes the setting `buffer.FIELD`, as `LearnerSettings` describes.
    """

    needs = ("buffer", "buffer policy")


POLICY = Kind("buffer.policy", {LEARNERS_OWN: BufferSettings}, BufferPolicySettings)
