"""What it costs to watch a run: its training accuracy, its curve, its log and its position.

The cost is far below the noise between two runs, so it is timed within one: the CPU time in the
functions that only watching calls, over the CPU time of the steps without them. The timers' own
cost counts against watching. It runs on the CPU.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import arcl_tune
from arcl_tune.core.robust_loss import RobustLoss
from arcl_tune.core.trainer import Trainer
from arcl_tune.core.training_accuracy import TrainingAccuracy
from arcl_tune.study.runs.narrator import Narrator
from arcl_tune.study.store.lease import RunLease
from benchmarks.loops import CPU, machine

TIMED = {
    "steps": [(Trainer, "step")],
    "in steps": [
        (TrainingAccuracy, "begin_step"),
        (RobustLoss, "_count"),
        (TrainingAccuracy, "end_step"),
    ],
    "between epochs": [
        (TrainingAccuracy, "begin_epoch"),
        (TrainingAccuracy, "percent"),
        (Narrator, "_end_epoch"),
        (Narrator, "_end_task"),
    ],
    "for status": [(Narrator, "position"), (RunLease, "show")],
}


def measure(overrides: dict[str, Any]) -> str:
    """Train one run of the quick preset, and describe the shares."""
    seconds, calls = Counter[str](), Counter[str]()

    def timed(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.thread_time()
            result = function(*arguments)
            seconds[part] += time.thread_time() - start
            calls[part] += 1
            return result

        return call

    with ExitStack() as stack, tempfile.TemporaryDirectory() as root:
        for part, functions in TIMED.items():
            for owner, name in functions:
                stack.enter_context(mock.patch.object(owner, name, timed(part, vars(owner)[name])))
        results = arcl_tune.train(overrides=overrides, root=root, device="cpu", progress=False)
    assert results.is_complete
    bare = seconds.pop("steps") - seconds["in steps"]
    shares = ", ".join(f"{seconds[part] / bare:.2%} {part}" for part in list(TIMED)[1:])
    step = 1000 * bare / calls["steps"]
    return f"a step takes {step:.1f} ms; watching adds {seconds.total() / bare:.2%} ({shares})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--defenses", nargs="+", default=["at", "n_fgsm", "none"])
    print(machine(CPU))
    for defense in parser.parse_args().defenses:
        print(f"{defense}: {measure({'defense.name': defense})}")


if __name__ == "__main__":
    main()
