"""What a user's own learner or backbone imports."""

from arcl_tune.config.learners import LearnerSettings
from arcl_tune.core.backbones.base import ImageShape
from arcl_tune.core.batches import Batch
from arcl_tune.core.evaluation import Classifier
from arcl_tune.core.learners.base import Learner, Step

__all__ = ["Batch", "Classifier", "ImageShape", "Learner", "LearnerSettings", "Step"]
