"""What Ray Tune runs: `train` for anyone's Tuner, and in worker.py what a study's workers run."""

from trainables.train import train

__all__ = ["train"]
