"""The robust loss that learners call as `run.supervise`: defense × AFLC × RAER."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from arcl_tune.config.plugins import is_plugin
from arcl_tune.config.settings import Settings
from arcl_tune.core import aflc, auto_capture, host_copy, raer
from arcl_tune.core.attacks.pgd import Attacked, Pgd
from arcl_tune.core.auto_capture import CheckedCapture
from arcl_tune.core.backbones.plugin import PluginBackbone
from arcl_tune.core.batches import Batch
from arcl_tune.core.cuda_graphs import CapturedFunction
from arcl_tune.core.defenses.base import Adversary, Defense, Outputs
from arcl_tune.core.network import FrozenNetwork, Network
from arcl_tune.core.rng import RngStreams
from arcl_tune.core.torch_calls import torch_calls
from arcl_tune.core.traces import Traces
from arcl_tune.core.training_accuracy import TrainingAccuracy
from arcl_tune.errors import InputError

_MIXED_LABELS = (
    "The labels of this batch of mixed images are rows of probabilities. Use outputs.targets in "
    "the defense, or set learner.cutmix to 0."
)


@dataclass(frozen=True)
class Perturbed:
    """A batch's adversarial `images`, and which of its candidates RAER `admitted`."""

    _batch: Batch
    _images: Tensor
    admitted: Tensor | None  # RAER's verdict on the candidates; None admits them all
    _on_use: Callable[[], None] = lambda: None
    logits: Tensor | None = None  # along the attack, as the loss would read them

    @property
    def images(self) -> Tensor:
        """The adversarial images, or the clean ones where there is no defense."""
        self._on_use()
        return self._images


@dataclass(frozen=True)
class Supervised:
    """A batch's `losses`, its `logits`, and which of its candidates RAER `admitted`."""

    losses: Tensor  # one per example
    logits: Tensor  # raw, of the images that the defense classifies: x̃, or x for TRADES and SCORE
    admitted: Tensor | None


class RobustLoss:
    """The defense's attack and loss, with AFLC's calibration and RAER's verdicts."""

    def __init__(
        self, settings: Settings, defense: Defense, network: Network, classes: int, rng: RngStreams
    ) -> None:
        self._pgd = Pgd.for_training(settings.threat)
        self.defense = defense
        self._attacks = settings.defense.attacks
        self._aflc, self._raer = settings.aflc, settings.raer
        self._network = network
        self._frozen = FrozenNetwork(network, network.compute_dtype)
        self._rng = rng
        self._name, self._traces = f"defense {settings.defense.name}", Traces(network)
        self.attack = self._captured(settings)
        self.v = network.mean.new_zeros(classes)  # AFLC's calibration, fixed within a task
        self.used: set[str] = set()  # the parts that training has reached, for the contract
        self._verdicts: list[tuple[np.ndarray, Tensor]] = []  # RAER's, with their rows
        self.accuracy = TrainingAccuracy()
        self.classifies_adversarial = self._attacks and defense.classifies_adversarial

    @property
    def admits_all(self) -> bool:
        return not self._raer.enabled or self._raer.rho > self._pgd.steps

    @property
    def notes(self) -> list[str]:
        """Sentences for the run's record, if `train.capture: auto` has not kept to its graphs."""
        if not (isinstance(self.attack, CheckedCapture) and self.attack.fault):
            return []
        return [f"The attack ran without a CUDA graph, and so slower, because {self.attack.fault}."]

    def settle(self) -> None:
        """Check any CUDA graphs, before a checkpoint or a method's hook can follow their use."""
        if isinstance(self.attack, CheckedCapture):
            self.attack.settle()

    def __call__(
        self, batch: Batch, candidates: int = 0, among: Tensor | None = None
    ) -> Supervised:
        """Attack a batch and take the defense's loss on it.

        Args:
            batch: The images and their labels.
            candidates: How many of the first examples are about to be offered to the buffer.
            among: For each class, whether it takes part in the softmax. AFLC replaces this mask.

        Returns:
            The loss of each example, the raw logits, and RAER's verdict on the candidates.
        """
        mask = None if among is None or self._aflc.enabled else aflc.MASK * ~among
        perturbed = self.perturb(batch, candidates, mask=mask)
        outputs = self._outputs(batch, perturbed, mask)
        self._count(batch, outputs.raw)
        losses = self._losses(outputs)
        self._note_if_trained_on(losses, "losses")
        return Supervised(losses, outputs.raw, perturbed.admitted)

    def logits(self, batch: Batch) -> Tensor:
        """The logits that a loss on this batch would report, for storing and matching."""
        if not self.defense.classifies_adversarial:
            return self._network(batch.images)
        return self._adversarial_logits(self.perturb(batch))

    def classify(self, perturbed: Perturbed) -> Tensor:
        """`run.network(perturbed.images)`, which also counts towards the training accuracy."""
        logits = self._network(perturbed.images)
        if self.classifies_adversarial or not self._attacks:
            self._count(perturbed._batch, logits)
        return logits

    def perturb(
        self,
        batch: Batch,
        candidates: int = 0,
        *,
        classes: int | None = None,
        mask: Tensor | None = None,
        rng_name: str = "attack",
    ) -> Perturbed:
        """Run the defense's attack on a batch, without taking a loss.

        Args:
            batch: The images and their labels.
            candidates: How many of the first examples RAER is to judge.
            classes: Attack only this many of the first outputs.
            mask: What RAER and FAT subtract from the logits when they judge an example.
            rng_name: The random generator that the attack's start comes from.
        """
        screens = self._raer.enabled and candidates > 0
        if not (self._attacks or screens):
            return Perturbed(batch, batch.images, None)
        v = self.v[:classes]
        in_attack = v if self._aflc.in_attack else torch.zeros_like(v)
        offset = (v if mask is None else mask) - in_attack
        reach = len(batch) if self._attacks else candidates
        images, labels = batch.images[:reach], batch.labels[:reach]
        noise = self.defense.noise(self._pgd, images, self._rng.device(rng_name))
        adversarial, logits = self.attack(classes, images, labels, noise, in_attack, offset)
        admitted = None
        if screens:
            judged = logits[:, :candidates] - (-in_attack if self._raer.logits == "raw" else offset)
            admitted = raer.admits(self._raer.rho, judged, labels[:candidates])
            host_copy.start_copy(admitted)  # the buffer reads it once the update is queued
            self.used.add("screening")
            if len(logits) >= self._raer.rho:
                self.used.add("rho")
            self._verdicts.append((batch.rows[:candidates].copy(), admitted.clone()))
        images = adversarial if self._attacks else batch.images
        if rng_name != "attack":  # LiDER's, for one
            return Perturbed(batch, images, admitted)
        on_use = partial(self.used.add, "adversarial")
        return Perturbed(batch, images, admitted, on_use, logits - offset)

    def pop_admitted_rows(self) -> np.ndarray:
        """The rows that RAER has admitted since the last call."""
        verdicts, self._verdicts = self._verdicts, []
        if not verdicts:
            return np.zeros(0, dtype=np.int64)
        rows, admitted = zip(*verdicts, strict=True)
        return np.concatenate(rows)[torch.cat(admitted).cpu().numpy()]

    def _captured(self, settings: Settings) -> Callable[..., tuple[Tensor, ...]]:
        """The attack, run as `train.capture` says."""
        network, defense, capture = self._network, self.defense, settings.train.capture
        if capture is True:
            return CapturedFunction(self._attack, network.state_dict(keep_vars=True).values())
        is_wanted = capture == "auto" and network.mean.device.type in auto_capture.DEVICES
        is_read = defense.settings.can_be_captured and (self._attacks or self._raer.enabled)
        if not (is_wanted and is_read):
            return self._attack
        has_own_head = is_plugin(settings.learner.name) and type(network.head) is not nn.Linear
        is_users_own = has_own_head or isinstance(network.backbone, PluginBackbone)

        def frozen_state(images: Tensor) -> object:
            return defense.settings, is_users_own and torch_calls(self._frozen, images[:2])

        checked = CheckedCapture(self._attack, network, frozen_state)
        is_built_in = type(defense).attack.__module__.startswith("arcl_tune.")
        # Any other attack might count its calls, or change between two checks.
        if not (is_built_in and defense.settings.attacks_in_eval_mode):
            checked.fault = "a defense's own attack is recorded only under train.capture: true"
        return checked

    def _count(self, batch: Batch, logits: Tensor) -> None:
        if self._network.training:
            self.accuracy.add(batch, logits)

    def _outputs(self, batch: Batch, perturbed: Perturbed, mask: Tensor | None) -> Outputs:
        offset = self.v if mask is None else mask
        if mask is not None or self._aflc.enabled:
            self.used.add("offset given")
        if "offset" not in self.used:
            offset = offset.detach().requires_grad_()
            self._note_if_trained_on(offset, "offset")
        is_masked = mask is not None or (self._aflc.enabled and self._aflc.future == "mask")
        clean = cache(lambda: self._network(batch.images))
        adversarial = cache(lambda: self._adversarial_logits(perturbed))
        return Outputs(
            batch=batch,
            raw=adversarial() if self.defense.classifies_adversarial else clean(),
            attack_logits=perturbed.logits,
            calibrate=partial(aflc.masked if is_masked else torch.sub, other=offset),
            _raw_clean=clean,
            _raw_adversarial=adversarial,
            _adversarial_images=lambda: perturbed.images,
        )

    def _losses(self, outputs: Outputs) -> Tensor:
        try:
            with self._traces.refused(self._name, in_step=True):
                losses = self.defense.losses(outputs)
        except (RuntimeError, IndexError) as error:
            if outputs.labels.ndim == 2:
                error.add_note(_MIXED_LABELS)
            raise
        count = len(outputs.batch)
        if not isinstance(losses, Tensor) or losses.shape != (count,):
            self._refuse(f"`losses` must return one loss for each of the {count} examples")
        return losses

    def _adversarial_logits(self, perturbed: Perturbed) -> Tensor:
        logits = self._network(perturbed._images)
        self._note_if_trained_on(logits, "adversarial")
        return logits

    def _refuse(self, fault: str) -> NoReturn:
        raise InputError(f"{self._name}: {fault}")

    def _note_if_trained_on(self, tensor: Tensor, name: str) -> None:
        """Add `name` to `used` once a backward pass goes through the tensor."""
        if name not in self.used and tensor.requires_grad:
            tensor.register_hook(lambda gradient: self.used.add(name))

    def _attack(
        self,
        classes: int | None,
        images: Tensor,
        labels: Tensor,
        noise: Tensor,
        in_attack: Tensor,
        offset: Tensor,
    ) -> Attacked:
        in_eval_mode = self.defense.settings.attacks_in_eval_mode
        if in_eval_mode:
            self._frozen.refresh()

        def model(inputs: Tensor) -> Tensor:
            logits = self._frozen(inputs) if in_eval_mode else self._on_batch_statistics(inputs)
            return logits[:, :classes] - in_attack if classes or self._aflc.in_attack else logits

        adversary = Adversary(self._pgd, model, images, labels, noise, offset)
        with self._traces.refused(self._name, in_step=True):
            attacked = self.defense.attack(adversary)
        if not (
            isinstance(attacked, Attacked)
            and attacked.images.shape == images.shape
            and getattr(attacked.logits, "shape", ())[1:] == (len(images), offset.shape[-1])
        ):
            self._refuse(
                "`attack` must return Attacked(images, logits), with the logits before each step "
                "as steps × examples × classes"
            )
        return Attacked(attacked.images.detach(), attacked.logits.detach())

    def _on_batch_statistics(self, images: Tensor) -> Tensor:
        with self._network.running_statistics_held():
            return self._network(images)
