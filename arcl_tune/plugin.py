"""The classes that your own method or backbone is written with.

A method subclasses `Defense`, `BufferPolicy`, `Regulariser`, `Learner` or a built-in learner. It
may declare settings in a subclass of the matching settings class. A backbone is a callable from
an `ImageShape` to a `torch.nn.Module`. A study names each as `module:callable`.

Example:
    With this in mine.py, set `backbone.name: mine:mlp`.

    >>> from torch import nn
    >>> def mlp(shape):
    ...     pixels = shape.channels * shape.height * shape.width
    ...     return nn.Sequential(nn.Flatten(), nn.Linear(pixels, 100), nn.ReLU())
"""

from arcl_tune.config.buffer import BufferPolicySettings
from arcl_tune.config.defenses import DefenseSettings
from arcl_tune.config.learners import (
    AserSettings,
    DerppSettings,
    DerSettings,
    ErAceSettings,
    ErSettings,
    FlairSettings,
    GdumbSettings,
    GssSettings,
    IcarlSettings,
    JointSettings,
    LearnerSettings,
    SgdSettings,
    XderRpcSettings,
    XderSettings,
)
from arcl_tune.config.settings import RegulariserSettings
from arcl_tune.core.attacks.pgd import Attacked, Pgd, kl_divergence
from arcl_tune.core.backbones.base import ImageShape
from arcl_tune.core.batches import Batch
from arcl_tune.core.buffer_policy import BufferPolicy, Offer, Reservoir, Selection
from arcl_tune.core.defenses.base import Adversary, Defense, Outputs, small_noise
from arcl_tune.core.evaluation import Classifier
from arcl_tune.core.learners.aser import Aser
from arcl_tune.core.learners.base import Learner, Step
from arcl_tune.core.learners.der import Der
from arcl_tune.core.learners.derpp import Derpp
from arcl_tune.core.learners.er import ExperienceReplay
from arcl_tune.core.learners.er_ace import ErAce
from arcl_tune.core.learners.flair import Flair
from arcl_tune.core.learners.gdumb import Gdumb
from arcl_tune.core.learners.gss import Gss
from arcl_tune.core.learners.icarl import Icarl
from arcl_tune.core.learners.joint import Joint
from arcl_tune.core.learners.sgd import Sgd
from arcl_tune.core.learners.xder import Xder
from arcl_tune.core.learners.xder_rpc import XderRpc
from arcl_tune.core.regularisers.base import Regulariser

__all__ = [
    "Adversary",
    "Aser",
    "AserSettings",
    "Attacked",
    "Batch",
    "BufferPolicy",
    "BufferPolicySettings",
    "Classifier",
    "Defense",
    "DefenseSettings",
    "Der",
    "DerSettings",
    "Derpp",
    "DerppSettings",
    "ErAce",
    "ErAceSettings",
    "ErSettings",
    "ExperienceReplay",
    "Flair",
    "FlairSettings",
    "Gdumb",
    "GdumbSettings",
    "Gss",
    "GssSettings",
    "Icarl",
    "IcarlSettings",
    "ImageShape",
    "Joint",
    "JointSettings",
    "Learner",
    "LearnerSettings",
    "Offer",
    "Outputs",
    "Pgd",
    "Regulariser",
    "RegulariserSettings",
    "Reservoir",
    "Selection",
    "Sgd",
    "SgdSettings",
    "Step",
    "Xder",
    "XderRpc",
    "XderRpcSettings",
    "XderSettings",
    "kl_divergence",
    "small_noise",
]
