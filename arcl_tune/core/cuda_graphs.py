"""CUDA graphs: record a function's kernels once, and launch them without Python in between."""

import gc
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

Outputs = tuple[Tensor, ...]
Graph = Callable[..., Outputs]

_CALLS_BEFORE_RECORDING = 2  # a growing buffer gives many shapes that never return


class CapturedFunction:
    """`function(constant, *tensors)`, recorded once for each constant and shape of its tensors.

    It must draw no random number and read no value on the host. A graph reads by address, so of
    whatever else it reads, all that someone might rebind must be among the `weights`.
    """

    def __init__(self, function: Callable[..., Outputs], weights: Iterable[Tensor]) -> None:
        self._function, self._weights = function, list(weights)
        self._calls: Counter[Hashable] = Counter()
        self._pool: Any = None
        self._cuda_stream: torch.cuda.Stream | None = None  # graphs share a pool only on one
        self.replays: dict[Hashable, Graph] = {}

    def __call__(self, constant: Hashable, *tensors: Tensor) -> Outputs:
        addresses = tuple(weight.data_ptr() for weight in self._weights)
        key = (constant, hash(addresses), *((t.shape, t.stride(), t.dtype) for t in tensors))
        if key not in self.replays:
            function = partial(self._function, constant)
            self._calls[key] += 1
            if self._calls[key] <= _CALLS_BEFORE_RECORDING:
                return function(*tensors)
            record = self._as_cuda_graph if tensors[0].is_cuda else _as_trace
            self.replays[key] = record(function, tensors)
        return self.replays[key](*tensors)

    def _as_cuda_graph(self, function: Graph, examples: Outputs) -> Graph:
        inputs = [tensor.clone() for tensor in examples]
        with torch.cuda.device(inputs[0].device):
            graph = torch.cuda.CUDAGraph()
            stream = self._cuda_stream = self._cuda_stream or torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):  # libraries set up each stream on its first use
                function(*inputs)
            gc.collect()  # freeing an earlier run's graph would spoil the recording
            with torch.cuda.graph(graph, self._pool, stream):
                outputs = function(*inputs)
        self._pool = graph.pool()

        def launch(*tensors: Tensor) -> Outputs:
            for target, tensor in zip(inputs, tensors, strict=True):
                target.copy_(tensor)
            graph.replay()
            # The graphs share their memory, so the next replay of any may overwrite these.
            return tuple(output.clone() for output in outputs)

        return launch


def _as_trace(function: Graph, examples: Outputs) -> Graph:
    """The CPU's stand-in for a graph: it reads other tensors by reference, and none on the host."""
    traced = make_fx(lambda tensors: function(*tensors))([t.clone() for t in examples])

    @torch.no_grad()
    def launch(*tensors: Tensor) -> Outputs:
        return tuple(traced(list(tensors)))

    return launch
