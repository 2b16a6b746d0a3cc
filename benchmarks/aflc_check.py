"""Train ResNet-18 on CIFAR-10 images with ER and RAER: without AFLC, at α = 0 and at α = 3.5.

It needs a GPU and only the core's dependencies. Each run prints its row of a Markdown table as it
ends. The scores are class-IL test accuracy, unless the column says otherwise.
"""

import argparse
import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, as_completed

import torch

from arcl_tune import metrics
from arcl_tune.config.keys import Values, to_settings
from arcl_tune.config.resolve import resolve
from arcl_tune.core import hardware
from arcl_tune.core.data.benchmark import load_benchmark
from benchmarks import loops

AFLC = {
    "off": {},
    "α = 0": {"aflc.enabled": True, "aflc.alpha": 0},
    "α = 3.5": {"aflc.enabled": True, "aflc.alpha": 3.5},
}
COLUMNS = [
    *("defense", "buffer", "AFLC", "seed", "clean FAA", "robust FAA", "clean forgetting"),
    *("clean learning", "last task, clean", "task-IL clean FAA", "task-IL robust FAA", "seconds"),
]


def row(values: Values, aflc: str, seed: int, device: torch.device) -> list[object]:
    """Train one run, and return its cells."""
    torch.set_num_threads(1)
    began = time.perf_counter()
    precision = "bfloat16" if hardware.has_fast_bfloat16(device) else "float32"
    values = resolve("cifar10", {"train.precision": precision} | values | AFLC[aflc])
    settings = to_settings(values)
    trainer = loops.train_bare(values, seed, load_benchmark(settings.data, "test"), device)
    clean, robust, within_clean, within_robust = (
        [result.accuracies[f"{scenario}/{kind}"] for result in trainer.results]
        for scenario in metrics.SCENARIOS
        for kind in ("clean", "robust")
    )
    faa = metrics.final_average_accuracy
    scores = [faa(clean), faa(robust), metrics.forgetting(clean), metrics.learning(clean)]
    scores += [clean[-1][-1], faa(within_clean), faa(within_robust)]
    point = [settings.defense.name, settings.buffer.size, aflc, seed]
    return [*point, *(f"{score:.1f}" for score in scores), round(time.perf_counter() - began)]


def show(cells: list[object] | list[str]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", help="an npz file with CIFAR-10, or a sample of it")
    parser.add_argument("--buffers", type=int, nargs="+", default=[5120, 200])
    parser.add_argument("--defenses", nargs="+", default=["at", "trades"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--at-once", type=int, default=3, help="runs on the card")
    parser.add_argument("--device", type=torch.device, default="cuda")
    options = parser.parse_args()
    shared = {"data.name": "npz", "data.path": options.images, "data.augment": "crop_flip"}
    shared |= {"train.epochs": options.epochs, "raer.enabled": True, "train.capture": True}
    cells = itertools.product(options.seeds, options.defenses, options.buffers, AFLC)
    print(loops.machine(options.device))
    show(COLUMNS)
    show(["---"] * len(COLUMNS))
    with ProcessPoolExecutor(options.at_once, multiprocessing.get_context("spawn")) as pool:
        runs = []
        for seed, defense, size, aflc in cells:
            values = shared | {"defense.name": defense, "buffer.size": size}
            runs.append(pool.submit(row, values, aflc, seed, options.device))
        for run in as_completed(runs):
            show(run.result())


if __name__ == "__main__":
    main()
