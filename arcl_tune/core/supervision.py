"""The supervised loss that learners call: defense × AFLC × RAER."""

from dataclasses import dataclass

import torch
from torch import Tensor

from arcl_tune.config.settings import Settings
from arcl_tune.core import aflc, raer
from arcl_tune.core.attack import Attacked, Pgd
from arcl_tune.core.batches import Batch
from arcl_tune.core.capture import Captured
from arcl_tune.core.defenses import DEFENSES, Adversary
from arcl_tune.core.network import FrozenNetwork, Network
from arcl_tune.core.streams import Streams


@dataclass(frozen=True)
class Perturbed:
    images: Tensor  # the clean ones, where there is no defense
    admitted: Tensor | None  # RAER's verdict on the candidates; None admits them all


@dataclass(frozen=True)
class Supervised:
    losses: Tensor  # one per example
    logits: Tensor  # raw, of the images that the defense classifies: x̃, or x for TRADES and SCORE
    admitted: Tensor | None


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        network: Network,
        guide: Network | None,
        classes: int,
        streams: Streams,
    ) -> None:
        threat = settings.threat
        self._pgd = Pgd(threat.eps, threat.train_step_size, threat.train_steps)
        self._defense = DEFENSES[settings.defense.name](settings.defense, network, guide)
        self._attacks = settings.defense.name != "none"
        self._aflc, self._raer = settings.aflc, settings.raer
        self._network = network
        self._frozen = FrozenNetwork(network, network.compute_dtype)
        self._streams = streams
        weights = network.state_dict(keep_vars=True).values()
        self.attack = Captured(self._attack, weights) if settings.train.capture else self._attack
        self.v = network.mean.new_zeros(classes)  # AFLC's calibration, fixed within a task
        self.used: set[str] = set()  # which of the three a learner has gone through

    @property
    def admits_all(self) -> bool:
        return not self._raer.enabled or self._raer.rho > self._pgd.steps

    def __call__(
        self, batch: Batch, candidates: int = 0, among: Tensor | None = None
    ) -> Supervised:
        """The first `candidates` examples of the batch are about to be offered to the buffer.

        `among` says for each class whether it takes part in the softmax. AFLC replaces that mask.
        """
        self.used.add("aflc")
        mask = None if among is None or self._aflc.enabled else aflc.MASK * ~among
        perturbed = self.perturb(batch, candidates, mask=mask)
        takes_adversarial = self._defense.classifies_adversarial
        logits = self._network(perturbed.images if takes_adversarial else batch.images)
        offset = self.v if mask is None else mask
        losses = self._defense.losses(logits, batch, perturbed.images, offset)
        return Supervised(losses, logits, perturbed.admitted)

    def logits(self, batch: Batch) -> Tensor:
        """Those that a supervised loss on this batch would report, for storing and matching."""
        takes_adversarial = self._defense.classifies_adversarial
        return self._network(self.perturb(batch).images if takes_adversarial else batch.images)

    def perturb(
        self,
        batch: Batch,
        candidates: int = 0,
        *,
        classes: int | None = None,
        mask: Tensor | None = None,
        stream: str = "attack",
    ) -> Perturbed:
        """The defense's attack on the first `classes` outputs. Only its verdicts read `mask`."""
        screens = self._raer.enabled and candidates > 0
        if not (self._attacks or screens):
            return Perturbed(batch.images, None)
        v = self.v[:classes]
        in_attack = v if self._aflc.in_attack else torch.zeros_like(v)
        offset = (v if mask is None else mask) - in_attack
        reach = len(batch) if self._attacks else candidates
        images, labels = batch.images[:reach], batch.labels[:reach]
        noise = self._defense.noise(self._pgd, images, self._streams.device(stream))
        adversarial, logits = self.attack(classes, images, labels, noise, in_attack, offset)
        if stream == "attack":  # and not LiDER's
            self.used.add("defense")
        admitted = None
        if screens:
            offset = -in_attack if self._raer.logits == "raw" else offset
            judged = logits[:, :candidates] - offset
            admitted = raer.admits(self._raer.rho, judged, labels[:candidates])
        return Perturbed(adversarial if self._attacks else batch.images, admitted)

    def _attack(
        self,
        classes: int | None,
        images: Tensor,
        labels: Tensor,
        noise: Tensor,
        in_attack: Tensor,
        offset: Tensor,
    ) -> Attacked:
        in_eval_mode = self._defense.attacks_in_eval_mode
        if in_eval_mode:
            self._frozen.refresh()

        def model(inputs: Tensor) -> Tensor:
            logits = self._frozen(inputs) if in_eval_mode else self._on_batch_statistics(inputs)
            return logits[:, :classes] - in_attack if classes or self._aflc.in_attack else logits

        return self._defense.attack(Adversary(self._pgd, model, images, labels, noise), offset)

    def _on_batch_statistics(self, images: Tensor) -> Tensor:
        with self._network.running_statistics_held():
            return self._network(images)
