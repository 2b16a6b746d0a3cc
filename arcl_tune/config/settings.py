"""All settings of one run. `Settings` is also the registry of components and regularisers."""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from arcl_tune.config.backbones import BACKBONES, BackboneSettings
from arcl_tune.config.buffer import POLICY, BufferSettings
from arcl_tune.config.defenses import DEFENSE, IF_ATTACKED, IF_DEFENDED, AtSettings, DefenseSettings
from arcl_tune.config.kinds import Kind
from arcl_tune.config.learners import LEARNER, WITH_REPLAY, ErSettings, LearnerSettings
from arcl_tune.config.protocol import DataSettings
from arcl_tune.config.section import AfterFirstTask, MethodSettings, ReadIf, Section, Share, Weight
from arcl_tune.config.threats import ThreatSettings
from arcl_tune.config.training import RecordSettings, TrainSettings

_IF_AFLC = ReadIf("aflc.enabled", bool, "aflc.enabled: true")
_IF_CONSTANT = ReadIf("lider.targets", lambda kind: kind == "constant", "lider.targets: constant")
_IF_BUILT_IN = ReadIf(
    "backbone.name",
    BACKBONES.__contains__,
    "a built-in backbone.name, since a plug-in brings its own dropout",
)
_UNLESS_FUTURE_IS_ZERO = AfterFirstTask(lambda values: values["aflc.future"] != "zero")


class AddOnSettings(MethodSettings):
    """The base class of a method that runs beside the learner and the defense."""

    protects_past_tasks: ClassVar[bool] = False
    may_outgrow_memory: ClassVar[bool] = False  # so it is built once before a study starts

    @property
    def reads_buffer(self) -> bool:
        """Whether the buffer's contents change what the method does."""
        return "buffer" in self.needs


class RegulariserSettings(AddOnSettings):
    """The base class of a regulariser's settings, and of what it declares about itself.

    Each field of a subclass becomes the setting `regulariser.FIELD`, as `LearnerSettings`
    describes.

    Attributes:
        name: The value of `regulariser.name`.
        needs: What it needs from a learner, such as "buffer" or "one network".
        protects_past_tasks: Whether it does nothing in a run of one task, which is then refused.
    """

    name: str = Field("none", title="regulariser")


class ComponentSettings(AddOnSettings):
    """The base class of a built-in method that is switched on.

    One that names an `implementation` is a regulariser, whose penalty is added to the loss.
    """

    enabled: bool = False


class AflcSettings(ComponentSettings, title="AFLC"):
    """AFLC, anti-forgettable logit calibration. α is the current classes' extra margin."""

    alpha: Annotated[float, _UNLESS_FUTURE_IS_ZERO] = Field(0.0, title="α")
    future: Literal["mean", "zero", "mask"] = Field("mean", title="future offset")
    counts: Annotated[Literal["actual", "nominal"], AfterFirstTask()] = Field(
        "actual", title="class counts"
    )
    in_attack: Annotated[bool, IF_ATTACKED] = Field(False, title="use in the attack")

    needs = ("buffer", "stream", "softmax")
    protects_past_tasks = True

    @property
    def reads_buffer(self) -> bool:
        return self.counts == "actual"


class RaerSettings(ComponentSettings, title="RAER"):
    """RAER, which stores only examples that are misclassified at fewer than ρ attack steps."""

    rho: int = Field(5, ge=0, title="ρ")  # within Settings, the default follows threat.train_steps
    logits: Annotated[Literal["calibrated", "raw"], _IF_AFLC] = Field("calibrated", title="logits")

    needs = ("buffer", "stream")


class LiderSettings(ComponentSettings, title="LiDER"):
    """LiDER, whose α is `w_target` and whose β is `w_zero`."""

    w_target: Annotated[Weight, WITH_REPLAY] = Field(0.3, title="α")
    w_zero: Annotated[Weight, WITH_REPLAY] = Field(0.1, title="β")
    targets: Literal["learned", "frozen", "constant"] = Field("learned", title="targets")
    constant_target: Annotated[Share, _IF_CONSTANT] = Field(0.1, title="constant target")
    examples: Annotated[Literal["buffer", "stream"], WITH_REPLAY] = Field(
        "buffer", title="examples"
    )
    inputs: Annotated[Literal["clean", "adversarial"], IF_DEFENDED, WITH_REPLAY] = Field(
        "clean", title="inputs"
    )

    implementation = "regularisers.lider:Lider"
    needs = ("buffer",)


class StableSgdSettings(ComponentSettings, title="stable SGD"):
    """Stable SGD: dropout, and a learning rate that decays from task to task."""

    lr_decay: float = Field(0.8, gt=0, le=1, title="rate decay")
    dropout: Annotated[float, _IF_BUILT_IN] = Field(0.5, ge=0, lt=1, title="dropout")

    needs = ("one network",)


class EwcSettings(ComponentSettings, title="EWC"):
    """Online elastic weight consolidation."""

    weight: Annotated[Weight, AfterFirstTask()] = Field(10.0, title="λ")
    decay: Annotated[Share, AfterFirstTask()] = Field(1.0, title="γ")

    implementation = "regularisers.ewc:OnlineEwc"
    needs = ("one network", "softmax")
    protects_past_tasks = True


class LaplaceSettings(ComponentSettings, title="Laplace"):
    """The online Laplace approximation, with Kronecker factors."""

    weight: Annotated[Weight, AfterFirstTask()] = Field(1.0, title="λ")

    implementation = "regularisers.laplace:OnlineLaplace"
    needs = ("one network", "softmax")
    protects_past_tasks = may_outgrow_memory = True


REGULARISER = Kind("regulariser.name", {"none": RegulariserSettings}, RegulariserSettings)
KINDS: dict[str, Kind[Any]] = {
    "learner": LEARNER,
    "defense": DEFENSE,
    "buffer": POLICY,
    "regulariser": REGULARISER,
}
"""By section: the kinds of method that a plug-in can be."""


class Settings(Section):
    """The typed settings of one run. Each part of the core takes only its own section."""

    data: DataSettings = DataSettings()
    backbone: BackboneSettings = BackboneSettings()
    learner: SerializeAsAny[LearnerSettings] = ErSettings(name="er")
    defense: SerializeAsAny[DefenseSettings] = AtSettings(name="at")
    threat: ThreatSettings = Field(ThreatSettings(), validate_default=True)
    aflc: AflcSettings = AflcSettings()
    raer: RaerSettings = RaerSettings()
    lider: LiderSettings = LiderSettings()
    ssgd: StableSgdSettings = StableSgdSettings()
    ewc: EwcSettings = EwcSettings()
    laplace: LaplaceSettings = LaplaceSettings()
    regulariser: SerializeAsAny[RegulariserSettings] = RegulariserSettings()
    buffer: SerializeAsAny[BufferSettings] = BufferSettings()
    train: TrainSettings = TrainSettings()
    record: RecordSettings = RecordSettings()

    @property
    def components(self) -> dict[str, AddOnSettings]:
        """The components that are switched on and any plug-in regulariser, by section."""
        on: dict[str, AddOnSettings] = {
            name: part
            for name, part in self
            if isinstance(part, ComponentSettings) and part.enabled
        }
        return on if self.regulariser.name == "none" else on | {"regulariser": self.regulariser}

    @property
    def regularisers(self) -> list[str]:
        """The sections of those `components` that add a penalty to the loss."""
        on = self.components.items()
        return [name for name, part in on if part.implementation or name == "regulariser"]

    @field_validator(*KINDS, mode="before")
    @classmethod
    def _as_named(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict):
            return given
        section = str(info.field_name)
        kind, default = KINDS[section], cls.model_fields[section].default
        name = given.get(kind.field, getattr(default, kind.field))
        return kind.model(name).model_validate(given | {kind.field: name})

    @field_validator("threat", mode="before")
    @classmethod
    def _with_the_steps_of_the_defense(cls, given: Any, info: ValidationInfo) -> Any:
        if "defense" not in info.data or (steps := info.data["defense"].steps) is None:
            return given
        return dict(given) | {"train_steps": steps}

    @field_validator("raer", mode="before")
    @classmethod
    def _with_rho_at_half_the_steps(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict) or "threat" not in info.data:
            return given
        return {"rho": math.ceil(info.data["threat"].train_steps / 2)} | given


COMPONENTS = {
    name: type(section) for name, section in Settings() if isinstance(section, ComponentSettings)
}
