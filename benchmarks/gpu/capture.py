"""Captured runs against eager ones, and runs whose recording is made to fail."""

from collections.abc import Callable
from functools import partial
from unittest import mock

import torch

from arcl_tune.config.defenses import DEFENSES
from arcl_tune.config.keys import Values, format_point
from arcl_tune.core import auto_capture
from arcl_tune.core.cuda_graphs import Graph, Outputs, Recorder
from benchmarks.gpu.bench import AS_A_PLUG_IN, Bench, Failure, Table, finish, gap, in_processes
from benchmarks.gpu.methods import graphs_of

_GUARDS = {"aflc.enabled": True, "aflc.in_attack": True, "raer.enabled": True}
RUNS: list[Values] = [
    _GUARDS | {"defense.name": "trades"},
    {"train.capture": True},
    {"train.precision": "float32"},
    *({"defense.name": n} for n, each in DEFENSES.items() if each.can_be_captured and each.attacks),
    AS_A_PLUG_IN,
    {"threat.norm": "l2"},
    {"learner.name": "flair"},
    {"learner.name": "xder"},
    {"learner.name": "derpp", "lider.enabled": True, "lider.inputs": "adversarial"},
]
_RUNS_IN_MINIATURE = 2  # a CPU's traces are slow to make
_DROPOUT = {"ssgd.enabled": True}  # it draws from the generator that a failed capture can spoil


def run(bench: Bench) -> bool:
    Table.say("\nShort runs of ER+AT with these changes, each beside one with train.capture=false.")
    table = Table("changes", "against eager", "graphs", "note")
    runs = RUNS[:_RUNS_IN_MINIATURE] if bench.miniature else RUNS
    jobs = {f"`{format_point(values)}`": partial(compare, bench, values) for values in runs}
    for name, fault in FAULTS.items():
        jobs[name] = partial(compare_after, bench, fault)
    for name, cells in in_processes(bench, jobs, bench.at_once):
        table.add([name], cells)
    return table.passed


def compare(bench: Bench, values: Values) -> list[object]:
    auto_capture.DEVICES.add(bench.device.type)
    captured = finish(bench.short_run(values))
    found = gap(captured, finish(bench.short_run(values | {"train.capture": False})))
    graphs = graphs_of(captured) or Failure("nothing was recorded")
    return [Failure(found) if found else "the same", graphs]


def compare_after(bench: Bench, fault: Callable[[Outputs], Outputs]) -> list[object]:
    """Compare a run in whose recording `fault` changes the outputs. It must give up its graphs."""
    auto_capture.DEVICES.add(bench.device.type)
    eager = finish(bench.short_run(_DROPOUT | {"train.capture": False}))
    record = Recorder.__call__

    def record_badly(recorder: Recorder, function: Graph, examples: Outputs) -> Graph:
        return record(recorder, lambda *tensors: fault(function(*tensors)), examples)

    with mock.patch.object(Recorder, "__call__", record_badly):
        spoilt = finish(bench.short_run(_DROPOUT))
    found = gap(spoilt, eager)
    later = graphs_of(finish(bench.short_run({}))) if bench.device.type == "cuda" else ""
    return [
        Failure(found) if found else "the same",
        later if isinstance(later, Failure) else 0,  # the process's next run must record again
        spoilt.notes[0] if spoilt.notes else Failure("the fault went unnoticed"),
    ]


def _reads_a_value(outputs: Outputs) -> Outputs:
    return outputs if outputs[0].sum() >= 0 else ()


def _is_rejected(outputs: Outputs) -> Outputs:
    if not outputs[0].is_cuda:
        raise RuntimeError("a CPU has no capture to reject")
    if torch.cuda.is_current_stream_capturing():
        torch.cuda.synchronize()
    return outputs


def _gives_other_numbers(outputs: Outputs) -> Outputs:
    return tuple(output + 1e-3 for output in outputs)


FAULTS = {
    "the recording reads a value": _reads_a_value,
    "CUDA rejects the recording": _is_rejected,
    "the graph gives other numbers": _gives_other_numbers,
}
