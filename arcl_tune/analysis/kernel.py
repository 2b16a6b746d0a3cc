"""The covariances of the sensitivity model, as scikit-learn kernels."""

from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel, Matern

ABSENT = -1.0  # in place of a knob's position: it is unread, or held at its average


class KnobKernel(Matern):
    """A Matérn kernel on one column, for a curve that averages 0 over the `tried` positions."""

    def __init__(
        self,
        column: int,
        tried: np.ndarray,
        length_scale: float,
        length_scale_bounds: tuple[float, float] | str = "fixed",
    ) -> None:
        super().__init__(length_scale, length_scale_bounds, nu=1.5)
        self.column, self.tried = column, tried

    def __call__(self, X: np.ndarray, Y: Any = None, eval_gradient: bool = False) -> Any:
        sides = [X[:, self.column], (X if Y is None else Y)[:, self.column]]
        positions = np.unique(np.concatenate([*sides, self.tried]))[:, None]
        shares = (positions == self.tried).mean(axis=1, keepdims=True)
        left, right = (((positions == side) - shares) * (side != ABSENT) for side in sides)
        if not eval_gradient:
            return left.T @ super().__call__(positions) @ right
        covariance, gradient = super().__call__(positions, eval_gradient=True)
        return left.T @ covariance @ right, (left.T @ gradient.T @ right).T

    def diag(self, X: np.ndarray) -> np.ndarray:
        return self(X).diagonal()


class PairsKernel(Kernel):
    """The interactions of every pair of knobs. It has nothing to fit."""

    def __init__(self, singles: list[KnobKernel]) -> None:
        self.singles = singles

    def __call__(self, X: np.ndarray, Y: Any = None, eval_gradient: bool = False) -> Any:
        singles = np.array([kernel(X, Y) for kernel in self.singles])
        covariance = (singles.sum(axis=0) ** 2 - np.square(singles).sum(axis=0)) / 2
        return (covariance, np.empty((*covariance.shape, 0))) if eval_gradient else covariance

    def diag(self, X: np.ndarray) -> np.ndarray:
        return self(X).diagonal()

    def is_stationary(self) -> bool:
        return False
