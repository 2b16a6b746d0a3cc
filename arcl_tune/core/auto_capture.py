"""`train.capture: auto`: CUDA graphs that are used only while they give the eager result."""

import textwrap
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial

import torch
from torch import Tensor, nn

from arcl_tune.core.cuda_graphs import CALLS_BEFORE_RECORDING, Graph, Outputs, Recorder, layout_of
from arcl_tune.errors import InputError

DEVICES = {"cuda"}  # on which `auto` records. A CPU's trace is no faster than Python.
_REPEATS = 8  # that tell a stale graph from kernels whose rounding varies

Key = tuple[Hashable, Hashable]  # a graph's constant, and the layout of its tensors


class CheckedCapture:
    """`function(constant, *tensors)` as graphs, which are given up for good at the first doubt.

    A graph that has frozen a Python value agrees with the function on the inputs that it was
    recorded on. So its replays 1, 2, 4, 8 and so on are all compared with the function, bit for
    bit, as is the first after each `settle`. A compared call returns the function's own result.
    If a graph proves stale after replays that were not compared, it is too late to give it up,
    and an `InputError` is raised.

    Recording calls the function twice more, so it must change nothing that lasts. What it reads,
    beside its tensors, are the weights and buffers of `network`.

    Args:
        frozen_state: Maps the first tensor to whatever else a graph has frozen and a user's code
            may change. It is compared before every replay, and so must not wait for the device.

    Attributes:
        replays: The graphs in use.
        fault: Why the graphs were given up, as a clause; or None.
    """

    def __init__(
        self,
        function: Callable[..., Outputs],
        network: nn.Module,
        frozen_state: Callable[[Tensor], object] = lambda first: None,
    ) -> None:
        self._function, self._layers = function, list(network.modules())
        self._frozen_state = frozen_state
        self._addresses: list[int] = []  # of the network's tensors, as the graphs read them
        self._states: dict[Key, object] = {}  # as each graph was recorded
        self._calls: Counter[Key] = Counter()
        self._checked: set[Key] = set()
        self._unchecked: dict[Key, Outputs] = {}  # inputs of a last replay that was not compared
        self._record = Recorder()
        self.replays: dict[Key, Graph] = {}
        self.fault: str | None = None

    def settle(self) -> None:
        """Compare each graph whose last replay was not compared, and every one at its next use."""
        self._checked.clear()
        for (constant, _), tensors in list(self._unchecked.items()):
            self(constant, *tensors)
        self._checked.clear()

    def __call__(self, constant: Hashable, *tensors: Tensor) -> Outputs:
        key = (constant, layout_of(tensors))
        if self.replays and self._addresses != self._present_addresses():
            self._give_up("the network replaces a weight or a buffer, and not only its values")
        if key in self.replays and self._states[key] != self._frozen_state(tensors[0]):
            self._give_up("it reads a Python value that changes")
        if self.fault:
            return self._function(constant, *tensors)
        self._calls[key] += 1
        replay = self._calls[key] - CALLS_BEFORE_RECORDING
        if key in self._checked and replay.bit_count() > 1:
            self._unchecked[key] = tensors
            return self.replays[key](*tensors)
        function, before = partial(self._function, constant), _random_state(tensors[0].device)
        outputs = function(*tensors)
        if not torch.equal(before, _random_state(tensors[0].device)):
            self._give_up("it draws random numbers")
        elif replay > 0:
            self._check(key, function, tensors, outputs)
        return outputs

    def _check(self, key: Key, function: Graph, tensors: Outputs, own: Outputs) -> None:
        """Compare a graph with the function's `own` result, after recording it if it is new."""
        try:
            if key not in self.replays:
                if _lacks_memory(tensors[0].device):
                    return self._give_up("the GPU has too little free memory for one")
                self._states[key] = self._frozen_state(tensors[0])
                self.replays[key] = self._record(function, tensors)
                self._addresses = self._present_addresses()
            replayed = self.replays[key](*tensors)
        except Exception as error:  # the function has just run, so the fault is the graph's
            cause = textwrap.shorten(str(error).strip().split("\n")[0], 160, placeholder="...")
            return self._give_up(f"recording failed ({type(error).__name__}: {cause})")
        if _are_equal(replayed, own):
            self._checked.add(key)
            self._unchecked.pop(key, None)
            return None
        both = [(function, own), (self.replays[key], replayed)] * _REPEATS
        if self._unchecked and all(_are_equal(each(*tensors), first) for each, first in both):
            raise InputError(
                "train.capture: the attack has changed within an epoch, and its CUDA graph did not "
                "follow, so some steps may have trained on a wrong attack. No checkpoint holds "
                "them. Set train.capture: false, and run the command again."
            )
        return self._give_up("the graph gave other numbers than the attack")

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
        self._unchecked.clear()


def _are_equal(first: Outputs, second: Outputs) -> bool:
    pairs = zip(first, second, strict=True)
    return all(torch.allclose(*pair, rtol=0, atol=0, equal_nan=True) for pair in pairs)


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
