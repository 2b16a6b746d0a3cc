"""The threat model: what an attack may do to an image, and how PGD steps within that."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from arcl_tune.config.defenses import IF_ATTACKED, IF_STEPS_ARE_FREE, DefenseSettings
from arcl_tune.config.section import Conflicts, NormName, Section

EVALUATION_STEPS = 20

NORM_LABELS: dict[NormName, str] = {"linf": "L∞", "l2": "L2"}
USUAL_EPS: dict[NormName, float] = {"linf": 8 / 255, "l2": 128 / 255}

PixelDistance = Annotated[float, Field(ge=0, le=1000)]


def threat_of(values: Mapping[str, Any]) -> tuple[NormName, float]:
    """The norm and the ε in a stored run's settings. An older run has no norm among them."""
    return values.get("threat.norm", "linf"), values["threat.eps"]


def unit_problem(norm: str, distance: float) -> str | None:
    """Why a distance cannot be in units of pixels under this norm; None if it can."""
    if norm != "linf" or distance < 1:
        return None
    return (
        f"{distance:g} is out of range: pixels lie in [0, 1], so under L∞ it must be below 1; "
        f"did you mean {distance:g}/255?"
    )


def evaluation_step(eps: float, steps: int = EVALUATION_STEPS) -> float:
    """The default step of an evaluation: ε/4 for PGD-20, and as far in all for other counts."""
    return eps / 4 * (EVALUATION_STEPS / steps)


def _training_step(threat: dict[str, Any]) -> float:
    """The default step of training, which grows when there are few steps.

    L∞: ε/4 from 5 steps up, and Wong et al.'s 1.25ε for one. L2: the usual 15/128 of ε from 10 up.
    """
    if threat["norm"] == "l2":
        return threat["eps"] * 15 / 128 * max(1, 10 / threat["train_steps"])
    step = threat["eps"] * max(0.25, 1.25 / threat["train_steps"])
    return min(step, math.nextafter(1, 0))  # a pixel distance, like any other


class ThreatSettings(Section):
    """The threat model, and the steps of PGD in training and in evaluation."""

    norm: NormName = Field("linf", title="norm")
    eps: PixelDistance = Field(default_factory=lambda threat: USUAL_EPS[threat["norm"]], title="ε")
    train_steps: Annotated[int, IF_ATTACKED, IF_STEPS_ARE_FREE] = Field(
        10, ge=1, le=1000, title="training attack's steps"
    )
    train_step_size: Annotated[PixelDistance, IF_ATTACKED, IF_STEPS_ARE_FREE] = Field(
        default_factory=_training_step, title="training attack's step size"
    )
    eval_step_size: PixelDistance = Field(
        default_factory=lambda t: evaluation_step(t["eps"]), title="PGD-20's step size"
    )


def threat_conflicts(threat: ThreatSettings, defense: DefenseSettings) -> Conflicts:
    """The reasons why training or evaluation cannot attack as these settings say."""
    for name in ("eps", "train_step_size", "eval_step_size"):
        if problem := unit_problem(threat.norm, getattr(threat, name)):
            yield (f"threat.{name}",), problem
    if threat.norm not in defense.norms:
        yield (
            ("threat.norm", "defense.name"),
            f"defense {defense.name} has no {NORM_LABELS[threat.norm]} form; choose another "
            f"defense, or set threat.norm to {' or '.join(defense.norms)}",
        )
    # The attack starts anywhere in the ball, so it may have to cross all of it.
    least = 2 * threat.eps / EVALUATION_STEPS
    if threat.eval_step_size < least and not math.isclose(threat.eval_step_size, least):
        yield (
            ("threat.eval_step_size", "threat.eps"),
            f"{EVALUATION_STEPS} steps of {threat.eval_step_size:.4g} cannot cross twice the "
            f"threat.eps of {threat.eps:.4g}, so robust accuracy would be overstated; set "
            f"threat.eval_step_size to at least {least:.12g}, or leave it out",
        )
    if threat.train_step_size == 0 < threat.eps:
        yield (
            ("threat.train_step_size", "threat.eps"),
            "with a threat.train_step_size of 0 the training attack never leaves its random "
            "start; set it above 0, or leave it out",
        )
