"""The peak memory of a CPU run with CIFAR-10's shapes, over training steps and attacks.

An evaluation attacks batches of every size, which fragments the heap. An untrained network would
leave it no survivors to attack, so this benchmark chooses the batch sizes itself.
"""

import argparse
import resource

import numpy as np
import torch

from arcl_tune.core.attacks.pgd import Pgd, cross_entropy_ascent
from arcl_tune.core.evaluation import evaluation_batch_size
from benchmarks import loops

HEAVIEST = {"defense.name": "trades", "lider.enabled": True, "buffer.size": 5120}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--attacks", type=int, default=48, help="batches of different sizes")
    loops.StepOptions.add_to(parser)
    options = parser.parse_args()
    torch.set_num_threads(1)
    values = HEAVIEST | {"train.precision": options.precision}
    step = loops.TrainerLoop(loops.StepOptions.of(options), values, 50_000, 10_000)
    scored = step.trainer.scored
    pool = scored.batch(np.arange(1000))
    most, pgd = evaluation_batch_size(scored), Pgd(8 / 255, 2 / 255, steps=1)
    batch_sizes = np.random.default_rng(0).permutation(most)[: options.attacks] + 1
    for sizes in np.array_split(batch_sizes, 2):
        step()
        with step.trainer.eval_classifier() as model:
            for size in (most, *sizes):
                images, labels = pool.images[:size], pool.labels[:size]
                pgd(model.scores, images, images, cross_entropy_ascent(labels))
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
