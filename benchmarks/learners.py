"""Every learner with its defaults against sgd, on 3,000 Fashion-MNIST images."""

import argparse
import statistics
import time

import torch

from arcl_tune.config.keys import to_settings
from arcl_tune.config.learners import LEARNERS
from arcl_tune.config.resolve import resolve
from arcl_tune.core.data.benchmark import load_benchmark
from arcl_tune.core.trainer import Trainer

PROTOCOL = {
    "data.name": "fashion_mnist",
    "data.train_per_class": 300,
    "data.eval_per_class": 100,
    "buffer.size": 200,
    "defense.name": "none",
    "threat.eps": 0.1,
    "train.precision": "float32",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--path", help="the folder with the IDX files; default: download them")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("learners", nargs="*", default=list(LEARNERS))
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.learners:
        values = PROTOCOL | {"learner.name": name, "data.path": options.path}
        if name == "flair":
            values["defense.name"] = "at"
        settings = to_settings(resolve("quick", values))
        benchmark, scores, start = load_benchmark(settings.data, "val"), [], time.perf_counter()
        for seed in range(options.seeds):
            trainer = Trainer(settings, benchmark, seed, options.device)
            while not trainer.finished:
                trainer.train_epoch()
            scores.append(statistics.fmean(trainer.results[-1].accuracies["class_il/clean"]))
        print(
            f"{name:9} class-IL clean FAA {statistics.fmean(scores):5.1f} "
            f"({min(scores):.1f} to {max(scores):.1f}), "
            f"{(time.perf_counter() - start) / options.seeds:.0f} s a run, "
            f"last buffer {trainer.results[-1].buffer}",
            flush=True,
        )


if __name__ == "__main__":
    main()
