"""The registry of learners: each one's settings, and what it lacks or ignores."""
# ruff: noqa: RUF012 (the base class declares these as class variables)

from collections.abc import Mapping
from typing import ClassVar, Literal

from pydantic import Field

from arcl_tune.config.kinds import Kind
from arcl_tune.config.section import MethodSettings, Need, Share, Weight


class LearnerSettings(MethodSettings):
    """The base class of a learner's settings, and of what the learner declares about itself.

    Each field of a subclass becomes the setting `learner.FIELD`, which can be fixed or searched.
    A field is a float, int, bool, str, Path or Literal of words, and has a default. The bounds of
    pydantic's `Field` apply.

    Attributes:
        name: The value of `learner.name`.
        has_memory: Whether the learner has a replay buffer.
        is_sequential: Whether it learns the tasks one after another.
        balances_classes: Whether its buffer needs a slot for every class.
        needs_exemplars: Whether it needs a `buffer.size` above 0.
        lacks: What it cannot give to a defense or a component, such as "softmax", with the reason.
        refuses: Defenses and components that it cannot take, by name, with the reason.
        ignores: Settings of other sections that it does not read, such as "buffer.poison".

    Example:
        >>> class MySettings(LearnerSettings):
        ...     w_replay: float = 1.0
        ...     refuses = {"aflc": "it has its own calibration"}
    """

    name: str

    has_memory: ClassVar[bool] = True
    is_sequential: ClassVar[bool] = True
    balances_classes: ClassVar[bool] = False
    needs_exemplars: ClassVar[bool] = True
    lacks: ClassVar[Mapping[Need, str]] = {}
    refuses: ClassVar[Mapping[str, str]] = {}
    ignores: ClassVar[tuple[str, ...]] = ()


class SgdSettings(LearnerSettings):
    """Fine-tuning without replay, the lower bound."""

    implementation = "learners.sgd:Sgd"
    has_memory = False


class JointSettings(SgdSettings):
    """Training on all tasks at once, the upper bound."""

    implementation = "learners.joint:Joint"
    is_sequential = False


class ErSettings(LearnerSettings):
    """Experience replay."""

    reduction: Literal["mean", "sum"] = "mean"

    implementation = "learners.er:ExperienceReplay"


class ErAceSettings(LearnerSettings):
    """Experience replay with asymmetric cross-entropy."""

    implementation = "learners.er_ace:ErAce"


class DerSettings(LearnerSettings):
    """Dark experience replay, whose α is `w_logits`."""

    w_logits: Weight = 0.3

    implementation = "learners.der:Der"
    lacks = {"replayed labels": "it replays logits, and no labels"}
    ignores = ("buffer.poison",)


class DerppSettings(LearnerSettings):
    """DER++, whose α is `w_logits` and whose β is `w_labels`."""

    w_logits: Weight = 0.1
    w_labels: Weight = 0.5

    implementation = "learners.derpp:Derpp"


class XderRpcSettings(DerppSettings):
    """X-DER with a regular polytope classifier."""

    w_constraints: Weight = 0.1
    margin: Weight = 0.3
    past_constraint: bool = False
    attenuation: Share = 0.85

    implementation = "learners.xder_rpc:XderRpc"
    balances_classes = True
    ignores = ("buffer.replay_from",)


class XderSettings(XderRpcSettings):
    """X-DER with a contrastive loss on the heads of future tasks."""

    w_logits: Weight = 0.3
    w_labels: Weight = 0.8
    w_constraints: Weight = 0.001
    margin: Weight = 0.7
    past_constraint: bool = True
    w_contrastive: Weight = 0.05
    temperature: float = Field(5.0, gt=0)

    implementation = "learners.xder:Xder"


class IcarlSettings(LearnerSettings):
    """iCaRL, whose penalty on the weights' norm is `w_norm`."""

    w_norm: Weight = 1e-5

    implementation = "learners.icarl:Icarl"
    balances_classes = True
    lacks = {"softmax": "its loss has no softmax over labels"}
    ignores = ("buffer.replay_from",)


class FlairSettings(LearnerSettings):
    """FLAIR, with the weights of its two distillation terms."""

    w_distill: Weight = 1.0
    w_flatness: Weight = 1.0

    implementation = "learners.flair:Flair"
    balances_classes = True
    needs_exemplars = False
    lacks = {**IcarlSettings.lacks, "clean training": "its loss is defined on adversarial examples"}
    ignores = ("buffer.replay_from", "buffer.poison")  # its loss reads no exemplar's label


class GdumbSettings(LearnerSettings):
    """GDumb, which applies CutMix to a batch with the probability `cutmix`."""

    cutmix: Share = 0.5

    implementation = "learners.gdumb:Gdumb"
    lacks = {
        "stream": "it fills its buffer before any network exists, and trains on the buffer alone",
        "one network": "it trains a new network for every task",
    }
    ignores = (
        *("buffer.replay_from", "lider.examples"),
        *("train.schedule", "train.lr_drops", "train.lr_drop_factor"),
    )


class GssSettings(ErSettings):
    """Gradient-based sample selection."""

    gradient_samples: int = Field(32, ge=1, le=10_000)

    implementation = "learners.gss:Gss"
    lacks = {"buffer policy": "it differs from er in nothing but its own policy"}


class AserSettings(ErSettings):
    """Adversarial Shapley value experience replay."""

    neighbours: int = Field(3, ge=1, le=10_000)
    per_class: float = Field(1.5, ge=1, le=10_000)

    implementation = "learners.aser:Aser"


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
LEARNER = Kind("learner.name", LEARNERS, LearnerSettings)
