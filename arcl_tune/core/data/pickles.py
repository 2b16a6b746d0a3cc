"""CIFAR and miniImageNet ship as pickles; this reader builds arrays and can run nothing else."""

import pickle
from pathlib import Path
from typing import Any

# What a damaged pickle raises, or one that holds something other than the caller expects.
PICKLE_FAULTS = (
    pickle.UnpicklingError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    TypeError,
    ValueError,
)
_ALLOWED = {
    "_codecs": ("encode",),
    "numpy": ("dtype", "ndarray"),
    "numpy._core.multiarray": ("_reconstruct", "scalar"),
    "numpy._core.numeric": ("_frombuffer",),
}


def load_pickled_arrays(path: Path) -> Any:
    with path.open("rb") as stream:
        return _ArrayUnpickler(stream, encoding="bytes").load()


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        current_module = module.replace("numpy.core", "numpy._core")
        if name not in _ALLOWED.get(current_module, ()):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return super().find_class(current_module, name)
