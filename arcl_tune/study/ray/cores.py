"""Undo OpenMP's binding of threads to cores, which many clusters switch on for every job.

An OpenMP library binds the thread that loads it to the first core. A process inherits that from
its parent, and each worker would choose the same core anyway.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def unbind() -> None:
    """Free this thread for good, and keep libraries that load later from binding it."""
    if cores := _cores_before_binding():
        os.sched_setaffinity(0, cores)
    for name in BINDING_VARIABLES:
        os.environ.pop(name, None)


@contextmanager
def unbound() -> Iterator[None]:
    """Free this thread for a while, to count the cores or to start a process."""
    if not (cores := _cores_before_binding()):
        yield
        return
    bound = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, bound)


def _cores_before_binding() -> set[int]:
    """The cores that this process was started with, or none if nothing can have bound it.

    OpenMP keeps them as its places, so they still exclude what a scheduler has withheld.
    """
    if sys.platform != "linux" or os.environ.keys().isdisjoint(BINDING_VARIABLES):
        return set()
    from threadpoolctl import ThreadpoolController

    cores = os.sched_getaffinity(0)
    for library in ThreadpoolController().select(user_api="openmp").lib_controllers:
        for place in range(library.dynlib.omp_get_num_places()):
            ids = (ctypes.c_int * library.dynlib.omp_get_place_num_procs(place))()
            library.dynlib.omp_get_place_proc_ids(place, ids)
            cores.update(ids)
    return cores
