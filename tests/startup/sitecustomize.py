"""Run by each Python process that the tests start."""

import atexit
import gc

# Most of them do little but import torch, Ray or MLflow, which the collector keeps rescanning.
gc.set_threshold(200_000)
atexit.register(gc.freeze)  # or it would scan them once more at the end
