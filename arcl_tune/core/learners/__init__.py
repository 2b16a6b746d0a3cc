"""Learners: what is trained on, and what is remembered."""

from arcl_tune.core.learners.base import Learner
from arcl_tune.core.learners.er import ExperienceReplay
from arcl_tune.core.learners.joint import Joint
from arcl_tune.core.learners.sgd import Sgd

LEARNERS: dict[str, type[Learner]] = {"sgd": Sgd, "joint": Joint, "er": ExperienceReplay}
