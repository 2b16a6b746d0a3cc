"""What `train.precision: auto` stands for: the measurements, and the rule that reads them."""

from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel

from arcl_tune.config.settings import Settings
from arcl_tune.config.training import Precision

LEAST_MULTIPLY_ADDS = 1_000_000  # for one image; a smaller network is not worth a timing
LEAST_SPEED_UP = 1.25


class Workload(BaseModel, frozen=True):
    """A network's training step on a kind of device. One timing holds for equal workloads."""

    backbone: str
    image: tuple[int, int, int]  # height, width and channels
    batch_size: int  # with any replayed images
    attack_steps: int
    device: str
    multiply_adds: int  # for one image


class PrecisionCheck(BaseModel):
    """How bfloat16 compares with float32 on one workload."""

    workload: Workload
    errors: dict[str, float] = {}  # of the features and the gradients, relative to their length
    seconds: dict[Precision, float] = {}  # of a step on the whole batch
    fault: str | None = None  # why bfloat16 cannot be used, as what it does


class PrecisionEvidence(BaseModel):
    """The checks of all networks of a study on all of its kinds of device."""

    multiply_adds: int  # of the largest network, for one image
    checks: list[PrecisionCheck] = []  # none if that is small

    @classmethod
    def of(cls, checks: list[PrecisionCheck]) -> Self:
        return cls(multiply_adds=max(c.workload.multiply_adds for c in checks), checks=checks)

    @property
    def choice(self) -> Precision:
        """bfloat16 if it works everywhere, and is clearly faster on every kind of device."""
        if self.is_small or self.faults:
            return "float32"
        return "bfloat16" if min(self.speed_ups.values()) >= LEAST_SPEED_UP else "float32"

    @property
    def is_small(self) -> bool:
        return self.multiply_adds < LEAST_MULTIPLY_ADDS

    @property
    def faults(self) -> list[str]:
        return [
            f"With {check.workload.backbone} on {check.workload.device}, bfloat16 {check.fault}."
            for check in self.checks
            if check.fault
        ]

    @property
    def speed_ups(self) -> dict[str, float]:
        """For each kind of device, the speed-up of one step of every network together."""
        timed = [check for check in self.checks if check.seconds]
        return {
            device: speed_up(c.seconds for c in timed if c.workload.device == device)
            for device in sorted({check.workload.device for check in timed})
        }

    @property
    def summary(self) -> str:
        """The reason for the choice, in a sentence."""
        if self.is_small:
            return "The network is too small to gain from bfloat16."
        if self.faults:
            return self.faults[0]
        device, gain = min(self.speed_ups.items(), key=lambda item: item[1])
        timing = f"bfloat16 was {gain:.2f} times as fast as float32 on {device}"
        if self.choice == "float32":
            return f"{timing}, and auto takes it from {LEAST_SPEED_UP} times."
        error = max(check.errors["features"] for check in self.checks)
        return f"{timing}, and its features were within {error:.1%}."


def images_in_a_step(settings: Settings) -> int:
    """A batch of the stream, and as many images again if the learner has a buffer to replay."""
    return settings.train.batch_size * (2 if settings.learner.has_memory else 1)


def attack_steps(settings: Settings) -> int:
    """How many passes through the network a run's attack adds to a training step."""
    defense = settings.defense
    return (defense.steps or settings.threat.train_steps) if defense.attacks else 0


def speed_up(timings: Iterable[dict[Precision, float]]) -> float:
    """The total time in float32, over that in bfloat16."""
    pairs = [(seconds["float32"], seconds["bfloat16"]) for seconds in timings]
    return sum(slow for slow, _ in pairs) / sum(fast for _, fast in pairs)
