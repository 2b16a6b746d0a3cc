"""AutoAttack (Croce and Hein), one component at a time, through the pyautoattack package."""

import sys
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from arcl_tune.config.section import NormName
from arcl_tune.core.attacks.pgd import LogitsOf

_MOST_TARGETS = 9


def components(classes: int) -> list[str]:
    """The attacks of the standard version. The DLR loss needs 3 classes, or 4 if it is targeted."""
    dlr = {2: [], 3: ["apgd-dlr"]}.get(classes, ["apgd-t"])
    return ["apgd-ce", *dlr, "fab-t", "square"]


def run_component(
    name: str,
    model: LogitsOf,
    norm: NormName,
    eps: float,
    classes: int,
    images: Tensor,
    labels: Tensor,
    seed: int,
) -> Tensor:
    """The adversarial images that one of the `components` finds."""
    from pyautoattack import AutoAttack

    height = images.shape[2]
    padding = _rows_for_square(*images.shape[2:]) if (name, norm) == ("square", "l2") else 0

    def row_major(inputs: Tensor) -> Tensor:
        """The model with contiguous input gradients, since the package takes views of them."""
        if inputs.requires_grad:
            inputs = inputs.view_as(inputs)
            inputs.register_hook(Tensor.contiguous)
        return model(inputs[:, :, :height] if padding else inputs)

    suite: Any = AutoAttack(
        row_major,
        attacks=[name],
        version="custom",
        norm=norm.capitalize(),
        eps=eps,
        seed=seed,
        device=images.device,
    )
    suite.apgd.n_restarts = 1  # as in the standard version
    targets = min(_MOST_TARGETS, classes - 1)
    suite.fab.n_target_classes = suite.apgd_targeted.n_target_classes = targets
    tracer = sys.gettrace()  # the package clears it, and reseeds torch's global generator
    try:
        with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
            images = functional.pad(images, (0, 0, 0, padding)).contiguous()
            found = suite.run_standard_evaluation(images, labels, batch_size=len(labels))[0]
            return found[:, :, :height]
    finally:
        sys.settrace(tracer)


def _rows_for_square(height: int, width: int) -> int:
    """The unread rows to add to an image on which Square's L2 start would fail.

    The start lays tiles of a fifth of the height, and fails if one hangs over an edge.
    """
    tile, inset = height // 5, height % 5 // 2
    fits = tile == 1 or (tile > 1 and inset <= min(height % tile, width % tile))
    return 0 if fits else -height % 5
