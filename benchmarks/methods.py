"""The CPU time and the arithmetic of every method and attack, in units of one ER+AT step.

Arithmetic is the FLOPs of the convolutions and matrix products that run. Where the time is the
larger figure, a method uses the processor less well than the ER+AT step does.
"""

import argparse
import copy
import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from arcl_tune.config.defenses import DEFENSES
from arcl_tune.config.keys import Values, to_settings
from arcl_tune.config.learners import LEARNERS
from arcl_tune.config.resolve import resolve
from arcl_tune.config.settings import COMPONENTS
from arcl_tune.core.attacks.norms import NORMS
from arcl_tune.core.attacks.pgd import Pgd, margin_ascent
from arcl_tune.core.attacks.stages import Target
from arcl_tune.core.data.arrays import ImageSet, numbered_classes
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.diagnostics import flatness, smoothness
from arcl_tune.core.evaluation import Classifier
from arcl_tune.core.trainer import Trainer
from arcl_tune.metrics import ATTACKS
from benchmarks import loops

Work = Callable[[], object]
Row = tuple[str, Work, Work]
"""A row's name, the work to measure, and what prepares each call of it."""

_LEAST_SECONDS = 0.05  # of a timing; shorter work is repeated


@dataclass(frozen=True)
class Input:
    """A network and a benchmark of noise images. The first task's images fill the buffer."""

    backbone: str
    side: int
    channels: int
    classes: int
    tasks: int
    buffer: int
    batch: int
    attacked: int  # images, which is also how many `diagnose` measures
    passes: int  # of each image through the network, after which an attack is cut short

    @cached_property
    def data(self) -> Benchmark:
        width = self.classes // self.tasks
        counts = [math.ceil(self.buffer / width)] * width + [self.batch] * (self.classes - width)
        labels = np.repeat(np.arange(self.classes), counts)
        shape = len(labels), self.side, self.side, self.channels
        images = ImageSet(
            np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8), labels
        )
        return Benchmark(images, images, numbered_classes(self.classes), self.tasks)


INPUTS = {
    "small": Input("small_cnn", 12, 1, 10, 5, buffer=200, batch=32, attacked=128, passes=40),
    "many": Input("small_cnn", 12, 3, 200, 20, buffer=5120, batch=32, attacked=128, passes=40),
    "large": Input("resnet18", 16, 3, 20, 5, buffer=32, batch=8, attacked=8, passes=21),
}


class Staged(Trainer):
    """A trainer that is put at the end of its first task, or into its middle one, untrained."""

    def __init__(self, size: Input, values: Values) -> None:
        sizes = {
            "backbone.name": size.backbone,
            "data.tasks": size.tasks,
            "buffer.size": size.buffer,
            "train.batch_size": size.batch,
        }
        fixed = {"train.precision": "float32", "train.lr": 1e-4, "threat.eps": 8 / 255}
        settings = to_settings(resolve("quick", sizes | fixed | values))
        super().__init__(settings, size.data, 0, loops.CPU)
        self._begin_task(self._run.task)
        self.one_step()

    def one_step(self) -> None:
        run = self._run
        rows = run.streams.host("data order").choice(run.task_rows, run.batch_size, replace=False)
        self.step(run.images.batch(rows, run.streams.device("augmentation")))

    def way_back(self) -> Work:
        """What returns the run to where it is now, so that the same work is counted and timed."""
        state = copy.deepcopy(self.state_dict())

        def go_back() -> None:
            self.load_state_dict(state)
            self._rng.move_to(0, 0)

        return go_back

    def change_task(self) -> None:
        """What methods do between the first task's steps and the second's, except evaluation."""
        self._run.task = self._schedule[0]
        self.methods.call("end_task")
        with torch.no_grad():
            self.learner.classifier()
        self._run.task = self._schedule[:2][-1]
        self._begin_task(self._run.task)

    def fill_buffer(self) -> None:
        """Go to the middle task, with a full buffer that holds every past class."""
        run, buffer = self._run, self.memory.buffer
        run.task = self._schedule[len(self._schedule) // 2]
        if self.settings.learner.has_memory:
            rows = run.streams.host("buffer").permutation(run.images.rows_of(range(run.task.past)))
            slots, self.memory.offers = np.arange(buffer.capacity), 10 * buffer.capacity
            buffer.put(slots, rows[slots], run.images.host_labels[rows[slots]])


def methods() -> dict[str, Values]:
    """The settings of every built-in method. Each replaces its part of ER+AT, or is added."""
    return (
        {f"learner {name}": {"learner.name": name} for name in LEARNERS}
        | {f"defense {name}": {"defense.name": name} for name in DEFENSES}
        | {"defense at, L2": {"threat.norm": "l2"}}
        | {name: {f"{name}.enabled": True} for name in COMPONENTS}
        | {"augmentation": {"data.augment": "crop_flip"}}
    )


def method_rows(name: str, trainer: Staged) -> Iterator[Row]:
    yield f"{name}, task end", trainer.change_task, trainer.way_back()
    trainer.fill_buffer()
    yield name, trainer.one_step, trainer.way_back()


class _CutShort(Exception):
    """An attack has used up its passes."""


def attack_rows(size: Input, trainer: Staged) -> Iterator[Row]:
    """Each stage of each attack, at an ε that about half of the images withstand."""
    network, rows = trainer.learner.run.frozen(), np.arange(size.attacked)
    images = trainer.scored.batch(rows).images
    logits = network(images.requires_grad_())
    labels = logits.argmax(dim=1)
    margins = -margin_ascent(labels)(logits)
    (gradients,), images = torch.autograd.grad(margins.sum(), images), images.detach()
    left = 0

    def scores(inputs: Tensor) -> Tensor:
        nonlocal left
        if (left := left - len(inputs)) < 0:
            raise _CutShort
        return network(inputs)

    def attack(stage: Any) -> None:
        nonlocal left
        left = size.passes * len(images)
        with suppress(_CutShort):
            stage(images, labels, 0)

    for norm in NORMS:
        slopes = (NORMS[norm].direction(gradients) * gradients).flatten(1).sum(dim=1)
        eps = float((margins.detach() / slopes).median())
        pgd = replace(Pgd(eps, eps / 4, 20), norm=norm)
        target = Target(Classifier(scores), range(size.classes), pgd, trainer.robust_loss.v)
        stages = {
            name: stage
            for attack_name in ATTACKS  # the adaptive attacks have the same stages
            if find_spec("pyautoattack") or "autoattack" not in attack_name
            for name, stage in target.stages(attack_name).items()
            if (name, norm) != ("rays", "l2")
        }
        for name, stage in stages.items():
            yield f"attack {name}, {norm}", partial(attack, stage), lambda: None


def diagnosis_rows(size: Input, trainer: Staged) -> Iterator[Row]:
    batch, generator = trainer.scored.batch(np.arange(size.attacked)), torch.Generator()
    network, frozen = trainer.network, trainer.learner.run.frozen()
    one, offsets = trainer.scored.batch(np.arange(1)), torch.linspace(-0.1, 0.1, 11)

    def hessian() -> None:
        with network.evaluating():
            flatness.trace_estimates(network, list(network.parameters()), [batch], 2, generator)

    measures: dict[str, Work] = {
        "hessian": hessian,
        "guessing": lambda: smoothness.membership_scores(frozen, batch, range(2), 0.1, generator),
        "surfaces": lambda: smoothness.margin_surfaces(frozen, one, offsets, generator),
        "lipschitz": lambda: smoothness.lipschitz_estimates(network, [batch]),
    }
    for name, measure in measures.items():
        yield f"diagnose {name}", measure, lambda: None


class _Flops(TorchDispatchMode):
    """Counts as torch's FlopCounterMode does, whose module hooks fail under `autograd.grad`."""

    total = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket is torch.ops.aten.convolution_backward:  # torch's ignores groups
            self.total += 2 * args[0].numel() * args[2][0].numel() * sum(args[-1][:2])
        elif formula := flop_registry.get(func.overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=result)
        return result


def flops(work: Work, prepare: Work) -> int:
    prepare()
    with _Flops() as counter:
        work()
    return counter.total


def cpu_seconds(work: Work, prepare: Work) -> float:
    times: list[float] = []
    while sum(times) < _LEAST_SECONDS and len(times) < 10:
        prepare()
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return statistics.fmean(times)


def measure(size: Input, options: argparse.Namespace) -> Iterator[tuple[str, float, float]]:
    """Each row's name, and its time and arithmetic in units of the base step."""
    common = {"threat.train_steps": options.attack_steps}
    base = Staged(size, common)
    base.fill_buffer()
    base_step = base.one_step, base.way_back()
    unit = flops(*base_step)

    def is_wanted(name: str) -> bool:
        return any(word in name for word in options.only)

    def rows() -> Iterator[Row]:
        for name, values in methods().items():
            if is_wanted(name):
                has_own_steps = DEFENSES[values.get("defense.name", "at")].steps
                yield from method_rows(
                    name, Staged(size, values if has_own_steps else common | values)
                )
        others = (*attack_rows(size, base), *diagnosis_rows(size, base))
        yield from (row for row in others if is_wanted(row[0]))

    for name, work, prepare in rows():
        arithmetic = flops(work, prepare) / unit  # which also warms up
        if arithmetic:  # most methods have nothing to compute at the end of a task
            ratios = [
                cpu_seconds(work, prepare) / cpu_seconds(*base_step)
                for _ in range(options.rounds or (1 if size.backbone == "resnet18" else 3))
            ]
            yield name, statistics.median(ratios), arithmetic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--only", nargs="+", default=[""], help="words in the rows' names")
    parser.add_argument("--attack-steps", type=int, default=2, help="of the training attack")
    parser.add_argument("--rounds", type=int)
    options = parser.parse_args()
    torch.set_num_threads(1)
    table: dict[str, dict[str, str]] = {}
    for column in options.inputs:
        for name, seconds, arithmetic in measure(INPUTS[column], options):
            table.setdefault(name, {})[column] = f"{seconds:.2f} / {arithmetic:.2f}"
    print(f"{loops.machine(loops.CPU)}; time / arithmetic, in ER+AT steps\n")
    print(f"| | {' | '.join(options.inputs)} |\n|{'---|' * (1 + len(options.inputs))}")
    for name in sorted(table, key=lambda name: name.endswith("task end")):
        print(f"| {name} | {' | '.join(table[name].get(c, '') for c in options.inputs)} |")


if __name__ == "__main__":
    main()
