"""The classes that your own learner or backbone is written with.

A learner subclasses `Learner`, takes a `Batch` and returns a `Step`. It may declare settings in
a subclass of `LearnerSettings`, and deploy a `Classifier` of its own. A backbone is a callable
from an `ImageShape` to a `torch.nn.Module`. A study names either as `module:callable`.

Example:
    With this in mine.py, set `backbone.name: mine:mlp`.

    >>> from torch import nn
    >>> def mlp(shape):
    ...     pixels = shape.channels * shape.height * shape.width
    ...     return nn.Sequential(nn.Flatten(), nn.Linear(pixels, 100), nn.ReLU())
"""

from arcl_tune.config.learners import LearnerSettings
from arcl_tune.core.backbones.base import ImageShape
from arcl_tune.core.batches import Batch
from arcl_tune.core.evaluation import Classifier
from arcl_tune.core.learners.base import Learner, Step

__all__ = ["Batch", "Classifier", "ImageShape", "Learner", "LearnerSettings", "Step"]
