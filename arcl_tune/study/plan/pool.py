"""The processes in which a plan times its steps."""

import importlib
import math
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

import joblib
from joblib.externals.loky import ProcessPoolExecutor

from arcl_tune.config.spec import StudySpec

MOST_WORKERS = 8


@contextmanager
def worker_pool(spec: StudySpec, slots: int | None) -> Iterator[Executor]:
    """Start as many processes as could share a device. They import torch while the data loads."""
    runs = spec.trials * len(spec.searches()) * len(spec.seeds)
    fitting = math.ceil(joblib.cpu_count() / spec.resources.cpus)
    size = min(MOST_WORKERS, fitting, runs, slots or runs)
    pool = ProcessPoolExecutor(size, initializer=_import_torch)
    try:
        pool.submit(int)  # they start with the first task
        yield pool
    finally:
        pool.shutdown(kill_workers=True)  # a process that has loaded torch is slow to exit


def _import_torch() -> None:
    for module in ("arcl_tune.study.plan.timing", "torch._dynamo"):  # an optimiser loads the latter
        importlib.import_module(module)
