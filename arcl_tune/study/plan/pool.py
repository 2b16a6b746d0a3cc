"""The processes in which a plan times its steps."""

import importlib
import math
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

import joblib
from joblib.externals.loky import ProcessPoolExecutor

from arcl_tune.config.spec import StudySpec
from arcl_tune.study.ray import cores

MOST_WORKERS = 8


@contextmanager
def worker_pool(spec: StudySpec, slots: int | None) -> Iterator[Executor]:
    """Start as many processes as could share a device. They import torch while the data loads."""
    runs = spec.trials * len(spec.searches()) * len(spec.seeds)
    fitting = math.ceil(core_count() / spec.resources.cpus)
    size = min(MOST_WORKERS, fitting, runs, slots or runs)
    pool = ProcessPoolExecutor(size, initializer=_prepare)
    try:
        with cores.unbound():
            pool.submit(int)  # they start with the first task
        yield pool
    finally:
        pool.shutdown(kill_workers=True)  # a process that has loaded torch is slow to exit


def core_count() -> int:
    """The cores that a study's own Ray would have here."""
    with cores.unbound():
        return joblib.cpu_count()


def _prepare() -> None:
    cores.unbind()
    for module in ("arcl_tune.study.plan.timing", "torch._dynamo"):  # an optimiser loads the latter
        importlib.import_module(module)
