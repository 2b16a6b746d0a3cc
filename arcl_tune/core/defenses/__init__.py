"""Defenses: how adversarial examples are made, and the loss that is taken on them."""

from arcl_tune.core.defenses.at import AdversarialTraining
from arcl_tune.core.defenses.base import Defense
from arcl_tune.core.defenses.fat import Fat
from arcl_tune.core.defenses.lbgat import Lbgat
from arcl_tune.core.defenses.score import Score
from arcl_tune.core.defenses.trades import Trades

DEFENSES: dict[str, type[Defense]] = {
    "none": Defense,
    "at": AdversarialTraining,
    "trades": Trades,
    "fat": Fat,
    "lbgat": Lbgat,
    "score": Score,
}
