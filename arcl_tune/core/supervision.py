"""The supervised loss that learners call: defense × AFLC × RAER."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from arcl_tune.config.settings import Settings
from arcl_tune.core import raer
from arcl_tune.core.attack import Pgd
from arcl_tune.core.batches import Batch
from arcl_tune.core.defenses import DEFENSES, Adversary
from arcl_tune.core.network import FrozenNetwork, Network
from arcl_tune.core.streams import Streams


@dataclass(frozen=True)
class Supervised:
    losses: Tensor  # one per example
    admitted: Tensor | None  # RAER's verdict on the candidates; None admits them all


class Supervisor:
    def __init__(self, settings: Settings, network: Network, streams: Streams) -> None:
        threat = settings.threat
        self._pgd = Pgd(threat.eps, threat.train_step_size, threat.train_steps)
        self._defend = partial(DEFENSES[settings.defense.name], settings.defense)
        self._attacks = settings.defense.name != "none" or settings.raer.enabled
        self._calibrates_attack = settings.aflc.in_attack
        self._raer = settings.raer
        self._network = network
        self._frozen = FrozenNetwork(network, network.compute_dtype)
        self._streams = streams
        self.v = torch.zeros_like(network.head.bias)  # AFLC's calibration, fixed within a task

    def __call__(self, batch: Batch, candidates: int = 0) -> Supervised:
        """The first `candidates` examples of the batch are about to be offered to the buffer."""
        if self._attacks:
            self._frozen.refresh()
        adversary = Adversary(self._pgd, self._attacked_logits, self._streams.device("attack"))
        defended = self._defend(self._trained_logits, adversary, batch.images, batch.labels)
        if not (self._raer.enabled and candidates):
            return Supervised(defended.losses, None)
        images, labels = batch.images[:candidates], batch.labels[:candidates]
        attacked = defended.attacked or adversary.raise_cross_entropy(images, labels)
        logits = attacked.logits[:, :candidates]
        raw = logits + self.v if self._calibrates_attack else logits
        return Supervised(defended.losses, raer.admits(self._raer, raw, labels, self.v))

    def _trained_logits(self, images: Tensor) -> Tensor:
        return self._network(images) - self.v

    def _attacked_logits(self, images: Tensor) -> Tensor:
        logits = self._frozen(images)
        return logits - self.v if self._calibrates_attack else logits
