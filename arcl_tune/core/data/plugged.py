"""A user's own function as a dataset."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from arcl_tune.config import plugins
from arcl_tune.core.data.arrays import Dataset
from arcl_tune.core.data.npz import ARRAYS, array_names, to_dataset
from arcl_tune.errors import InputError


def read_plugin(reference: str, path: Path | None, with_validation: bool) -> Dataset:
    with plugins.calling(f"calling {reference}({path or ''})"):
        arrays = plugins.load(reference)(*([path] if path else []))
    if not (isinstance(arrays, Mapping) and all(name in arrays for name in ARRAYS)):
        raise InputError(f"{reference} must return a dict with {', '.join(ARRAYS)}")
    try:
        wanted = array_names(arrays, with_validation)
        return to_dataset({name: np.asarray(arrays[key]) for name, key in wanted.items()})
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{reference}: {error}") from None
