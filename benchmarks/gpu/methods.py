"""Every learner, defense and component for a few steps: once, again, and from a checkpoint."""

import io
import warnings
from functools import partial

import torch
from torch import Tensor

from arcl_tune.config.defenses import DEFENSES
from arcl_tune.config.keys import Values, format_point
from arcl_tune.config.learners import LEARNERS
from arcl_tune.config.settings import COMPONENTS
from arcl_tune.core.batches import Batch
from arcl_tune.core.trainer import Trainer
from benchmarks.gpu.bench import Bench, Failure, Table, finish, gap, in_processes

METHODS: list[Values] = [
    *({"learner.name": name} for name in LEARNERS),
    *({"defense.name": name} for name in DEFENSES if name != "at"),
    *({f"{name}.enabled": True} for name in COMPONENTS),
    {"threat.norm": "l2", "train.optimizer": "adamw"},
]


def run(bench: Bench) -> bool:
    Table.say("\nER+AT with one change, for two tasks of two short epochs, on made-up images.")
    table = Table("change", "last loss", "repeats", "resumes", "graphs", "waits in a step")
    jobs = {format_point(values): partial(check, bench, values) for values in METHODS}
    for name, cells in in_processes(bench, jobs, bench.at_once):
        table.add([f"`{name}`"], cells)
    return table.passed


def check(bench: Bench, values: Values) -> list[object]:
    first, checkpoint = bench.short_run(values), io.BytesIO()
    while len(first.results) < first.task_count - 1 or not first.epoch:
        first.train_epoch()
    torch.save(first.state_dict(), checkpoint)
    checkpoint.seek(0)
    waits = _waits_in_the_last_epoch(first)
    resumed = bench.short_run(values)
    resumed.load_state_dict(torch.load(checkpoint, "cpu", weights_only=True))
    gaps = [gap(first, finish(other)) for other in (bench.short_run(values), resumed)]
    return [
        f"{first.results[-1].loss:.3f}",
        *(Failure(found) if found else "exactly" for found in gaps),
        graphs_of(first),
        waits,
    ]


def graphs_of(trainer: Trainer) -> int | Failure:
    """How many graphs a run has in use. A built-in method should never have to give them up."""
    if trainer.notes:
        return Failure(trainer.notes[0])
    return len(getattr(trainer.robust_loss.attack, "replays", ()))


def _waits_in_the_last_epoch(trainer: Trainer) -> int | str:
    """Finish a run. Returns the fewest times that one of those steps let the GPU's queue drain."""
    step, counts, on_gpu = trainer.step, [], trainer.network.mean.is_cuda

    def counted_step(stream: Batch) -> Tensor:
        with warnings.catch_warnings(record=True, action="always") as caught:
            if on_gpu:
                torch.cuda.set_sync_debug_mode("warn")
            loss = step(stream)
            if on_gpu:
                torch.cuda.set_sync_debug_mode("default")
        counts.append(sum("called a synchronizing" in str(each.message) for each in caught))
        return loss

    trainer.step = counted_step  # type: ignore[method-assign]
    finish(trainer)
    return min(counts) if on_gpu else ""
