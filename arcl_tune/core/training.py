"""The one training loop. A caller advances it epoch by epoch, and may checkpoint in between."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from arcl_tune.config.settings import Settings
from arcl_tune.core import aflc, hardware
from arcl_tune.core.backbones import BACKBONES
from arcl_tune.core.backbones.base import ImageShape
from arcl_tune.core.batches import Batch, DeviceImages, in_batches
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.evaluation import Diverged, evaluate
from arcl_tune.core.learners import LEARNERS
from arcl_tune.core.lider import Lider, initial_targets, layer_estimates
from arcl_tune.core.memory import Memory
from arcl_tune.core.network import FrozenNetwork, Network
from arcl_tune.core.streams import Streams
from arcl_tune.core.supervision import Supervisor
from arcl_tune.core.task import Task


@dataclass(frozen=True)
class TaskResult:
    accuracies: dict[str, list[float]]  # one row of each accuracy matrix
    loss: float  # the mean over the task's last epoch
    offered: list[int]  # per class: stream examples that came up for the buffer,
    admitted: list[int]  # those that RAER let through,
    buffer: list[int]  # and the exemplars held at the task's end


class Training:
    def __init__(
        self, settings: Settings, benchmark: Benchmark, seed: int, device: torch.device
    ) -> None:
        if settings.train.precision == "auto":
            raise ValueError("resolve train.precision to float32 or bfloat16 before training")
        self.settings = settings
        self.results: list[TaskResult] = []
        self.epoch = 0  # within the present task
        self._seed, self._device = seed, device
        self._streams = Streams(seed, device)
        self._train = DeviceImages(benchmark.train, device, settings.data.augment)
        self._scored = DeviceImages(benchmark.scored, device, "none")
        self.network = self._build_network(benchmark)
        self.supervisor = Supervisor(settings, self.network, self._streams)
        self.memory = Memory(settings.buffer, self._train, benchmark.classes, self._streams)
        self._learner = LEARNERS[settings.learner.name](
            settings.learner, self.supervisor, self.memory, settings.train.batch_size
        )
        width, classes = benchmark.classes_per_task, benchmark.classes
        self._tasks = [Task(range(c, c + width), classes) for c in range(0, classes, width)]
        self._schedule = self._learner.schedule(self._tasks)
        self.lider = self._build_lider() if settings.lider.enabled else None
        self._optimiser = self._build_optimiser()

    @property
    def progress(self) -> float:
        return (len(self.results) + self.epoch / self.settings.train.epochs) / len(self._schedule)

    @property
    def finished(self) -> bool:
        return len(self.results) == len(self._schedule)

    def advance(self) -> TaskResult | None:
        """Train one epoch. After a task's last, evaluate and return the result."""
        task = self._schedule[len(self.results)]
        self._streams.move_to(len(self.results), self.epoch)
        with hardware.true_float32(), self._streams.as_torch_default("dropout"):
            if self.epoch == 0:
                self._begin(task)
            loss = self._train_epoch(task)
            self.epoch += 1
            if self.epoch < self.settings.train.epochs:
                return None
            self.results.append(self._conclude(task, loss))
        self.epoch = 0
        return self.results[-1]

    def step(self, stream: Batch) -> Tensor:
        step = self._learner.step(stream)
        loss = step.loss
        if self.lider and (exemplars := self.memory.draw(self.settings.train.batch_size, "lider")):
            maps = self.network.feature_maps(exemplars.images)
            loss = loss + self.lider(layer_estimates(maps, self._streams.device("lider estimate")))
        loss.backward()
        self._optimiser.step()
        self._optimiser.zero_grad()
        self._learner.remember(stream, step)
        return loss.detach()

    def _begin(self, task: Task) -> None:
        self._optimiser = self._build_optimiser()
        self.memory.begin_task()
        if self.settings.aflc.enabled:
            stream = self.memory.per_class(self._train.rows_of(task.current))
            capacity = self.memory.buffer.capacity
            v = aflc.calibration(self.settings.aflc, task, stream, self.memory.held, capacity)
            self.supervisor.v.copy_(torch.from_numpy(v))

    def _train_epoch(self, task: Task) -> float:
        order = self._streams.host("data order").permutation(self._train.rows_of(task.current))
        losses = [
            self.step(self._train.batch(rows, self._streams.device("augmentation")))
            for rows in in_batches(order, self.settings.train.batch_size)
        ]
        loss = torch.stack(losses).mean()
        if not all(tensor.isfinite().all() for tensor in (loss, *self.network.parameters())):
            position = f"task {len(self.results) + 1}, epoch {self.epoch + 1}"
            raise Diverged(f"the loss or the weights are not finite in {position}")
        return float(loss)

    def _conclude(self, task: Task, loss: float) -> TaskResult:
        streams = Streams(self._seed, self._device)
        streams.move_to(task.seen, epoch=0)
        accuracies = evaluate(
            FrozenNetwork(self.network, torch.float32),
            self._scored,
            [seen.current for seen in self._tasks if seen.seen <= task.seen],
            self.settings.threat,
            streams.device("evaluation"),
        )
        tallies = (self.memory.offered, self.memory.admitted, self.memory.held)
        return TaskResult(accuracies, loss, *(tally.tolist() for tally in tallies))

    def _build_network(self, benchmark: Benchmark) -> Network:
        shape = ImageShape(*benchmark.train.images.shape[1:])
        dtype = getattr(torch, self.settings.train.precision)
        with self._streams.as_torch_default("weights"):
            backbone = BACKBONES[self.settings.backbone.name](shape)
            network = Network(backbone, benchmark.classes, benchmark.channel_statistics(), dtype)
        return network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _build_lider(self) -> Lider:
        parts = in_batches(
            self._train.rows_of(self._tasks[0].current), self.settings.train.batch_size
        )
        batches = (self._train.batch(rows).images for rows in parts)
        with hardware.true_float32():
            targets = initial_targets(self.network, batches, self._streams.device("lider targets"))
        return Lider(self.settings.lider, targets)

    def _build_optimiser(self) -> torch.optim.Optimizer:
        train = self.settings.train
        groups = [{"params": self.network.parameters(), "weight_decay": train.weight_decay}]
        if self.lider:
            groups.append({"params": self.lider.parameters()})
        return torch.optim.SGD(groups, lr=train.lr, momentum=train.momentum)

    def _stateful_parts(self) -> dict[str, Any]:
        parts = {"network": self.network, "optimiser": self._optimiser, "memory": self.memory}
        return parts | ({"lider": self.lider} if self.lider else {})

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values only, so that it loads with `weights_only=True`."""
        return {name: part.state_dict() for name, part in self._stateful_parts().items()} | {
            "calibration": self.supervisor.v,
            "results": [asdict(result) for result in self.results],
            "epoch": self.epoch,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful_parts().items():
            part.load_state_dict(state[name])
        self.supervisor.v.copy_(state["calibration"])
        self.results = [TaskResult(**result) for result in state["results"]]
        self.epoch = state["epoch"]
