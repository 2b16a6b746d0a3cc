"""PGD-20 that drops fallen images, against 20 steps on every image, on Fashion-MNIST.

Both attack the same frozen network from the same starts. ε is set so that about a fifth of the
images withstand it. The higher a model's clean accuracy, the more images must first be felled.
"""

import argparse
from typing import Any

import numpy as np
import torch

from arcl_tune.config.keys import to_settings
from arcl_tune.config.protocol import EVALUATION_STEPS, ThreatSettings
from arcl_tune.config.resolve import resolve
from arcl_tune.core.attacks.pgd import Pgd, cross_entropy_ascent
from arcl_tune.core.batches import DeviceImages, in_batches
from arcl_tune.core.data.benchmark import load_benchmark
from arcl_tune.core.evaluation import Classifier, evaluate, evaluation_batch_size
from arcl_tune.core.trainer import Trainer
from benchmarks import loops

CPU = torch.device("cpu")
SHARED = {"data.name": "fashion_mnist", "data.train_per_class": 300, "threat.eps": 0.1}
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
    generator = torch.Generator().manual_seed(0)
    return evaluate(model, images, [range(10)], ThreatSettings(eps=eps), generator)


@torch.no_grad()
def exhaustive(model: Classifier, images: DeviceImages, eps: float) -> np.ndarray:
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
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(loops.machine(CPU))
    for name, values in MODELS.items():
        given = SHARED | values | {"data.path": options.path, "train.precision": "float32"}
        settings = to_settings(resolve("quick", given))
        trainer = Trainer(settings, load_benchmark(settings.data, "val"), 0, CPU)
        while not trainer.finished:
            trainer.train_epoch()
        with trainer.eval_classifier() as model:
            print(f"{name}: {compare(model, trainer.scored, options.rounds)}", flush=True)


if __name__ == "__main__":
    main()
