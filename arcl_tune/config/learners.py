"""Each learner's own settings, and what it can be combined with."""

from collections.abc import Mapping
from functools import cache
from typing import ClassVar, Literal, get_type_hints

from pydantic import Field

from arcl_tune.config import plugins
from arcl_tune.config.section import Section, Share, Weight
from arcl_tune.errors import InputError

_LR_SCHEDULE = ("train.lr_drops", "train.lr_drop_factor")
_SIGMOID_LOSS = dict.fromkeys(
    ("aflc", "ewc", "laplace", "trades", "lbgat", "score"), "its loss has no softmax over labels"
)


class LearnerSettings(Section):
    name: str
    has_memory: ClassVar[bool] = True
    is_sequential: ClassVar[bool] = True
    balances_classes: ClassVar[bool] = False  # so the buffer needs a slot for each
    needs_exemplars: ClassVar[bool] = True
    refuses: ClassVar[Mapping[str, str]] = {}  # components and defenses, with the reason
    ignores: ClassVar[tuple[str, ...]] = ()  # keys of other sections


class SgdSettings(LearnerSettings):
    has_memory = False


class JointSettings(SgdSettings):
    is_sequential = False


class ErSettings(LearnerSettings):
    reduction: Literal["mean", "sum"] = "mean"


class ErAceSettings(LearnerSettings):
    pass


class DerSettings(LearnerSettings):
    w_logits: Weight = 0.3
    ignores: ClassVar[tuple[str, ...]] = ("buffer.poison",)  # it replays logits, not labels
    refuses: ClassVar[Mapping[str, str]] = {"lbgat": "it replays no labels for the guide to learn"}


class DerppSettings(DerSettings):
    w_logits: Weight = 0.1
    w_labels: Weight = 0.5
    ignores = ()
    refuses: ClassVar[Mapping[str, str]] = {}


class XderRpcSettings(LearnerSettings):
    w_logits: Weight = 0.1
    w_labels: Weight = 0.5
    w_constraints: Weight = 0.1
    margin: Weight = 0.3
    past_constraint: bool = False
    attenuation: Share = 0.85
    balances_classes = True
    ignores = ("buffer.replay_from",)


class XderSettings(XderRpcSettings):
    w_logits: Weight = 0.3
    w_labels: Weight = 0.8
    w_constraints: Weight = 0.001
    margin: Weight = 0.7
    past_constraint: bool = True
    w_contrastive: Weight = 0.05
    temperature: float = Field(5.0, gt=0)


class IcarlSettings(LearnerSettings):
    w_norm: Weight = 1e-5
    balances_classes = True
    refuses = _SIGMOID_LOSS
    ignores = ("buffer.replay_from",)


class FlairSettings(LearnerSettings):
    w_distill: Weight = 1.0
    w_flatness: Weight = 1.0
    balances_classes = True
    needs_exemplars = False
    refuses = _SIGMOID_LOSS | {"none": "its loss is defined on adversarial examples"}
    ignores = ("buffer.replay_from", "buffer.poison")  # its loss reads no exemplar's label


class GdumbSettings(LearnerSettings):
    cutmix: Share = 0.5
    refuses = {
        "aflc": "it trains on the buffer alone, where no class is newer than another",
        "raer": "it fills the buffer before any network is trained",
    } | dict.fromkeys(("ssgd", "ewc", "laplace"), "it trains a new network for every task")
    ignores = ("buffer.replay_from", "lider.examples", *_LR_SCHEDULE)


class GssSettings(ErSettings):
    gradient_samples: int = Field(32, ge=1, le=10_000)


class AserSettings(ErSettings):
    neighbours: int = Field(3, ge=1, le=10_000)
    per_class: float = Field(1.5, ge=1, le=10_000)


LEARNERS: dict[str, type[LearnerSettings]] = {
    "sgd": SgdSettings,
    "joint": JointSettings,
    "er": ErSettings,
    "der": DerSettings,
    "derpp": DerppSettings,
    "xder": XderSettings,
    "xder_rpc": XderRpcSettings,
    "er_ace": ErAceSettings,
    "icarl": IcarlSettings,
    "gdumb": GdumbSettings,
    "gss": GssSettings,
    "aser": AserSettings,
    "flair": FlairSettings,
}


def learner_model(name: str) -> type[LearnerSettings]:
    """A plug-in's is the annotation of its `settings` attribute."""
    return LEARNERS.get(name) or _declared_by(plugins.load(name))


@cache
def _declared_by(learner: type) -> type[LearnerSettings]:
    with plugins.calling(f"reading the annotations of {learner!r}"):
        model = get_type_hints(learner).get("settings")
    if not (isinstance(model, type) and issubclass(model, LearnerSettings)):
        raise InputError(
            f"{learner!r} must be a subclass of arcl_tune.plugin.Learner, and its settings one of "
            "LearnerSettings"
        )
    for name, info in model.model_fields.items():
        if name != "name" and info.is_required():
            raise InputError(f"{model.__name__}.{name} needs a default value")
    return model
