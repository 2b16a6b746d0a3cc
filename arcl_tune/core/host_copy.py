"""Reading a small tensor on the host, without waiting for the work that was queued after it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary


class _Copy(NamedTuple):
    values: Tensor
    version: int  # of the original, which counts the writes to it
    arrival: torch.cuda.Event | None


_copies = WeakIdKeyDictionary()


def start_copy(tensor: Tensor) -> None:
    """Queue a tensor's copy to the host now, for a later `on_host`."""
    values = tensor.to("cpu", non_blocking=True, copy=True)  # from a GPU, into pinned memory
    arrival = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None
    _copies[tensor] = _Copy(values, tensor._version, arrival)


def on_host(tensor: Tensor) -> np.ndarray:
    """A tensor's present values. This waits for a started copy, or else for all queued work."""
    copy = _copies.get(tensor)
    if copy is None or copy.version != tensor._version:
        return tensor.cpu().numpy()
    if copy.arrival is not None:
        copy.arrival.synchronize()
    return copy.values.numpy()
