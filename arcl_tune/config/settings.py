"""The typed settings of one run. Each part of the core takes only its own section."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

Split = Literal["val", "test"]
Precision = Literal["float32", "bfloat16"]
Augmentation = Literal["none", "crop", "crop_flip"]

EVALUATION_STEPS = 20


def _in_pixel_units(size: float) -> float:
    if size >= 1:
        raise ValueError(f"pixels lie in [0, 1], so it must be below 1; did you mean {size:g}/255?")
    return size


PixelDistance = Annotated[float, Field(ge=0), AfterValidator(_in_pixel_units)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class DataSettings(Section):
    name: Literal["digits", "mnist", "fashion_mnist", "cifar10", "cifar100", "npz", "folder"] = (
        "digits"
    )
    path: Path | None = None
    tasks: int = Field(5, ge=1)
    val_fraction: float = Field(0.1, gt=0, lt=1)
    train_per_class: int | None = Field(None, ge=1)
    eval_per_class: int | None = Field(None, ge=1)
    image_size: int | None = Field(None, ge=4, le=1024)
    augment: Augmentation = Field(
        default_factory=lambda data: "crop_flip" if data["name"].startswith("cifar") else "none"
    )


class BackboneSettings(Section):
    name: Literal["small_cnn", "resnet18"] = "small_cnn"

    @property
    def gains_from_bfloat16(self) -> bool:
        """The small network spends more on casts than it saves on arithmetic."""
        return self.name != "small_cnn"


class LearnerSettings(Section):
    name: str
    has_memory: ClassVar[bool] = True
    is_sequential: ClassVar[bool] = True


class SgdSettings(LearnerSettings):
    name: Literal["sgd"] = "sgd"
    has_memory = False


class JointSettings(LearnerSettings):
    name: Literal["joint"] = "joint"
    has_memory = False
    is_sequential = False


class ErSettings(LearnerSettings):
    name: Literal["er"] = "er"
    reduction: Literal["mean", "sum"] = "mean"


class NoDefenseSettings(Section):
    name: Literal["none"] = "none"


class AtSettings(Section):
    name: Literal["at"] = "at"


class TradesSettings(Section):
    name: Literal["trades"] = "trades"
    beta: float = Field(6.0, ge=0)


DefenseSettings = NoDefenseSettings | AtSettings | TradesSettings


class ThreatSettings(Section):
    eps: PixelDistance = 8 / 255
    train_steps: int = Field(10, ge=1, le=1000)
    train_step_size: PixelDistance = Field(default_factory=lambda threat: threat["eps"] / 4)
    eval_step_size: PixelDistance = Field(default_factory=lambda threat: threat["eps"] / 4)


class AflcSettings(Section):
    enabled: bool = False
    alpha: float = Field(3.5, ge=0)
    future: Literal["mean", "zero", "mask"] = "mean"
    counts: Literal["actual", "nominal"] = "actual"
    in_attack: bool = False


class RaerSettings(Section):
    enabled: bool = False
    rho: int = Field(5, ge=0)
    logits: Literal["calibrated", "raw"] = "calibrated"


class LiderSettings(Section):
    enabled: bool = False
    w_target: float = Field(0.3, ge=0)
    w_zero: float = Field(0.1, ge=0)
    targets: Literal["learned", "frozen", "constant"] = "learned"
    constant_target: float = Field(0.1, ge=0, le=1)


class BufferSettings(Section):
    size: int = Field(200, ge=1, le=10_000_000)
    replay_from: Literal["live", "task_start"] = "live"


class TrainSettings(Section):
    epochs: int = Field(50, ge=1, le=100_000)
    lr: float = Field(0.1, gt=0, le=1e30)
    batch_size: int = Field(32, ge=1, le=1_000_000)
    momentum: float = Field(0.0, ge=0, lt=1)
    weight_decay: float = Field(0.0, ge=0, le=1e30)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"


class Settings(Section):
    data: DataSettings = DataSettings()
    backbone: BackboneSettings = BackboneSettings()
    learner: SgdSettings | JointSettings | ErSettings = Field(ErSettings(), discriminator="name")
    defense: DefenseSettings = Field(AtSettings(), discriminator="name")
    threat: ThreatSettings = ThreatSettings()
    aflc: AflcSettings = AflcSettings()
    raer: RaerSettings = RaerSettings()
    lider: LiderSettings = LiderSettings()
    buffer: BufferSettings = BufferSettings()
    train: TrainSettings = TrainSettings()
