"""Learners: what is trained on, and what is remembered."""

from typing import Any

from arcl_tune.config import plugins
from arcl_tune.core.learners.aser import Aser
from arcl_tune.core.learners.base import Learner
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
from arcl_tune.errors import InputError

LEARNERS: dict[str, type[Learner]] = {
    "sgd": Sgd,
    "joint": Joint,
    "er": ExperienceReplay,
    "der": Der,
    "derpp": Derpp,
    "xder": Xder,
    "xder_rpc": XderRpc,
    "er_ace": ErAce,
    "icarl": Icarl,
    "gdumb": Gdumb,
    "gss": Gss,
    "aser": Aser,
    "flair": Flair,
}


def learner_class(name: str) -> type[Learner]:
    found: Any = LEARNERS.get(name) or plugins.load(name)
    if not (isinstance(found, type) and issubclass(found, Learner)):
        raise InputError(f"{name} must be a subclass of arcl_tune.plugin.Learner")
    return found
