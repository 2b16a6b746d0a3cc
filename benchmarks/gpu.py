"""Check the captured step against the eager one, then count steps per card against a plain loop.

It needs only the core's dependencies, and exits with 1 if the check fails. With --device cpu, a
trace stands in for the CUDA graph.
"""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier

import torch

from arcl_tune.core import hardware
from benchmarks import loops

WARM_UP_STEPS = 4  # the third records the graph, and the fourth replays it on new weights
PLAIN = "plain"
SWITCHED_ON = {"aflc.enabled": True, "raer.enabled": True, "lider.enabled": True}


def our_loop(device: torch.device, kind: str, **values: object) -> loops.OurLoop:
    precision = "bfloat16" if hardware.has_fast_bfloat16(device) else "float32"
    return loops.OurLoop(
        device, {"train.precision": precision, "train.capture": kind == "captured", **values}
    )


def weights_gap(device: torch.device, other: str, **values: object) -> float:
    """The largest difference from an eager run, after the same steps."""
    weights = []
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        for kind in ("eager", other):
            loop = our_loop(device, kind, **values)
            loops.seconds(loop, device, WARM_UP_STEPS)
            weights.append(torch.cat([p.flatten() for p in loop.trainer.network.parameters()]))
    return float((weights[0] - weights[1]).detach().abs().max())


def waits_for_the_gpu(device: torch.device) -> bool:
    loop = our_loop(device, "captured")
    loops.seconds(loop, device, WARM_UP_STEPS)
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


def steps_per_second(device: torch.device, kind: str, duration: float, start: Barrier) -> float:
    torch.set_num_threads(1)
    loop = loops.PlainLoop(device) if kind == PLAIN else our_loop(device, kind)
    loops.seconds(loop, device, WARM_UP_STEPS)
    start.wait(timeout=300)
    steps, began = 0, time.perf_counter()
    while time.perf_counter() - began < duration:
        loop()
        steps += 1
    loops.seconds(loop, device)  # one more, which waits for the queue to drain
    return (steps + 1) / (time.perf_counter() - began)


def throughput(device: torch.device, kind: str, runs: int, duration: float) -> float:
    """Of several processes on one card, as `resources: {gpus: 1/runs}` packs them."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(runs, context) as pool:
        arguments = (device, kind, duration, manager.Barrier(runs))
        futures = [pool.submit(steps_per_second, *arguments) for _ in range(runs)]
        return sum(future.result() for future in futures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--packs", type=int, nargs="+", default=[1, 2, 4], help="runs on the card")
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    device = options.device
    print(loops.machine(device))
    for name, values in (("at", {}), ("trades", SWITCHED_ON | {"defense.name": "trades"})):
        gap = weights_gap(device, "captured", **values)
        print(f"{name}: captured and eager weights differ by {gap:g}", flush=True)
        if not gap < 1e-6:
            control = weights_gap(device, "eager", **values)
            sys.exit(f"Two eager runs differ by {control:g}. Leave train.capture off.")
    if device.type == "cuda":
        print(f"an ER+AT step waits for the GPU: {'yes' if waits_for_the_gpu(device) else 'no'}")
    plain = throughput(device, PLAIN, 1, options.seconds)
    print(f"plain loop, alone: {plain:.2f} steps/s")
    for kind in ("eager", "captured"):
        for runs in options.packs:
            rate = throughput(device, kind, runs, options.seconds)
            print(f"{kind}, {runs} at once: {rate:.2f} steps/s, {rate / plain:.2f}×", flush=True)


if __name__ == "__main__":
    main()
