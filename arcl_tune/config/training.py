"""The settings of the optimiser and the arithmetic, and of what training records."""

from typing import Annotated, Literal

from pydantic import Field

from arcl_tune.config import scalars
from arcl_tune.config.defenses import DEFENSE, IF_ATTACKED
from arcl_tune.config.learners import LEARNER
from arcl_tune.config.section import ReadIf, Section, Text, Weight

Precision = Literal["float32", "bfloat16"]

# torch's own. The rates of the presets and the learners are for SGD, and would wreck Adam.
OPTIMIZER_DEFAULTS: dict[str, dict[str, float]] = {
    "sgd": {},
    "adam": {"train.lr": 1e-3},
    "adamw": {"train.lr": 1e-3, "train.weight_decay": 1e-2},
}

_IF_SGD = ReadIf("train.optimizer", lambda name: name == "sgd", "train.optimizer: sgd")
_IF_IN_STEPS = ReadIf("train.schedule", lambda name: name == "step", "train.schedule: step")
_IF_RATE_DROPS = ReadIf("train.lr_drops", lambda drops: drops != "none", "train.lr_drops")
_IF_CAPTURABLE = ReadIf(
    "defense.name",
    lambda name: DEFENSE.model(name).can_be_captured,
    "a defense.name whose attack can be captured, such as at",
)
_IF_SEQUENTIAL = ReadIf(
    "learner.name",
    lambda name: LEARNER.model(name).is_sequential,
    "a learner.name that learns one task after another",
)


class TrainSettings(Section):
    """The optimiser, its schedule, and the arithmetic."""

    epochs: int = Field(50, ge=1, le=100_000, title="epochs per task")
    optimizer: Literal["sgd", "adam", "adamw"] = Field("sgd", title="optimiser")
    lr: float = Field(0.1, gt=0, le=1e30, title="learning rate")
    schedule: Literal["step", "cosine"] = Field("step", title="learning-rate schedule")
    lr_drops: Annotated[str, Text(("none",), scalars.to_shares, is_list=True), _IF_IN_STEPS] = (
        Field("none", title="learning-rate drops")
    )
    lr_drop_factor: Annotated[float, _IF_IN_STEPS, _IF_RATE_DROPS] = Field(
        0.1, gt=0, le=1, title="factor of each drop"
    )
    batch_size: int = Field(32, ge=1, le=1_000_000, title="batch size")
    drop_last: bool = Field(False, title="skip partial batches")
    momentum: Annotated[float, _IF_SGD] = Field(0.0, ge=0, lt=1, title="momentum")
    weight_decay: Weight = Field(0.0, title="weight decay")
    precision: Literal["auto", "float32", "bfloat16"] = Field("auto", title="precision")
    capture: Annotated[
        str | bool, Text(("auto",), scalars.to_bool), _IF_CAPTURABLE, IF_ATTACKED
    ] = Field("auto", title="CUDA graph")


class RecordSettings(Section):
    """What training records for `diagnose`. Neither setting changes the result."""

    head_gradients: bool = False
    task_weights: Annotated[bool, _IF_SEQUENTIAL] = False
