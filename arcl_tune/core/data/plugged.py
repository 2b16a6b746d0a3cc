"""A user's own function as a dataset."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from arcl_tune.config import plugins
from arcl_tune.core.data.arrays import Dataset
from arcl_tune.core.data.npz import ARRAYS, to_dataset
from arcl_tune.errors import InputError


def read_plugin(reference: str, path: Path | None) -> Dataset:
    with plugins.calling(f"calling {reference}({path or ''})"):
        arrays = plugins.load(reference)(*([path] if path else []))
    if not (isinstance(arrays, Mapping) and all(name in arrays for name in ARRAYS)):
        raise InputError(f"{reference} must return a dict with {', '.join(ARRAYS)}")
    try:
        return to_dataset({name: np.asarray(arrays[name]) for name in ARRAYS})
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{reference}: {error}") from None
