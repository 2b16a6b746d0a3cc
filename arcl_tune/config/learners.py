"""The registry of learners: each one's settings, and what it lacks or ignores."""
# ruff: noqa: RUF012 (the base class declares these as class variables)

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from arcl_tune.config.kinds import Kind
from arcl_tune.config.section import AfterFirstTask, MethodSettings, Need, Share, Weight

WITH_REPLAY = AfterFirstTask(
    lambda values: (
        values.get("buffer.replay_from") == "task_start"
        or issubclass(LEARNER.model(values["learner.name"]), BalancedSettings)
    )
)
"""Marks a setting that acts only once there is an exemplar to replay."""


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

    name: str = Field(title="learner")

    has_memory: ClassVar[bool] = True
    is_sequential: ClassVar[bool] = True
    balances_classes: ClassVar[bool] = False
    needs_exemplars: ClassVar[bool] = True
    lacks: ClassVar[Mapping[Need, str]] = {}
    refuses: ClassVar[Mapping[str, str]] = {}
    ignores: ClassVar[tuple[str, ...]] = ()


class BalancedSettings(LearnerSettings):
    """A learner that stores exemplars only when a task ends, with an equal share for each class."""

    balances_classes = True


class SgdSettings(LearnerSettings, title="SGD"):
    """Fine-tuning without replay, the lower bound."""

    implementation = "learners.sgd:Sgd"
    has_memory = False


class JointSettings(SgdSettings, title="Joint"):
    """Training on all tasks at once, the upper bound."""

    implementation = "learners.joint:Joint"
    is_sequential = False


class ErSettings(LearnerSettings, title="ER"):
    """Experience replay."""

    reduction: Annotated[Literal["mean", "sum"], WITH_REPLAY] = Field("mean", title="reduction")

    implementation = "learners.er:ExperienceReplay"


class ErAceSettings(LearnerSettings, title="ER-ACE"):
    """Experience replay with asymmetric cross-entropy."""

    implementation = "learners.er_ace:ErAce"


class DerSettings(LearnerSettings, title="DER"):
    """Dark experience replay, whose α is `w_logits`."""

    w_logits: Annotated[Weight, WITH_REPLAY] = Field(0.3, title="α")

    implementation = "learners.der:Der"
    lacks = {"replayed labels": "it replays logits, and no labels"}
    ignores = ("buffer.poison",)


class DerppSettings(LearnerSettings, title="DER++"):
    """DER++, whose α is `w_logits` and whose β is `w_labels`."""

    w_logits: Annotated[Weight, WITH_REPLAY] = Field(0.1, title="α")
    w_labels: Annotated[Weight, WITH_REPLAY] = Field(0.5, title="β")

    implementation = "learners.derpp:Derpp"


class XderRpcSettings(DerppSettings, BalancedSettings, title="X-DER-RPC"):
    """X-DER with a regular polytope classifier."""

    w_constraints: Weight = Field(0.1, title="η")
    margin: Weight = Field(0.3, title="margin")
    past_constraint: Annotated[bool, AfterFirstTask()] = Field(False, title="past constraint")
    attenuation: Annotated[Share, AfterFirstTask()] = Field(0.85, title="γ")

    implementation = "learners.xder_rpc:XderRpc"
    ignores = ("buffer.replay_from",)


class XderSettings(XderRpcSettings, title="X-DER"):
    """X-DER with a contrastive loss on the heads of future tasks."""

    w_logits: Annotated[Weight, WITH_REPLAY] = Field(0.3, title="α")
    w_labels: Annotated[Weight, WITH_REPLAY] = Field(0.8, title="β")
    w_constraints: Weight = Field(0.001, title="η")
    margin: Weight = Field(0.7, title="margin")
    past_constraint: Annotated[bool, AfterFirstTask()] = Field(True, title="past constraint")
    w_contrastive: Weight = Field(0.05, title="λ")
    temperature: float = Field(5.0, gt=0, title="τ")

    implementation = "learners.xder:Xder"


class IcarlSettings(BalancedSettings, title="iCaRL"):
    """iCaRL, whose penalty on the weights' norm is `w_norm`."""

    w_norm: Weight = Field(1e-5, title="norm penalty")

    implementation = "learners.icarl:Icarl"
    lacks = {"softmax": "its loss has no softmax over labels"}
    ignores = ("buffer.replay_from",)


class FlairSettings(BalancedSettings, title="FLAIR"):
    """FLAIR, with the weights of its two distillation terms."""

    w_distill: Annotated[Weight, AfterFirstTask()] = Field(1.0, title="α")
    w_flatness: Annotated[Weight, AfterFirstTask()] = Field(1.0, title="β")

    implementation = "learners.flair:Flair"
    needs_exemplars = False
    lacks = {**IcarlSettings.lacks, "clean training": "its loss is defined on adversarial examples"}
    ignores = ("buffer.replay_from", "buffer.poison")  # its loss reads no exemplar's label


class GdumbSettings(LearnerSettings, title="GDumb"):
    """GDumb, which applies CutMix to a batch with the probability `cutmix`."""

    cutmix: Share = Field(0.5, title="CutMix share")

    implementation = "learners.gdumb:Gdumb"
    lacks = {
        "stream": "it fills its buffer before any network exists, and trains on the buffer alone",
        "one network": "it trains a new network for every task",
    }
    ignores = (
        *("buffer.replay_from", "lider.examples"),
        *("train.schedule", "train.lr_drops", "train.lr_drop_factor"),
    )


class GssSettings(ErSettings, title="GSS"):
    """Gradient-based sample selection."""

    gradient_samples: int = Field(32, ge=1, le=10_000, title="gradient samples")

    implementation = "learners.gss:Gss"
    lacks = {"buffer policy": "it differs from er in nothing but its own policy"}


class AserSettings(ErSettings, title="ASER"):
    """Adversarial Shapley value experience replay."""

    neighbours: int = Field(3, ge=1, le=10_000, title="K")
    per_class: float = Field(1.5, ge=1, le=10_000, title="samples per class")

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
LEARNER: Kind[LearnerSettings] = Kind("learner.name", LEARNERS, LearnerSettings)
