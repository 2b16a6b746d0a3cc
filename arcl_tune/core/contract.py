"""What the loop holds a learner to, since a plug-in's slip would otherwise be a wrong result."""

from torch import Tensor, nn

from arcl_tune.config.settings import Settings
from arcl_tune.errors import InputError

_REMEDIES = {
    "defense": "never attacks, so it ignores defense.name; take its loss from run.supervise",
    "aflc": "ignores aflc; take its loss from run.supervise",
    "raer": "ignores raer; call run.supervise(batch, candidates=len(stream)), and return its "
    "`admitted` in the Step",
}


class Contract:
    def __init__(self, settings: Settings, learner: nn.Module) -> None:
        self._name, self._learner = settings.learner.name, learner
        self._shapes = self._state_shapes()
        switches = (settings.defense.name != "none", settings.aflc.enabled, settings.raer.enabled)
        self._switched_on = [part for part, is_on in zip(_REMEDIES, switches, strict=True) if is_on]

    def check(self, used: set[str]) -> None:
        for part in self._switched_on:
            if part not in used:
                raise InputError(f"learner {self._name} {_REMEDIES[part]}")
        if changed := self._shapes ^ self._state_shapes():
            raise InputError(
                f"learner {self._name} added or reshaped {min(changed)[0]} while training, so it "
                "could be neither optimised nor resumed; create all state in __init__"
            )

    def _state_shapes(self) -> set[tuple[str, tuple[int, ...]]]:
        state = self._learner.state_dict()
        return {(name, tuple(t.shape)) for name, t in state.items() if isinstance(t, Tensor)}
