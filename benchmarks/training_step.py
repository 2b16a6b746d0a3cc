"""ER+AT and ER+TRADES steps against a plain float32 loop, and against the matrix rate.

With torchattacks installed, the plain loop is also timed with its PGD.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from arcl_tune.core import hardware
from benchmarks import loops

SIDE = 3072


class Counter(TorchDispatchMode):
    """torch's own FlopCounterMode fails on a gradient with respect to the input."""

    total = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None):
        result = function(*args, **(kwargs or {}))
        if count := flop_registry.get(function.overloadpacket):
            self.total += count(*args, **(kwargs or {}), out_val=result)
        return result


def operations(work: Callable[[], object]) -> int:
    """Of its convolutions and matrix products. This also warms it up."""
    with Counter() as counter:
        work()
    return counter.total


def matrix_product(dtype: torch.dtype, device: torch.device) -> Callable[[], object]:
    """On a CPU by oneDNN, like the convolutions. MKL's float32 rate is far lower on AMD's."""
    matrix = torch.randn(SIDE, SIDE, device=device, dtype=dtype)
    if device.type == "cpu" and dtype == torch.float32:
        matrix = matrix.to_mkldnn()
    return partial(torch.nn.functional.linear, matrix, matrix)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", type=torch.device, default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    device = options.device
    precisions = ["float32"] + ["bfloat16"] * hardware.has_fast_bfloat16(device)

    work: dict[str, Callable[[], object]] = {}
    for precision in precisions:
        work[f"matrix product {precision}"] = matrix_product(getattr(torch, precision), device)
    if find_spec("torchattacks"):
        work["at torchattacks float32"] = loops.TorchattacksLoop(device)
    for defense, plain in (("at", loops.PlainLoop), ("trades", loops.PlainTrades)):
        work[f"{defense} plain float32"] = plain(device)
        for precision in precisions:
            values = {"defense.name": defense, "train.precision": precision}
            work[f"{defense} arcl-tune {precision}"] = loops.OurLoop(device, values)
    counts = {name: operations(loop) for name, loop in work.items()}
    counts |= {f"matrix product {precision}": 2 * SIDE**3 for precision in precisions}
    rounds = loops.alternate(work, options.rounds, device)

    times = {name: statistics.median(times[name] for times in rounds) for name in work}
    print(f"{loops.machine(device)}; medians of {options.rounds} rounds")
    for name, time in times.items():
        (defense, _, precision), rate = name.split(), counts[name] / time
        line = f"{name:26} {time:7.3f} s {rate / 1e9:8.0f} GFLOP/s"
        if (matrix_name := f"matrix product {precision}") != name:
            share = rate / (counts[matrix_name] / times[matrix_name])
            speed_up = loops.ratio(rounds, f"{defense} plain float32", name)
            line += f", {share:4.0%} of the matrix rate, {speed_up}"
        print(line)


if __name__ == "__main__":
    main()
