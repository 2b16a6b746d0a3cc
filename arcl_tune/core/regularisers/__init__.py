"""Terms that are added to any learner's loss."""

from arcl_tune.core.regularisers.base import Regulariser
from arcl_tune.core.regularisers.ewc import OnlineEwc
from arcl_tune.core.regularisers.laplace import OnlineLaplace
from arcl_tune.core.regularisers.lider import Lider

REGULARISERS: dict[str, type[Regulariser]] = {
    "lider": Lider,
    "ewc": OnlineEwc,
    "laplace": OnlineLaplace,
}
