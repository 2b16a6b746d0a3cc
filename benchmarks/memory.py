"""The peak host memory of a run with CIFAR-10's shapes, on a CPU: steps, and attacks between."""

import argparse
import resource

import numpy as np
import torch

from arcl_tune.config.keys import to_settings
from arcl_tune.config.resolve import resolve
from arcl_tune.core.attacks.pgd import Pgd, cross_entropy_ascent
from arcl_tune.core.data.arrays import ImageSet, numbered_classes
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.evaluation import evaluation_batch_size
from arcl_tune.core.trainer import Trainer

HEAVIEST = {"defense.name": "trades", "lider.enabled": True, "buffer.size": 5120}


def random_images(count: int) -> ImageSet:
    pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    return ImageSet(pixels, np.arange(count) % 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="float32")
    values = HEAVIEST | {"train.precision": parser.parse_args().precision}
    torch.set_num_threads(1)
    data = Benchmark(random_images(50_000), random_images(10_000), numbered_classes(10), 5)
    trainer = Trainer(to_settings(resolve("cifar10", values)), data, 0, torch.device("cpu"))
    trainer.memory.offer(np.arange(5120), admitted=None)
    scored = trainer.scored
    pool = scored.batch(np.arange(1000))
    # An evaluation's survivors come in batches of every size, which fragments the heap.
    most, pgd = evaluation_batch_size(scored), Pgd(8 / 255, 2 / 255, steps=1)
    for sizes in np.split(np.random.default_rng(0).permutation(most)[:48] + 1, 2):
        trainer.step(trainer.learner.run.images.batch(np.arange(32)))
        with trainer.eval_classifier() as model:
            for size in (most, *sizes):
                images, labels = pool.images[:size], pool.labels[:size]
                pgd(model.scores, images, images, cross_entropy_ascent(labels))
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
