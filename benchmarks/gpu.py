"""Check that captured training steps give the eager result, then measure steps per second.

It needs only the core's dependencies, and exits with status 1 if the check fails. With
--device cpu, a trace stands in for the CUDA graph.
"""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier

import torch

from arcl_tune.config.keys import Values
from benchmarks import loops
from benchmarks.loops import StepOptions

WARM_UP_STEPS = 4  # enough to record the graph, and then to run it on new weights
PLAIN = "plain"
SWITCHED_ON = {
    "aflc.enabled": True,
    "aflc.future": "zero",  # with the prior, the first task's calibration would have no effect
    "raer.enabled": True,
    "lider.enabled": True,
}


def trainer_loop(size: StepOptions, kind: str, values: Values | None = None) -> loops.TrainerLoop:
    """A warmed-up loop, whose `kind` is "eager" or "captured"."""
    mode = {"train.precision": size.fastest_precision, "train.capture": kind == "captured"}
    loop = loops.TrainerLoop(size, mode | (values or {}))
    loops.seconds(loop, size.device, WARM_UP_STEPS)
    return loop


def weights_gap(size: StepOptions, other: str, values: Values) -> float:
    """The largest difference in a weight between an eager loop and one of the `other` kind."""
    weights = []
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        for kind in ("eager", other):
            network = trainer_loop(size, kind, values).trainer.network
            weights.append(torch.cat([p.flatten() for p in network.parameters()]))
    return float((weights[0] - weights[1]).detach().abs().max())


def waits_for_the_gpu(size: StepOptions) -> bool:
    """Whether a captured step makes the host wait for the GPU."""
    loop = trainer_loop(size, "captured")
    torch.cuda.set_sync_debug_mode("error")
    try:
        loop()
    except RuntimeError as error:
        if "synchroniz" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def steps_per_second(size: StepOptions, kind: str, duration: float, start: Barrier) -> float:
    """The rate of one process, timed once every process has reached `start`."""
    torch.set_num_threads(1)
    if kind == PLAIN:
        loops.seconds(loop := loops.PlainLoop(size), size.device, WARM_UP_STEPS)
    else:
        loop = trainer_loop(size, kind)
    start.wait(timeout=300)
    steps, began = 0, time.perf_counter()
    while time.perf_counter() - began < duration:
        loop()
        steps += 1
    loops.seconds(loop, size.device)  # one more, which waits for the queue to drain
    return (steps + 1) / (time.perf_counter() - began)


def throughput(size: StepOptions, kind: str, runs: int, duration: float) -> float:
    """The summed rate of processes that share a card, as `resources: {gpus: 1/runs}` packs them."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(runs, context) as pool:
        arguments = (size, kind, duration, manager.Barrier(runs))
        futures = [pool.submit(steps_per_second, *arguments) for _ in range(runs)]
        return sum(future.result() for future in futures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    StepOptions.add_to(parser, device="cuda")
    parser.add_argument("--packs", type=int, nargs="+", default=[1, 2, 4], help="runs on the card")
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    torch.set_num_threads(1)
    size = StepOptions.of(options)
    print(loops.machine(size.device))
    for name, values in (("at", {}), ("trades", SWITCHED_ON | {"defense.name": "trades"})):
        gap = weights_gap(size, "captured", values)
        print(f"{name}: captured and eager weights differ by {gap:g}", flush=True)
        if not gap < 1e-6:
            control = weights_gap(size, "eager", values)
            sys.exit(f"Two eager runs differ by {control:g}. Leave train.capture off.")
    if size.device.type == "cuda":
        print(f"an ER+AT step waits for the GPU: {'yes' if waits_for_the_gpu(size) else 'no'}")
    plain = throughput(size, PLAIN, 1, options.seconds)
    print(f"plain loop, alone: {plain:.2f} steps/s")
    for kind in ("eager", "captured"):
        for runs in options.packs:
            rate = throughput(size, kind, runs, options.seconds)
            print(f"{kind}, {runs} at once: {rate:.2f} steps/s, {rate / plain:.2f}×", flush=True)


if __name__ == "__main__":
    main()
