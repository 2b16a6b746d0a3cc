"""CUDA graphs: record a function's kernels once, and launch them without Python in between."""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

Outputs = tuple[Tensor, ...]
Graph = Callable[..., Outputs]

CALLS_BEFORE_RECORDING = 2  # a growing buffer gives many shapes that never return


class CapturedFunction:
    """`function(constant, *tensors)`, recorded once for each constant and shape of its tensors.

    It must draw no random number and read no value on the host. A graph reads by address, so of
    whatever else it reads, all that someone might rebind must be among the `weights`.
    """

    def __init__(self, function: Callable[..., Outputs], weights: Iterable[Tensor]) -> None:
        self._function, self._weights = function, list(weights)
        self._calls: Counter[Hashable] = Counter()
        self._record = Recorder()
        self.replays: dict[Hashable, Graph] = {}

    def __call__(self, constant: Hashable, *tensors: Tensor) -> Outputs:
        addresses = tuple(weight.data_ptr() for weight in self._weights)
        key = (constant, hash(addresses), layout_of(tensors))
        if key not in self.replays:
            function = partial(self._function, constant)
            self._calls[key] += 1
            if self._calls[key] <= CALLS_BEFORE_RECORDING:
                return function(*tensors)
            self.replays[key] = self._record(function, tensors)
        return self.replays[key](*tensors)


def layout_of(tensors: Outputs) -> Hashable:
    """What a graph's inputs must have in common with those that it was recorded on."""
    return tuple((tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors)


class Recorder:
    """Records functions as graphs that share their memory. After a failure, it must not be used.

    On a CPU a trace stands in for the graph, so that the code around it can be tested.
    """

    def __init__(self) -> None:
        self._pool: Any = None
        self._stream: torch.cuda.Stream | None = None  # graphs share a pool only on one

    def __call__(self, function: Graph, examples: Outputs) -> Graph:
        inputs = [tensor.clone() for tensor in examples]
        if not inputs[0].is_cuda:
            return _as_trace(function, inputs)
        gc.collect()  # freeing an earlier run's graph would spoil the recording
        with torch.cuda.device(inputs[0].device):
            if self._stream is None:
                self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
            # Libraries set up each stream on its first use. And a function that reads a value
            # fails here, where that does no harm.
            with _alone_on(self._stream), _waits_refused():
                function(*inputs)
            graph = torch.cuda.CUDAGraph()
            with _alone_on(self._stream), _capturing(graph, self._pool):
                outputs = function(*inputs)

        def launch(*tensors: Tensor) -> Outputs:
            for target, tensor in zip(inputs, tensors, strict=True):
                target.copy_(tensor)
            graph.replay()
            # The graphs share their memory, so the next replay of any may overwrite these.
            return tuple(output.clone() for output in outputs)

        return launch


@contextmanager
def _alone_on(stream: torch.cuda.Stream) -> Iterator[None]:
    """Work on a stream while the others rest. Their cached memory is of no use to it."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        torch.cuda.synchronize()


@contextmanager
def _waits_refused() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
    """Capture the current stream. Unlike `torch.cuda.graph`, a failure leaves CUDA usable."""
    index = torch.cuda.current_device()
    generator = torch.cuda.default_generators[index]
    untouched = generator.clone_state()
    try:
        graph.capture_begin(pool, capture_error_mode="thread_local")
        yield
        graph.capture_end()
    except BaseException:
        if torch.cuda.is_current_stream_capturing():
            with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
                graph.capture_end()
        graph.reset()
        # After a capture that CUDA has rejected, some releases of torch refuse every random draw,
        # and their allocator still counts the capture as under way.
        generator.graphsafe_set_state(untouched)
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(index, pool)
            torch._C._cuda_releasePool(index, pool)
        raise


def _as_trace(function: Graph, inputs: list[Tensor]) -> Graph:
    """The CPU's stand-in for a graph: it reads other tensors by reference, and none on the host."""
    traced = make_fx(lambda tensors: function(*tensors))(inputs)

    @torch.no_grad()
    def launch(*tensors: Tensor) -> Outputs:
        return tuple(traced(list(tensors)))

    return launch
