"""The registry of defenses: each one's settings, and what it needs."""

from dataclasses import replace
from typing import ClassVar

from pydantic import Field

from arcl_tune.config.section import MethodSettings, ReadIf, Share, Weight


class DefenseSettings(MethodSettings):
    """The base class of each defense's settings."""

    name: str

    attacks: ClassVar[bool] = True
    attacks_in_eval_mode: ClassVar[bool] = True


class NoDefenseSettings(DefenseSettings):
    """Training on clean images."""

    implementation = "defenses.base:Defense"
    needs = ("clean training",)
    attacks = False


class AtSettings(DefenseSettings):
    """Adversarial training."""

    implementation = "defenses.at:AdversarialTraining"


class TradesSettings(DefenseSettings):
    """TRADES, whose β weighs the divergence between clean and adversarial outputs."""

    beta: Weight = 6.0

    implementation = "defenses.trades:Trades"
    needs = ("softmax",)


class FatSettings(DefenseSettings):
    """Friendly adversarial training, whose τ is `extra_steps`."""

    extra_steps: int = Field(0, ge=0, le=1000)

    implementation = "defenses.fat:Fat"


class LbgatSettings(DefenseSettings):
    """LBGAT, whose γ is `w_guide`."""

    w_guide: Weight = 0.1

    implementation = "defenses.lbgat:Lbgat"
    needs = ("softmax", "replayed labels")  # or its guide would forget


class ScoreSettings(DefenseSettings):
    """SCORE, whose g is `tolerance`."""

    beta: Weight = 4.0
    label_smoothing: Share = 0.1
    tolerance: float = Field(0.0, ge=0, lt=2)  # no two distributions are further apart

    implementation = "defenses.score:Score"
    needs = ("softmax",)
    attacks_in_eval_mode = False


DEFENSES: dict[str, type[DefenseSettings]] = {
    "none": NoDefenseSettings,
    "at": AtSettings,
    "trades": TradesSettings,
    "fat": FatSettings,
    "lbgat": LbgatSettings,
    "score": ScoreSettings,
}

IF_DEFENDED = ReadIf(
    "defense.name", lambda name: DEFENSES[name].attacks, "a defense.name other than none"
)
IF_ATTACKED = replace(IF_DEFENDED, unless="raer.enabled")  # RAER attacks to judge its candidates
