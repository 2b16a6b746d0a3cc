"""All settings of one run. `Settings` is also the registry of components and regularisers."""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from arcl_tune.config.defenses import (
    DEFENSES,
    IF_ATTACKED,
    IF_DEFENDED,
    AtSettings,
    DefenseSettings,
)
from arcl_tune.config.learners import ErSettings, LearnerSettings, learner_model
from arcl_tune.config.protocol import (
    BACKBONES,
    BackboneSettings,
    BufferSettings,
    DataSettings,
    RecordSettings,
    ThreatSettings,
    TrainSettings,
)
from arcl_tune.config.section import MethodSettings, ReadIf, Section, Share, Weight

_IF_AFLC = ReadIf("aflc.enabled", bool, "aflc.enabled: true")
_IF_CONSTANT = ReadIf("lider.targets", lambda kind: kind == "constant", "lider.targets: constant")
_IF_BUILT_IN = ReadIf(
    "backbone.name",
    BACKBONES.__contains__,
    "a built-in backbone.name, since a plug-in brings its own dropout",
)


class ComponentSettings(MethodSettings):
    """The base class of a method that is switched on beside the learner and the defense.

    One that names an `implementation` is a regulariser, whose penalty is added to the loss.
    """

    enabled: bool = False

    protects_past_tasks: ClassVar[bool] = False
    may_outgrow_memory: ClassVar[bool] = False  # so it is built once before a study starts

    @property
    def reads_buffer(self) -> bool:
        """Whether the buffer's contents change what the method does."""
        return "buffer" in self.needs


class AflcSettings(ComponentSettings):
    """AFLC, anti-forgettable logit calibration. α is the current classes' extra margin."""

    alpha: float = 0.0
    future: Literal["mean", "zero", "mask"] = "mean"
    counts: Literal["actual", "nominal"] = "actual"
    in_attack: Annotated[bool, IF_ATTACKED] = False

    needs = ("buffer", "stream", "softmax")
    protects_past_tasks = True

    @property
    def reads_buffer(self) -> bool:
        return self.counts == "actual"


class RaerSettings(ComponentSettings):
    """RAER, which stores only examples that are misclassified at fewer than ρ attack steps."""

    rho: int = Field(5, ge=0)  # within Settings, the default follows threat.train_steps
    logits: Annotated[Literal["calibrated", "raw"], _IF_AFLC] = "calibrated"

    needs = ("buffer", "stream")


class LiderSettings(ComponentSettings):
    """LiDER, whose α is `w_target` and whose β is `w_zero`."""

    w_target: Weight = 0.3
    w_zero: Weight = 0.1
    targets: Literal["learned", "frozen", "constant"] = "learned"
    constant_target: Annotated[Share, _IF_CONSTANT] = 0.1
    examples: Literal["buffer", "stream"] = "buffer"
    inputs: Annotated[Literal["clean", "adversarial"], IF_DEFENDED] = "clean"

    implementation = "regularisers.lider:Lider"
    needs = ("buffer",)


class StableSgdSettings(ComponentSettings):
    """Stable SGD: dropout, and a learning rate that decays from task to task."""

    lr_decay: float = Field(0.8, gt=0, le=1)
    dropout: Annotated[float, _IF_BUILT_IN] = Field(0.5, ge=0, lt=1)

    needs = ("one network",)


class EwcSettings(ComponentSettings):
    """Online elastic weight consolidation."""

    weight: Weight = 10.0
    decay: Share = 1.0

    implementation = "regularisers.ewc:OnlineEwc"
    needs = ("one network", "softmax")
    protects_past_tasks = True


class LaplaceSettings(ComponentSettings):
    """The online Laplace approximation, with Kronecker factors."""

    weight: Weight = 1.0

    implementation = "regularisers.laplace:OnlineLaplace"
    needs = ("one network", "softmax")
    protects_past_tasks = may_outgrow_memory = True


def variant_model(section: str, name: str) -> type[Section]:
    """The settings class of the learner or the defense of this name."""
    return learner_model(name) if section == "learner" else DEFENSES[name]


class Settings(Section):
    """The typed settings of one run. Each part of the core takes only its own section."""

    data: DataSettings = DataSettings()
    backbone: BackboneSettings = BackboneSettings()
    learner: SerializeAsAny[LearnerSettings] = ErSettings(name="er")
    defense: SerializeAsAny[DefenseSettings] = AtSettings(name="at")
    threat: ThreatSettings = ThreatSettings()
    aflc: AflcSettings = AflcSettings()
    raer: RaerSettings = RaerSettings()
    lider: LiderSettings = LiderSettings()
    ssgd: StableSgdSettings = StableSgdSettings()
    ewc: EwcSettings = EwcSettings()
    laplace: LaplaceSettings = LaplaceSettings()
    buffer: BufferSettings = BufferSettings()
    train: TrainSettings = TrainSettings()
    record: RecordSettings = RecordSettings()

    @property
    def components(self) -> dict[str, ComponentSettings]:
        """The components that are switched on, by name."""
        return {
            name: part
            for name, part in self
            if isinstance(part, ComponentSettings) and part.enabled
        }

    @field_validator("learner", "defense", mode="before")
    @classmethod
    def _as_named(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict):
            return given
        return variant_model(str(info.field_name), given["name"]).model_validate(given)

    @field_validator("raer", mode="before")
    @classmethod
    def _with_rho_at_half_the_steps(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict) or "threat" not in info.data:
            return given
        return {"rho": math.ceil(info.data["threat"].train_steps / 2)} | given


COMPONENTS = {
    name: type(section) for name, section in Settings() if isinstance(section, ComponentSettings)
}
