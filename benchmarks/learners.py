"""The clean accuracy of every learner with its defaults, on a part of Fashion-MNIST."""

import argparse
import statistics
import tempfile
from typing import Any

import arcl_tune
from arcl_tune.config.keys import Values
from arcl_tune.config.learners import LEARNERS
from arcl_tune.config.resolve import resolve

PROTOCOL = {
    "data.name": "fashion_mnist",
    "defense.name": "none",
    "threat.eps": 0.1,
    "train.precision": "float32",
}
OWN_SETTINGS = {"flair": {"defense.name": "at"}}


def train(values: Values, seed: int, device: str, root: str) -> dict[str, Any]:
    """Train one run, and return its row."""
    (row,) = arcl_tune.train(
        overrides=values, seed=seed, split="val", device=device, root=root, progress=False
    ).rows
    if row["status"] != "finished":
        raise SystemExit(f"{values['learner.name']}, seed {seed}: {row['error']}")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--path", help="the folder with the IDX files; default: download them")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--train-images", type=int, default=300, help="of each class")
    parser.add_argument("--eval-images", type=int, default=100, help="of each class")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("learners", nargs="*", default=list(LEARNERS))
    options = parser.parse_args()
    shared = PROTOCOL | {
        "data.train_per_class": options.train_images,
        "data.eval_per_class": options.eval_images,
    }
    if options.path:
        shared["data.path"] = options.path
    with tempfile.TemporaryDirectory() as root:
        for name in options.learners:
            values = shared | {"learner.name": name} | OWN_SETTINGS.get(name, {})
            if "buffer.size" in resolve("quick", values):  # a learner without one would refuse it
                values["buffer.size"] = 200
            rows = [train(values, seed, options.device, root) for seed in range(options.seeds)]
            scores = [row["metrics"]["val/class_il/clean_faa"] for row in rows]
            print(
                f"{name:9} class-IL clean FAA {statistics.fmean(scores):5.1f} "
                f"({min(scores):.1f} to {max(scores):.1f}), "
                f"{statistics.fmean(row['seconds'] for row in rows):.0f} s a run, "
                f"last buffer {rows[-1]['buffer']['held'][-1]}",
                flush=True,
            )


if __name__ == "__main__":
    main()
