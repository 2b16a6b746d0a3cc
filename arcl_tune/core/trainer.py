"""The one training loop."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from arcl_tune.config.settings import Settings
from arcl_tune.core import aflc, collapse, hardware, probe
from arcl_tune.core.attacks.pgd import Pgd
from arcl_tune.core.backbones import build_backbone
from arcl_tune.core.backbones.base import ImageShape, eval_mode
from arcl_tune.core.batches import Batch, DeviceImages, in_batches
from arcl_tune.core.context import Context
from arcl_tune.core.contract import Contract
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.diagnostics.head_gradients import HeadGradientRecorder
from arcl_tune.core.evaluation import Classifier, Diverged, Verdicts, accuracies, evaluate, stalls
from arcl_tune.core.methods import Methods, method_class
from arcl_tune.core.network import FrozenNetwork, Network
from arcl_tune.core.optimiser import build_optimiser, scheduled_rate
from arcl_tune.core.rng import RngStreams
from arcl_tune.core.scalars import Series
from arcl_tune.core.task import Task, task_numbers, task_sequence
from arcl_tune.errors import InputError

_CHECKED_IMAGES = 8  # images on which a learner's classifier is checked


@dataclass(frozen=True)
class TaskResult:
    """What is measured at the end of one task."""

    accuracies: dict[str, list[float]]  # one row of each accuracy matrix
    loss: float  # the mean over the task's last epoch
    offered: list[int]  # per class: stream examples that came up for the buffer,
    admitted: list[int]  # those that RAER let through,
    buffer: list[int]  # and the exemplars held at the task's end
    stalled: dict[str, dict[str, int]] = field(default_factory=dict)  # see `stalls`
    ignored_buffer: bool = False  # the learner has one, and never filled or never read it
    scalars: Series = field(default_factory=dict)  # what the methods logged
    under_training_attack: float | None = None  # see `collapse`


@dataclass(frozen=True)
class EpochResult:
    """What is measured over one epoch's steps."""

    number: int  # from 1, through all tasks
    loss: float  # the mean over the steps
    accuracy: float | None  # see `TrainingAccuracy`
    learning_rate: float
    images_per_second: float  # of the stream


class Trainer:
    """One run's model, learner and optimiser, trained an epoch at a time.

    The caller may take a checkpoint with `state_dict` after any epoch.
    """

    def __init__(
        self, settings: Settings, benchmark: Benchmark, seed: int, device: torch.device
    ) -> None:
        if settings.train.precision == "auto":
            raise ValueError("resolve train.precision to float32 or bfloat16 before training")
        self.settings = settings
        self.benchmark = benchmark = benchmark.arranged(settings.data, seed)
        self.results: list[TaskResult] = []
        self.epoch = 0  # within the present task
        self.last_epoch: EpochResult | None = None  # that this object has trained
        self.steps_done = self.steps = 0  # of the present epoch
        self._seed, self._device = seed, device
        self._rng = rng = RngStreams(seed, device)
        self._train = DeviceImages(benchmark.train, device, settings.data.augment)
        self.scored = DeviceImages(benchmark.scored, device, "none")
        self.tasks = task_sequence(benchmark.classes, benchmark.tasks)
        self._schedule = method_class(settings, "learner").schedule(self.tasks)

        self._networks = self._build_networks()
        on_host = DeviceImages(benchmark.train, torch.device("cpu"), "none")
        probe.check_backbone(
            settings.backbone.name, self._networks["network"], _sample(on_host, probe.PROBE_IMAGES)
        )
        for network in self._networks.values():
            network.to(device)
        self.network = self._networks["network"]
        sample = _sample(self._train, _CHECKED_IMAGES)
        probe.check_on_device(settings.backbone.name, self.network, sample)
        for images in (self._train, self.scored):  # a backbone may enlarge them
            enlarged = self.network.backbone.working_pixels
            images.pixels_per_image = max(images.pixels_per_image, enlarged)
        self._run = Context(
            task=self._schedule[0],
            tasks=self.tasks,
            task_numbers=torch.from_numpy(task_numbers(self.tasks)).to(device),
            network=self.network,
            guide=self._networks.get("guide"),
            frozen=FrozenNetwork(self.network, torch.float32).refresh,
            images=self._train,
            streams=rng,
            batch_size=settings.train.batch_size,
            epochs=settings.train.epochs,
            restart_network=self._restart_network,
        )
        self.methods = Methods(settings, self._run)
        self.learner, self.regularisers = self.methods.learner, self.methods.regularisers
        self.robust_loss, self.memory = self._run.supervise, self._run.memory
        self._contract = Contract(settings, self.methods, self._run)
        self.recorders: dict[str, HeadGradientRecorder] = {}
        if settings.record.head_gradients:
            self.recorders["head_gradients"] = HeadGradientRecorder(settings.threat, self._run)
        self._optimiser = self._build_optimiser()

    @property
    def progress(self) -> float:
        return (len(self.results) + self.epoch / self.settings.train.epochs) / self.task_count

    @property
    def task_count(self) -> int:
        """How many tasks the learner trains. Joint training makes one of them all."""
        return len(self._schedule)

    @property
    def logged(self) -> Series:
        """What the methods have logged in the latest task."""
        return self._run.scalars.state_dict()

    @property
    def notes(self) -> list[str]:
        """What a reader of the run should know of how it was trained, as sentences."""
        return self.robust_loss.notes

    @property
    def finished(self) -> bool:
        return len(self.results) == len(self._schedule)

    def train_epoch(self) -> TaskResult | None:
        """Train one epoch. After a task's last, evaluate and return the result."""
        task = self._run.task = self._schedule[len(self.results)]
        self._run.epoch, self.steps_done, self.steps = self.epoch, 0, 0
        self._rng.move_to(len(self.results), self.epoch)
        self._run.scalars.begin_epoch(self.epoch)
        with hardware.true_float32(), self._rng.as_torch_default("dropout"):
            if self.epoch == 0:
                self._begin_task(task)
                self.robust_loss.settle()
            for recorder in self.recorders.values():
                recorder.begin_epoch()
            loss = self._train_batches()
            self._contract.check()
            self.epoch += 1
            if self.epoch < self.settings.train.epochs:
                self._run.scalars.end_epoch(self._run.epoch)
                return None
            self.results.append(self._end_task(loss))
        self.epoch = 0
        return self.results[-1]

    def step(self, stream: Batch) -> Tensor:
        """Train on one batch, and return its loss."""
        self._optimiser.zero_grad()  # of what a method has computed between the steps
        stream = self.robust_loss.accuracy.begin_step(stream)
        step = self.learner.step(stream)
        self.robust_loss.accuracy.end_step()
        if step.admitted is not None:
            self.robust_loss.used.add("admitted")
        loss = step.loss
        for section, regulariser in self.regularisers.items():
            with self.methods.traces.refused(self.methods.names[section], in_step=True):
                penalty = regulariser.penalty(stream)
            if penalty is not None:
                self._contract.check_penalty(section, penalty)
                loss = loss + penalty
        loss.backward()
        self._contract.note_gradients()
        self._optimiser.step()
        self.methods.call("end_step")
        self._optimiser.zero_grad()
        self.learner.remember(stream, step)
        self.steps_done += 1
        return loss.detach()

    def _begin_task(self, task: Task) -> None:
        if not self.results:
            self.methods.call("begin_network")
        self._optimiser = self._build_optimiser()
        self.memory.begin_task()
        self._contract.begin_task()
        self.methods.call("begin_task", learner_last=True)  # it may use the others
        if self.settings.aflc.enabled:
            stream = self.memory.per_class(self._run.task_rows)
            capacity = self.memory.buffer.capacity
            v = aflc.calibration(self.settings.aflc, task, stream, self.memory.held, capacity)
            self.robust_loss.v.copy_(torch.from_numpy(v))

    def _train_batches(self) -> float:
        train, start = self.settings.train, time.perf_counter()
        rate = scheduled_rate(self.settings, len(self.results) + 1, self.epoch)
        for group in self._optimiser.param_groups:
            group["lr"] = rate * self.learner.rate_factor(self.epoch)
        rows, labels = self.learner.examples()
        if not len(rows):
            raise InputError(f"{self.methods.names['learner']} has no example to train on")
        parts = in_batches(self._rng.host("data order").permutation(len(rows)), train.batch_size)
        if train.drop_last and len(parts[-1]) < len(parts[0]):
            parts.pop()
        augmentation = self._rng.device("augmentation")
        self.robust_loss.accuracy.begin_epoch(self._run.task.seen)
        self.steps = len(parts)
        losses = [self.step(self._train.batch(rows[p], augmentation, labels[p])) for p in parts]
        self.robust_loss.settle()
        if train.capture is True:
            probe.check_capturable(self._run.frozen())
        loss = torch.stack(losses).mean()
        finite = [tensor.isfinite().all() for tensor in (loss, *self.network.parameters())]
        if not torch.stack(finite).all():
            position = f"task {len(self.results) + 1}, epoch {self.epoch + 1}"
            raise Diverged(f"the loss or the weights are not finite in {position}")
        self.last_epoch = EpochResult(
            number=len(self.results) * train.epochs + self.epoch + 1,
            loss=float(loss),
            accuracy=self.robust_loss.accuracy.percent(),
            learning_rate=self._optimiser.param_groups[0]["lr"],
            images_per_second=sum(map(len, parts)) / (time.perf_counter() - start),
        )
        return self.last_epoch.loss

    def _end_task(self, loss: float) -> TaskResult:
        self.methods.call("end_task")
        self.robust_loss.settle()
        self._run.scalars.end_epoch(self._run.epoch)
        self._contract.check()
        self._contract.check_defense()
        verdicts = self.evaluate()
        return TaskResult(
            accuracies=accuracies(verdicts, self.scored, self._seen_tasks),
            loss=loss,
            offered=self.memory.offered.tolist(),
            admitted=self.memory.admitted.tolist(),
            buffer=self.memory.held.tolist(),
            stalled=stalls(verdicts),
            ignored_buffer=self._contract.check_buffer(),
            scalars=self.logged,
            under_training_attack=self._under_training_attack(),
        )

    def _under_training_attack(self) -> float | None:
        if not collapse.is_prone_to_collapse(self.settings):
            return None
        pgd = Pgd.for_training(self.settings.threat)
        with self.eval_classifier() as classifier:
            return collapse.under_training_attack(self._run, pgd, classifier, self.scored)

    def evaluate(self) -> Verdicts:
        """Score the tasks seen so far, clean and under PGD-20.

        The random starts come from a generator of their own, which no training draw affects.
        """
        rng = RngStreams(self._seed, self._device)
        rng.move_to(self._run.task.seen, epoch=0)
        threat, generator = self.settings.threat, rng.device("evaluation")
        with self.eval_classifier() as classifier:
            return evaluate(classifier, self.scored, self._seen_tasks, threat, generator)

    @contextmanager
    def eval_classifier(self) -> Iterator[Classifier]:
        """The learner's classifier in eval mode, checked to be one that PGD can measure."""
        with self.network.evaluating(), eval_mode(self.learner):
            classifier, images = self.learner.classifier(), _sample(self._train, _CHECKED_IMAGES)
            probe.check_classifier(self.settings.learner.name, classifier.scores, images)
            frozen = self._run.frozen()
            probe.check_frozen_copy(self.settings.backbone.name, self.network, frozen, images)
            yield classifier.on_log_scale(images)

    @contextmanager
    def differentiable_classifier(self) -> Iterator[Classifier]:
        """A slower `eval_classifier` with gradients in the weights. Class means are constants."""
        frozen, self._run.frozen = self._run.frozen, lambda: cast(FrozenNetwork, self.network)
        try:
            with self.network.evaluating(), eval_mode(self.learner):
                with torch.no_grad():
                    classifier = self.learner.classifier()
                yield classifier.on_log_scale(_sample(self._train, _CHECKED_IMAGES))
        finally:
            self._run.frozen = frozen

    @property
    def _seen_tasks(self) -> list[range]:
        return [task.current for task in self.tasks if task.seen <= self._run.task.seen]

    def _build_networks(self) -> dict[str, Network]:
        """The network and any guide, on the CPU and with the same initial weights."""
        needs_guide = method_class(self.settings, "defense").needs_guide
        names = ["network", "guide"] if needs_guide else ["network"]
        statistics = self.benchmark.channel_statistics()
        return {name: self._build_network(statistics) for name in names}

    def _build_network(self, statistics: tuple[list[float], list[float]]) -> Network:
        settings, shape = self.settings, ImageShape(*self.benchmark.train.images.shape[1:])
        dropout = settings.ssgd.dropout if settings.ssgd.enabled else 0
        build_head = method_class(settings, "learner").build_head
        with RngStreams(self._seed, self._device).as_torch_default("weights"):
            backbone = build_backbone(settings.backbone, shape, dropout)
            head = build_head(backbone.feature_count, self.benchmark.classes)
        dtype = getattr(torch, settings.train.precision)
        return Network(backbone, head, statistics, dtype)

    def _restart_network(self) -> None:
        for name, fresh in self._build_networks().items():
            self._networks[name].load_state_dict(fresh.state_dict())
        self.methods.call("begin_network")

    def _build_optimiser(self) -> torch.optim.Optimizer:
        decayed = [*self._networks.values(), self.learner, self.methods.defense]
        return build_optimiser(self.settings.train, decayed, self.regularisers.values())

    def _stateful_parts(self) -> dict[str, Any]:
        parts = {"optimiser": self._optimiser, "memory": self.memory, "scalars": self._run.scalars}
        return {**self._networks, **parts, **self.methods.by_section, **self.recorders}

    def state_dict(self) -> dict[str, Any]:
        """A checkpoint of tensors and plain values, which loads with `weights_only=True`."""
        return {name: part.state_dict() for name, part in self._stateful_parts().items()} | {
            "calibration": self.robust_loss.v,
            "results": [asdict(result) for result in self.results],
            "epoch": self.epoch,
            "uses_its_losses": self._contract.uses_its_losses,
        }

    def final_state(self) -> dict[str, Any]:
        """What a finished run keeps: the checkpoint, without what only training needs."""
        methods = self.methods.by_section.items()
        dropped = {name for name, method in methods if not method.is_in_final_state}
        dropped |= {"optimiser", "guide", "scalars"}
        return {name: part for name, part in self.state_dict().items() if name not in dropped}

    def load_final_state(self, state: dict[str, Any]) -> None:
        """Load a `final_state` from the end of any task."""
        self.load_state_dict(self.state_dict() | state)
        self._run.task = self._schedule[len(self.results) - 1]

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful_parts().items():
            part.load_state_dict(state.get(name, {}))  # format 1 has no entry for the stateless
        self.robust_loss.v.copy_(state["calibration"])
        self.results = [TaskResult(**result) for result in state["results"]]
        self.epoch = state["epoch"]
        self._contract.uses_its_losses = state.get("uses_its_losses", False)


def _sample(images: DeviceImages, count: int) -> Tensor:
    """A few images, the same for every seed."""
    return images.batch(
        np.random.RandomState(0).permutation(len(images.host_labels))[:count]
    ).images
