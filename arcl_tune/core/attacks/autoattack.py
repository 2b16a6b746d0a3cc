"""AutoAttack (Croce and Hein), one component at a time, through the pyautoattack package."""

import sys
from typing import Any

import torch
from torch import Tensor

from arcl_tune.core.attacks.pgd import LogitsOf

_MOST_TARGETS = 9


def components(classes: int) -> list[str]:
    """The attacks of the standard version. The DLR loss needs 3 classes, or 4 if it is targeted."""
    dlr = {2: [], 3: ["apgd-dlr"]}.get(classes, ["apgd-t"])
    return ["apgd-ce", *dlr, "fab-t", "square"]


def run_component(
    name: str, model: LogitsOf, eps: float, classes: int, images: Tensor, labels: Tensor, seed: int
) -> Tensor:
    """The adversarial images that one of the `components` finds."""
    from pyautoattack import AutoAttack

    def row_major(inputs: Tensor) -> Tensor:
        """The model with contiguous input gradients, since the package takes views of them."""
        if inputs.requires_grad:
            inputs = inputs.view_as(inputs)
            inputs.register_hook(Tensor.contiguous)
        return model(inputs)

    suite: Any = AutoAttack(
        row_major, attacks=[name], version="custom", eps=eps, seed=seed, device=images.device
    )
    suite.apgd.n_restarts = 1  # as in the standard version
    targets = min(_MOST_TARGETS, classes - 1)
    suite.fab.n_target_classes = suite.apgd_targeted.n_target_classes = targets
    tracer = sys.gettrace()  # the package clears it, and reseeds torch's global generator
    try:
        with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
            images = images.contiguous()
            return suite.run_standard_evaluation(images, labels, batch_size=len(labels))[0]
    finally:
        sys.settrace(tracer)
