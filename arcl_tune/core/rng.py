"""Random generators by name, so that a changed knob disturbs no draw but its own."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


class RngStreams:
    """A run's random generators. Each restarts from (seed, name, task, epoch).

    A run's position is therefore its whole random state: a checkpoint needs no generator's
    internals, and one written on a GPU resumes on a CPU.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        self._seed = seed
        self._device = device
        self.move_to(task=0, epoch=0)

    def move_to(self, task: int, epoch: int) -> None:
        """Restart every generator, for this task and epoch."""
        self._position = (task, epoch)
        self._host: dict[str, np.random.Generator] = {}
        self._on_device: dict[str, torch.Generator] = {}

    def host(self, name: str) -> np.random.Generator:
        """The NumPy generator of this name."""
        if name not in self._host:
            self._host[name] = np.random.default_rng(self._seed_of(name))
        return self._host[name]

    def device(self, name: str) -> torch.Generator:
        """The torch generator of this name, on the run's device."""
        if name not in self._on_device:
            self._on_device[name] = torch.Generator(self._device).manual_seed(self._seed_of(name))
        return self._on_device[name]

    @contextmanager
    def as_torch_default(self, name: str) -> Iterator[None]:
        """Seed torch's default generator for a while, for initialisers and dropout."""
        on_gpu = self._device.type == "cuda"
        with torch.random.fork_rng(devices=[self._device] if on_gpu else []):
            torch.default_generator.manual_seed(self._seed_of(name))
            if on_gpu:
                with torch.cuda.device(self._device):
                    torch.cuda.manual_seed(self._seed_of(name))
            yield

    def _seed_of(self, name: str) -> int:
        entropy = (self._seed, zlib.crc32(name.encode()), *self._position)
        return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])
