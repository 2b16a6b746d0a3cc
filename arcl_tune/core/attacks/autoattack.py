"""The one place that knows the pyautoattack package (Croce and Hein's AutoAttack)."""

import sys
from typing import Any

import torch
from torch import Tensor

from arcl_tune.core.attacks.pgd import LogitsOf

_MOST_TARGETS = 9


def components(classes: int) -> list[str]:
    """The standard version's. Its DLR loss needs 3 classes, and the targeted form 4."""
    dlr = {2: [], 3: ["apgd-dlr"]}.get(classes, ["apgd-t"])
    return ["apgd-ce", *dlr, "fab-t", "square"]


def run_component(
    name: str, model: LogitsOf, images: Tensor, labels: Tensor, eps: float, classes: int, seed: int
) -> Tensor:
    from pyautoattack import AutoAttack

    def row_major(inputs: Tensor) -> Tensor:
        """The package takes views of gradients, which a channels-last model's do not allow."""
        if inputs.requires_grad:
            inputs = inputs.view_as(inputs)
            inputs.register_hook(Tensor.contiguous)
        return model(inputs)

    suite: Any = AutoAttack(
        row_major, attacks=[name], version="custom", eps=eps, seed=seed, device=images.device
    )
    suite.apgd.n_restarts = 1  # as in the standard version
    suite.fab.n_target_classes = min(_MOST_TARGETS, classes - 1)
    suite.apgd_targeted.n_target_classes = suite.fab.n_target_classes
    tracer = sys.gettrace()  # the package clears it, and reseeds torch's global generator
    try:
        with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
            return suite.run_standard_evaluation(
                images.contiguous(), labels, batch_size=len(labels)
            )[0]
    finally:
        sys.settrace(tracer)
