"""The typed settings of one run. Each part of the core takes only its own section."""

import math
from typing import Any, Literal

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from arcl_tune.config.defenses import DEFENSES, DefenseSettings
from arcl_tune.config.learners import ErSettings, LearnerSettings, learner_model
from arcl_tune.config.protocol import (
    BackboneSettings,
    BufferSettings,
    DataSettings,
    RecordSettings,
    ThreatSettings,
    TrainSettings,
)
from arcl_tune.config.section import Section, Share, Weight


class AflcSettings(Section):
    enabled: bool = False
    alpha: float = 0.0
    future: Literal["mean", "zero", "mask"] = "mean"
    counts: Literal["actual", "nominal"] = "actual"
    in_attack: bool = False


class RaerSettings(Section):
    enabled: bool = False
    rho: int = Field(5, ge=0)  # within Settings, the default follows threat.train_steps
    logits: Literal["calibrated", "raw"] = "calibrated"


class LiderSettings(Section):
    enabled: bool = False
    w_target: Weight = 0.3
    w_zero: Weight = 0.1
    targets: Literal["learned", "frozen", "constant"] = "learned"
    constant_target: Share = 0.1
    examples: Literal["buffer", "stream"] = "buffer"
    inputs: Literal["clean", "adversarial"] = "clean"


class StableSgdSettings(Section):
    enabled: bool = False
    lr_decay: float = Field(0.8, gt=0, le=1)
    dropout: float = Field(0.5, ge=0, lt=1)


class EwcSettings(Section):
    enabled: bool = False
    weight: Weight = 10.0
    decay: Share = 1.0


class LaplaceSettings(Section):
    enabled: bool = False
    weight: Weight = 1.0


def variant_model(section: str, name: str) -> type[Section]:
    """The settings class of the learner or the defense of this name."""
    return learner_model(name) if section == "learner" else DEFENSES[name]


class Settings(Section):
    data: DataSettings = DataSettings()
    backbone: BackboneSettings = BackboneSettings()
    learner: SerializeAsAny[LearnerSettings] = ErSettings(name="er")
    defense: SerializeAsAny[DefenseSettings] = DefenseSettings(name="at")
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
