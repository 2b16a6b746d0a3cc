"""The registry of defenses: each one's settings, and what it needs."""

from dataclasses import replace
from typing import ClassVar

from pydantic import Field

from arcl_tune.config.kinds import Kind
from arcl_tune.config.section import MethodSettings, Need, NormName, ReadIf, Share, Weight


class DefenseSettings(MethodSettings):
    """The base class of a defense's settings, and of what the defense declares about itself.

    Each field of a subclass becomes the setting `defense.FIELD`, as `LearnerSettings` describes.

    Attributes:
        name: The value of `defense.name`.
        needs: What it needs from a learner. The default suits any defense with a loss of its own.
        attacks: Whether it trains on adversarial images.
        attacks_in_eval_mode: Whether its attack sees BatchNorm's running statistics.
        steps: Its attack's number of steps, if `threat.train_steps` and its size do not apply.
        norms: The values of `threat.norm` for which it is defined.
        can_be_captured: Whether `train.capture` may record its attack. That must then draw no
            random number, and depend on nothing but its `Adversary` and its settings.
    """

    name: str = Field(title="defense")

    needs: ClassVar[tuple[Need, ...]] = ("softmax",)
    attacks: ClassVar[bool] = True
    attacks_in_eval_mode: ClassVar[bool] = True
    steps: ClassVar[int | None] = None
    norms: ClassVar[tuple[NormName, ...]] = ("linf", "l2")
    can_be_captured: ClassVar[bool] = False


class NoDefenseSettings(DefenseSettings):
    """Training on clean images."""

    implementation = "defenses.none:NoDefense"
    can_be_captured = True
    needs = ("clean training",)
    attacks = False


class AtSettings(DefenseSettings, title="AT"):
    """Adversarial training."""

    implementation = "defenses.base:Defense"
    can_be_captured = True
    needs = ()


class TradesSettings(DefenseSettings, title="TRADES"):
    """TRADES, whose β weighs the divergence between clean and adversarial outputs."""

    beta: Weight = Field(6.0, title="β")

    implementation = "defenses.trades:Trades"
    can_be_captured = True


class FatSettings(DefenseSettings, title="FAT"):
    """Friendly adversarial training, whose τ is `extra_steps`."""

    extra_steps: int = Field(0, ge=0, le=1000, title="τ")

    implementation = "defenses.fat:Fat"
    can_be_captured = True
    needs = ()


class LbgatSettings(DefenseSettings, title="LBGAT"):
    """LBGAT, whose γ is `w_guide`."""

    w_guide: Weight = Field(0.1, title="γ")

    implementation = "defenses.lbgat:Lbgat"
    can_be_captured = True
    needs = ("softmax", "replayed labels")  # or its guide would forget


class ScoreSettings(DefenseSettings, title="SCORE"):
    """SCORE, whose g is `tolerance`."""

    beta: Weight = Field(4.0, title="β")
    label_smoothing: Share = Field(0.1, title="label smoothing")
    tolerance: float = Field(0.0, ge=0, lt=2, title="g")  # no two distributions are further apart

    implementation = "defenses.score:Score"
    attacks_in_eval_mode = False


class MartSettings(DefenseSettings, title="MART"):
    """MART, whose β weighs the divergence on examples that are misclassified when clean."""

    beta: Weight = Field(5.0, title="β")

    implementation = "defenses.mart:Mart"
    can_be_captured = True


class NFgsmSettings(DefenseSettings, title="N-FGSM"):
    """N-FGSM, with the radius of its noise and the size of its step, both in units of ε."""

    noise: float = Field(2.0, ge=0, le=1000, title="noise / ε")
    step: float = Field(1.0, gt=0, le=1000, title="step / ε")

    implementation = "defenses.n_fgsm:NFgsm"
    can_be_captured = True
    needs = ()
    steps = 1
    norms = ("linf",)


DEFENSES: dict[str, type[DefenseSettings]] = {
    "none": NoDefenseSettings,
    "at": AtSettings,
    "trades": TradesSettings,
    "fat": FatSettings,
    "lbgat": LbgatSettings,
    "score": ScoreSettings,
    "mart": MartSettings,
    "n_fgsm": NFgsmSettings,
}
DEFENSE = Kind("defense.name", DEFENSES, DefenseSettings)

IF_STEPS_ARE_FREE = ReadIf(
    "defense.name",
    lambda name: DEFENSE.model(name).steps is None,
    "a defense.name without steps of its own, such as at",
)
IF_DEFENDED = ReadIf(
    "defense.name", lambda name: DEFENSE.model(name).attacks, "a defense.name other than none"
)
IF_ATTACKED = replace(IF_DEFENDED, unless="raer.enabled")  # RAER attacks to judge its candidates
