"""What an attack does differently under each norm: its start, its step and its projection."""

from collections.abc import Callable

import torch
from torch import Tensor

Projection = Callable[[Tensor], Tensor]
"""Maps moved images to valid ones within ε of the clean images. It may change its argument."""


class Linf:
    """The L∞ norm: the largest change of a pixel."""

    def lengths(self, changes: Tensor) -> Tensor:
        return changes.flatten(1).abs().amax(dim=1)

    def direction(self, gradients: Tensor) -> Tensor:
        """The steepest step of length 1 for each image."""
        return gradients.sign()

    def noise(self, images: Tensor, eps: float, generator: torch.Generator) -> Tensor:
        return torch.empty_like(images).uniform_(-eps, eps, generator=generator)

    def projection(self, images: Tensor, eps: float) -> Projection:
        low, high = (images - eps).clamp_(min=0), (images + eps).clamp_(max=1)
        return lambda moved: moved.clamp_(low, high)


class L2:
    """The L2 norm: the Euclidean length of the change of an image."""

    def lengths(self, changes: Tensor) -> Tensor:
        return torch.linalg.vector_norm(changes.flatten(1), dim=1)

    def direction(self, gradients: Tensor) -> Tensor:
        """The steepest step of length 1 for each image, or 0 where the gradient is 0."""
        pixels, finite = tuple(range(1, gradients.ndim)), gradients.nan_to_num()
        # With a largest entry of 1, the squares can neither underflow nor overflow.
        scaled = (finite / finite.abs().amax(pixels, keepdim=True)).nan_to_num_()
        return scaled / torch.linalg.vector_norm(scaled, dim=pixels, keepdim=True).clamp_(min=1)

    def noise(self, images: Tensor, eps: float, generator: torch.Generator) -> Tensor:
        """A random direction at a random radius."""
        directions = self.direction(torch.empty_like(images).normal_(generator=generator))
        radii = images.new_empty(len(images), *[1] * (images.ndim - 1))
        return directions * radii.uniform_(0, eps, generator=generator)

    def projection(self, images: Tensor, eps: float) -> Projection:
        return lambda moved: (images + (moved - images).renorm(2, 0, eps)).clamp_(0, 1)


NORMS: dict[str, Linf | L2] = {"linf": Linf(), "l2": L2()}
