"""A study's space and objectives as Optuna's own tools expect them, with real values and signs."""

from decimal import Decimal
from typing import Literal

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from arcl_tune.config.space import Choices, Dimension
from arcl_tune.config.spec import StudySpec
from arcl_tune.metrics import metric_of

Distribution = CategoricalDistribution | FloatDistribution | IntDistribution


def distribution_of(dimension: Dimension) -> Distribution:
    """The distribution that holds every value of a dimension."""
    if isinstance(dimension, Choices):
        return CategoricalDistribution(dimension.choices)
    low, high, step = dimension.low, dimension.high, dimension.step
    if isinstance(low, int):
        return IntDistribution(low, int(high), dimension.log, int(step or 1))
    # Optuna counts steps in decimals, and would cut the last value off a range in steps of 1/255.
    if step and (Decimal(str(high)) - Decimal(str(low))) % Decimal(str(step)):
        step = None
    return FloatDistribution(low, high, dimension.log, step)


def directions_of(spec: StudySpec) -> list[Literal["maximize", "minimize"]]:
    return ["maximize" if metric_of(name).sign > 0 else "minimize" for name in spec.objectives]
