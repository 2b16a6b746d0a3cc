"""The time of arcl-tune's ER+AT and ER+TRADES steps, against a plain float32 PyTorch loop.

Each step's operations per second are also given as a share of a large matrix product's. If
torchattacks is installed, the plain loop is also timed with that package's PGD.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import torch

from arcl_tune.core.operations import operations
from benchmarks import loops


def matrix_product(side: int, dtype: torch.dtype, device: torch.device) -> Callable[[], object]:
    """A product of two square matrices, as a measure of the device's best rate.

    On a CPU it uses oneDNN, as the convolutions do. MKL's float32 rate is far lower on AMD CPUs.
    """
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    if device.type == "cpu" and dtype == torch.float32:
        matrix = matrix.to_mkldnn()
    return partial(torch.nn.functional.linear, matrix, matrix)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--matrix", type=int, default=3072, help="the side of the matrices")
    loops.StepOptions.add_to(parser)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    size = loops.StepOptions.of(options)
    device, side = size.device, options.matrix
    precisions = dict.fromkeys(["float32", size.fastest_precision])

    work: dict[str, Callable[[], object]] = {}
    for precision in precisions:
        work[f"matrix product {precision}"] = matrix_product(
            side, getattr(torch, precision), device
        )
    if find_spec("torchattacks"):
        work["at torchattacks float32"] = loops.TorchattacksLoop(size)
    for defense, plain in (("at", loops.PlainLoop), ("trades", loops.PlainTrades)):
        work[f"{defense} plain float32"] = plain(size)
        for precision in precisions:
            values = {"defense.name": defense, "train.precision": precision}
            work[f"{defense} arcl-tune {precision}"] = loops.TrainerLoop(size, values)
    counts = {name: operations(loop) for name, loop in work.items()}  # which also warms them up
    counts |= {f"matrix product {precision}": 2 * side**3 for precision in precisions}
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
