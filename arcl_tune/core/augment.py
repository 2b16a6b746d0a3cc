"""Augmentation, drawn for each image but done by the batch."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_AREAS, _RATIOS = (0.2, 1.0), (3 / 4, 4 / 3)
_JITTER, _HUE_SHIFT = 0.4, 0.1
_JITTERED, _GREYED = 0.8, 0.2  # probabilities


def contrastive_views(images: Tensor, generator: torch.Generator) -> Tensor:
    """X-DER's strong augmentation: a resized crop, a mirror, colour jitter and greyscale."""

    def uniform(low: float = 0, high: float = 1) -> Tensor:
        return images.new_empty(len(images), 1, 1, 1).uniform_(low, high, generator=generator)

    area, ratio = uniform(*_AREAS), uniform(*map(math.log, _RATIOS)).exp()
    width, height = (area * ratio).sqrt().clamp(max=1), (area / ratio).sqrt().clamp(max=1)
    mirror = torch.where(uniform() < 0.5, -1, 1)
    left, top = uniform(-1, 1) * (1 - width), uniform(-1, 1) * (1 - height)
    zero = torch.zeros_like(area)
    crops = torch.cat([mirror * width, zero, left, zero, height, top], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(crops, list(images.shape), align_corners=False)
    views = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)

    factors = [uniform(1 - _JITTER, 1 + _JITTER) for _ in range(3)]
    factors.append(uniform(-_HUE_SHIFT, _HUE_SHIFT))
    jittered = jitter(views, *factors)
    views = torch.where(uniform() < _JITTERED, jittered, views)
    views = torch.where(uniform() < _GREYED, _grey(views), views)
    return views.contiguous(memory_format=torch.channels_last)


def jitter(
    images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor, hue: Tensor
) -> Tensor:
    images = (images * brightness).clamp(0, 1)
    images = _grey(images).mean(dim=(2, 3), keepdim=True).lerp(images, contrast).clamp(0, 1)
    if images.shape[1] == 1:
        return images
    return _shift_hue(_grey(images).lerp(images, saturation).clamp(0, 1), hue)


def _grey(images: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _shift_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Through HSV, with the hue in sixths of a turn."""
    value, strongest = images.max(dim=1, keepdim=True)
    chroma = value - images.amin(dim=1, keepdim=True)
    lean = images.gather(1, (strongest + 1) % 3) - images.gather(1, (strongest + 2) % 3)
    hue = 2 * strongest + lean / chroma.clamp(min=1e-8) + 6 * turns
    sector = (hue + torch.arange(5, 0, -2, device=images.device).view(3, 1, 1)) % 6
    return value - chroma * torch.minimum(sector, 4 - sector).clamp(0, 1)


CROP_PADDING = 4


def crop_and_flip(pixels: Tensor, flip: bool, generator: torch.Generator) -> Tensor:
    """Zero-pad, crop at random and perhaps mirror N × H × W × C images, in one gather."""
    count, height, width, _ = pixels.shape

    def draw(choices: int) -> Tensor:
        return torch.randint(choices, (count, 1), generator=generator, device=pixels.device)

    def positions(length: int) -> Tensor:
        return torch.arange(length, device=pixels.device)

    rows = positions(height) + draw(2 * CROP_PADDING + 1)
    columns = positions(width) + draw(2 * CROP_PADDING + 1)
    if flip:
        columns = torch.where(draw(2).bool(), columns.flip(1), columns)
    padded = functional.pad(pixels, (0, 0, *[CROP_PADDING] * 4))
    return padded[positions(count)[:, None, None], rows[:, :, None], columns[:, None, :]]
