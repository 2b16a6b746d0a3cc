"""The order in which tasks take the classes."""

from collections import Counter

import numpy as np

from arcl_tune.errors import InputError

_STREAM = 0xC1A55  # keeps this draw apart from others that start at the run's seed


def class_sequence(order: str, names: list[str], seed: int) -> list[int]:
    """Labels, first to last, for a value of `data.class_order`."""
    if order == "label":
        return list(range(len(names)))
    if order == "seed":
        return np.random.RandomState([seed, _STREAM]).permutation(len(names)).tolist()
    given = order.split(",")
    # Where names are numbers themselves, a number can only be a name.
    by_number = all(map(str.isdecimal, given)) and not any(map(str.isdecimal, names))
    valid = [str(label) for label in range(len(names))] if by_number else names
    faults = {
        "unknown": [name for name in given if name not in valid],
        "listed twice": [name for name, count in Counter(given).items() if count > 1],
        "missing": [name for name in valid if name not in given],
    }
    for fault, culprits in faults.items():
        if culprits:
            raise InputError(
                f"data.class_order must list each class once, from {valid[0]} to {valid[-1]}; "
                f"{fault}: {', '.join(culprits[:5])}"
            )
    return [valid.index(name) for name in given]
