"""The kernels of the sensitivity model, for scikit-learn's Gaussian process."""

from functools import cached_property
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels

ABSENT = -1.0  # in place of a knob's position: it is unread, or held at its average


class KnobKernel(kernels.Matern):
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


class PairsKernel(kernels.Kernel):
    """The interactions of every pair of knobs. It has nothing to fit."""

    def __init__(self, singles: list[KnobKernel]) -> None:
        self.singles = singles
        self._last: tuple[Any, Any] = (None, None)  # a fit asks for the same points at each step

    def __call__(self, X: np.ndarray, Y: Any = None, eval_gradient: bool = False) -> Any:
        if eval_gradient:
            if self._last[0] is not X:
                self._last = X, self(X)
            return self._last[1], np.empty((len(X), len(X), 0))
        singles = np.array([kernel(X, Y) for kernel in self.singles])
        return (singles.sum(axis=0) ** 2 - np.square(singles).sum(axis=0)) / 2

    def diag(self, X: np.ndarray) -> np.ndarray:
        return self(X).diagonal()

    def is_stationary(self) -> bool:
        return False


class FlatSum(kernels.Kernel):
    """A sum of kernels, each plain or a product of two, with one value to each hyperparameter.

    scikit-learn's nested sums inspect their parts at each step of a fit, which takes most of its
    time.
    """

    def __init__(self, parts: list[kernels.Kernel]) -> None:
        self.parts = parts

    @cached_property
    def _free(self) -> list[tuple[kernels.Kernel, kernels.Hyperparameter]]:
        factors = ((p.k1, p.k2) if isinstance(p, kernels.Product) else (p,) for p in self.parts)
        every = ((kernel, h) for each in factors for kernel in each for h in kernel.hyperparameters)
        return [(kernel, each) for kernel, each in every if not each.fixed]

    @property
    def theta(self) -> np.ndarray:
        return np.log([getattr(kernel, each.name) for kernel, each in self._free])

    @theta.setter
    def theta(self, theta: np.ndarray) -> None:
        for (kernel, each), value in zip(self._free, theta, strict=True):
            setattr(kernel, each.name, np.exp(value))

    @property
    def bounds(self) -> np.ndarray:
        return np.log(np.vstack([each.bounds for _, each in self._free]))

    def __call__(self, X: np.ndarray, Y: Any = None, eval_gradient: bool = False) -> Any:
        found = [part(X, Y, eval_gradient) for part in self.parts]
        if not eval_gradient:
            return sum(found)
        return sum(covariance for covariance, _ in found), np.dstack([each for _, each in found])

    def diag(self, X: np.ndarray) -> np.ndarray:
        return self(X).diagonal()

    def is_stationary(self) -> bool:
        return False
