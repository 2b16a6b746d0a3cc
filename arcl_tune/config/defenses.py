"""Each defense's own settings."""

from pydantic import Field

from arcl_tune.config.section import Section, Share, Weight


class DefenseSettings(Section):
    name: str


class TradesSettings(DefenseSettings):
    beta: Weight = 6.0


class FatSettings(DefenseSettings):
    extra_steps: int = Field(0, ge=0, le=1000)


class LbgatSettings(DefenseSettings):
    w_guide: Weight = 0.1


class ScoreSettings(DefenseSettings):
    beta: Weight = 4.0
    label_smoothing: Share = 0.1
    tolerance: float = Field(0.0, ge=0, lt=2)  # no two distributions are further apart


DEFENSES: dict[str, type[DefenseSettings]] = {
    "none": DefenseSettings,
    "at": DefenseSettings,
    "trades": TradesSettings,
    "fat": FatSettings,
    "lbgat": LbgatSettings,
    "score": ScoreSettings,
}
