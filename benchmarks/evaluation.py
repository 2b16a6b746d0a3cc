"""The time that PGD-20 saves by dropping each image as soon as it is misclassified.

The comparison takes all 20 steps on every image of the same Fashion-MNIST sample. Both attack one
trained network from the same starts, with ε set so that about a fifth of the images withstand it.
"""

import argparse
from typing import Any

import numpy as np
import torch

from arcl_tune.config.resolve import resolve
from arcl_tune.config.threats import EVALUATION_STEPS, ThreatSettings
from arcl_tune.core.attacks.pgd import Pgd, cross_entropy_ascent
from arcl_tune.core.batches import DeviceImages, in_batches
from arcl_tune.core.evaluation import Classifier, evaluate, evaluation_batch_size
from benchmarks import loops
from benchmarks.loops import CPU

SHARED = {"data.name": "fashion_mnist", "threat.eps": 0.1, "train.precision": "float32"}
MODELS: dict[str, dict[str, Any]] = {
    "small_cnn, ER+AT": {"train.epochs": 2, "buffer.size": 200, "data.eval_per_class": 200},
    "small_cnn, joint AT": {"train.epochs": 2, "learner.name": "joint", "data.eval_per_class": 200},
    "resnet18, joint": {
        "backbone.name": "resnet18",
        "learner.name": "joint",
        "defense.name": "none",
        "train.epochs": 1,
        "train.lr": 0.01,
        "data.eval_per_class": 13,
    },
}


def dropping(model: Classifier, images: DeviceImages, eps: float) -> dict[str, np.ndarray]:
    """The verdicts of arcl-tune's own evaluation."""
    generator = torch.Generator().manual_seed(0)
    return evaluate(model, images, [range(10)], ThreatSettings(eps=eps), generator)


@torch.no_grad()
def exhaustive(model: Classifier, images: DeviceImages, eps: float) -> np.ndarray:
    """Whether each image is robust, after all of the attack's steps on every image."""
    pgd, verdicts = Pgd(eps, eps / 4, EVALUATION_STEPS), []
    everything = images.batch(images.rows_of(range(10)))
    noise = pgd.uniform_noise(everything.images, torch.Generator().manual_seed(0))
    for rows in in_batches(everything.rows, evaluation_batch_size(images)):
        batch = images.batch(rows)
        attacked = pgd(model.scores, batch.images, noise[rows], cross_entropy_ascent(batch.labels))
        ends = torch.stack([model.scores(batch.images), model.scores(attacked.images)])
        verdicts.append((torch.cat([attacked.logits, ends]).argmax(dim=2) == batch.labels).all(0))
    return torch.cat(verdicts).numpy()


def compare(model: Classifier, images: DeviceImages, rounds: int) -> str:
    """Find ε by bisection, time both attacks, and describe the result."""
    low, high = 0.005, 0.5
    for _ in range(8):
        eps = (low * high) ** 0.5
        verdicts = dropping(model, images, eps)
        if abs((robust := verdicts["class_il/robust"].mean()) - 0.2) < 0.015:
            break
        low, high = (eps, high) if robust > 0.2 else (low, eps)
    full: list[np.ndarray] = []
    work = {
        "dropping": lambda: dropping(model, images, eps),
        "exhaustive": lambda: full.append(exhaustive(model, images, eps)),
    }
    speed_up = loops.ratio(loops.alternate(work, rounds, CPU), "exhaustive", "dropping")
    return (
        f"{len(full[0])} images, ε {eps:.3f}, clean {verdicts['class_il/clean'].mean():.1%}, "
        f"robust {robust:.1%} against {full[0].mean():.1%}, "
        f"{(full[0] != verdicts['class_il/robust']).sum()} verdicts differ, {speed_up}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--path", help="the folder with the IDX files; default: download them")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--train-images", type=int, default=300, help="of each class")
    parser.add_argument("--eval-images", type=int, help="of each class; default: by the model")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(loops.machine(CPU))
    for name, values in MODELS.items():
        given = SHARED | values | {"data.path": options.path}
        given["data.train_per_class"] = options.train_images
        if options.eval_images:
            given["data.eval_per_class"] = options.eval_images
        trainer = loops.train_bare(resolve("quick", given), seed=0)
        with trainer.eval_classifier() as model:
            print(f"{name}: {compare(model, trainer.scored, options.rounds)}", flush=True)


if __name__ == "__main__":
    main()
