"""`train.capture: auto`: CUDA graphs that are used only while they give the eager result."""

import textwrap
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial

import torch
from torch import Tensor, nn

from arcl_tune.core.cuda_graphs import CALLS_BEFORE_RECORDING, Graph, Outputs, Recorder, layout_of
from arcl_tune.text import counted

DEVICES = {"cuda"}  # on which `auto` records. A CPU's trace is no faster than Python.


class CheckedCapture:
    """`function(constant, *tensors)` as graphs, which are given up for good at the first doubt.

    A graph that has frozen a Python value agrees with the function on the inputs that it was
    recorded on. So its replays 1, 2, 4, 8 and so on are all compared with the function, bit for
    bit, as is the first after each `recheck`. A compared call returns the function's own result.

    Recording calls the function twice more, so it must change nothing that lasts. What it reads,
    beside its tensors, are the weights and buffers of `network`.

    Attributes:
        replays: The graphs in use.
        fault: Why the graphs were given up, as a clause; or None.
    """

    def __init__(self, function: Callable[..., Outputs], network: nn.Module) -> None:
        self._function, self._layers = function, list(network.modules())
        self._addresses: list[int] = []  # of the network's tensors, as the graphs read them
        self._calls: Counter[Hashable] = Counter()
        self._checked: set[Hashable] = set()
        self._unchecked: Counter[Hashable] = Counter()  # replays since a graph's last check
        self._record = Recorder()
        self.replays: dict[Hashable, Graph] = {}
        self.fault: str | None = None

    def recheck(self) -> None:
        """Have each graph compared with the function at its next use."""
        self._checked.clear()

    def __call__(self, constant: Hashable, *tensors: Tensor) -> Outputs:
        if self.replays and self._addresses != self._present_addresses():
            self._give_up("the network replaces a weight or a buffer, and not only its values")
        if self.fault:
            return self._function(constant, *tensors)
        key = (constant, layout_of(tensors))
        self._calls[key] += 1
        replay = self._calls[key] - CALLS_BEFORE_RECORDING
        if key in self._checked and replay.bit_count() > 1:
            self._unchecked[key] += 1
            return self.replays[key](*tensors)
        function, before = partial(self._function, constant), _random_state(tensors[0].device)
        outputs = function(*tensors)
        if not torch.equal(before, _random_state(tensors[0].device)):
            self._give_up("it draws random numbers")
        elif replay > 0 and (fault := self._check(key, function, tensors, outputs)):
            self._give_up(fault)
        return outputs

    def _check(self, key: Hashable, function: Graph, tensors: Outputs, own: Outputs) -> str | None:
        """Replay a graph, after recording it if it is new. Returns what is wrong with it."""
        try:
            if key not in self.replays:
                if _lacks_memory(tensors[0].device):
                    return "the GPU has too little free memory for one"
                self.replays[key] = self._record(function, tensors)
                self._addresses = self._present_addresses()
            pairs = zip(self.replays[key](*tensors), own, strict=True)
            if not all(torch.allclose(*pair, rtol=0, atol=0, equal_nan=True) for pair in pairs):
                fault, count = "the graph gave other numbers than the attack", self._unchecked[key]
                doubt = f", after {counted(count, 'replay')} that had not been compared"
                return fault + doubt if count else fault
        except Exception as error:  # the function has just run, so the fault is the graph's
            cause = textwrap.shorten(str(error).strip().split("\n")[0], 160, placeholder="...")
            return f"recording failed ({type(error).__name__}: {cause})"
        self._checked.add(key)
        del self._unchecked[key]
        return None

    def _present_addresses(self) -> list[int]:
        """Read from the layers' own tables, since `parameters()` is too slow for every step."""
        return [
            tensor.data_ptr()
            for layer in self._layers
            for table in (layer._parameters, layer._buffers)
            for tensor in table.values()
            if tensor is not None
        ]

    def _give_up(self, fault: str) -> None:
        self.fault = fault
        self.replays.clear()


def _random_state(device: torch.device) -> Tensor:
    """The state of torch's default generators. Reading it does not wait for a GPU."""
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return torch.cat([torch.get_rng_state(), *on_gpu])


def _lacks_memory(device: torch.device) -> bool:
    """Whether a step might not fit beside a graph, which keeps a step's memory for itself."""
    if device.type != "cuda":
        return False
    held = torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - held
    return free < 2 * (torch.cuda.max_memory_allocated(device) - held)
