"""Norms of the cross-entropy's gradient on the head, through training (Mi et al.)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from arcl_tune.config.threats import ThreatSettings
from arcl_tune.core.attacks.pgd import Pgd, cross_entropy_ascent
from arcl_tune.core.backbones.base import eval_mode
from arcl_tune.core.batches import Batch
from arcl_tune.core.context import Context
from arcl_tune.core.network import FrozenNetwork
from arcl_tune.core.task import Task

_RNG = "head gradients"  # the name of the recorder's random generator


class HeadGradientRecorder:
    """Records the head's gradient norms at the start of every epoch.

    It has its own random generators and its own copy of the network, so training is undisturbed.
    """

    def __init__(self, threat: ThreatSettings, run: Context) -> None:
        self.epochs: list[dict[str, float]] = []  # by SOURCE/INPUTS/ROWS
        self._pgd = Pgd.for_training(threat)
        self._run = run
        self._network = FrozenNetwork(run.network, torch.float32)

    def begin_epoch(self) -> None:
        run, head = self._run, self._run.network.head
        norms: dict[str, float] = {}
        network = self._network.refresh()
        with run.streams.as_torch_default(_RNG), eval_mode(head):
            for source, batch in self._batches().items():
                noise = self._pgd.uniform_noise(batch.images, run.streams.device(_RNG))
                attack = self._pgd(network, batch.images, noise, cross_entropy_ascent(batch.labels))
                for inputs, images in (("clean", batch.images), ("adversarial", attack.images)):
                    features = network.features(images)
                    by_rows = head_norms(head, features, batch.labels, run.supervise.v, run.task)
                    norms |= {f"{source}/{inputs}/{rows}": norm for rows, norm in by_rows.items()}
        self.epochs.append(norms)

    def _batches(self) -> dict[str, Batch]:
        run = self._run
        rows = run.streams.host(_RNG).permutation(run.task_rows)[: run.batch_size]
        stream = run.images.batch(rows, run.streams.device(_RNG))
        replay = run.memory.draw(run.batch_size, f"{_RNG} replay")
        return {"stream": stream, "memory": replay} if replay else {"stream": stream}

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": list(self.epochs)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epochs = list(state["epochs"])


def head_norms(
    head: nn.Module, features: Tensor, labels: Tensor, calibration: Tensor, task: Task
) -> dict[str, float]:
    """The gradient norm of the whole head, and of a linear head's past, current and future rows."""
    weights = [weight for weight in head.parameters() if weight.requires_grad]
    if not weights:
        return {"all": 0.0}
    loss = functional.cross_entropy(head(features) - calibration, labels)
    gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    parts = {"all": torch.cat([gradient.flatten() for gradient in gradients])}
    if isinstance(head, nn.Linear):
        rows = torch.cat([gradient.reshape(task.classes, -1) for gradient in gradients], dim=1)
        groups = rows.split([task.past, len(task.current), task.future])
        parts |= dict(zip(("past", "current", "future"), groups, strict=True))
    return {name: float(part.norm()) for name, part in parts.items() if len(part)}
