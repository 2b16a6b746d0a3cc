"""The threat model: what an attack may do to an image, and how PGD steps within that."""

import math
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from arcl_tune.config.defenses import IF_ATTACKED, IF_STEPS_ARE_FREE, DefenseSettings
from arcl_tune.config.section import Conflicts, Section

EVALUATION_STEPS = 20


def _in_pixel_units(size: float) -> float:
    if size >= 1:
        raise ValueError(f"pixels lie in [0, 1], so it must be below 1; did you mean {size:g}/255?")
    return size


PixelDistance = Annotated[float, Field(ge=0), AfterValidator(_in_pixel_units)]


def _training_step(threat: dict[str, Any]) -> float:
    """The default step: ε/4 from 5 steps up, and Wong et al.'s 1.25ε for a single step."""
    step = threat["eps"] * max(0.25, 1.25 / threat["train_steps"])
    return min(step, math.nextafter(1, 0))  # a pixel distance, like any other


class ThreatSettings(Section):
    """The L∞ threat model, and the steps of PGD in training and in evaluation."""

    eps: PixelDistance = 8 / 255
    train_steps: Annotated[int, IF_ATTACKED, IF_STEPS_ARE_FREE] = Field(10, ge=1, le=1000)
    train_step_size: Annotated[PixelDistance, IF_ATTACKED, IF_STEPS_ARE_FREE] = Field(
        default_factory=_training_step
    )
    eval_step_size: PixelDistance = Field(default_factory=lambda threat: threat["eps"] / 4)


def threat_conflicts(threat: ThreatSettings, defense: DefenseSettings) -> Conflicts:
    """The reasons why training or evaluation cannot attack as these settings say."""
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
