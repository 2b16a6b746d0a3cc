"""Checks of the methods during training, so that a plug-in's slip cannot become a result."""

from typing import NoReturn

import numpy as np
from torch import Tensor

from arcl_tune.config.settings import KINDS, Settings
from arcl_tune.core.context import Context
from arcl_tune.core.methods import Methods
from arcl_tune.errors import InputError

_TAKE_THE_LOSS = "train on the `losses` of run.supervise(batch)"
_PASS_THE_VERDICT = (
    "call run.supervise(batch, candidates=len(stream)) with the stream first, return its "
    "`admitted` in the Step, and store only what that admits"
)


class Contract:
    """Refuses a method if a setting that is switched on never reaches the weights or the buffer."""

    def __init__(self, settings: Settings, methods: Methods, run: Context) -> None:
        self._settings, self._methods, self._run = settings, methods, run
        self._shapes = self._state_shapes()
        self._trains_network = False
        self.uses_its_losses = False  # once established, it holds for the rest of the run
        # Known only for a task that this process has seen from its start.
        self._ever_admitted: np.ndarray | None = None
        self._had_exemplars = False

    def begin_task(self) -> None:
        memory = self._run.memory
        self._ever_admitted = np.zeros(len(self._run.images.host_labels), dtype=bool)
        self._had_exemplars = len(memory.buffer) > 0
        memory.buffer.was_read = memory.replayable.was_read = False

    def note_gradients(self) -> None:
        """Note whether the network has gradients, between the backward pass and the step."""
        if not self._trains_network:
            self._trains_network = self._methods.traces.has_gradients

    def check_penalty(self, section: str, penalty: Tensor | float) -> None:
        """Check that a regulariser's penalty is a scalar, and that it can move a weight."""
        if isinstance(penalty, Tensor) and penalty.numel() != 1:
            self._refuse(f"returned {penalty.numel()} penalties; return their mean", section)
        if not getattr(penalty, "requires_grad", False) and penalty != 0:
            self._refuse("returned a penalty without a gradient, which changes nothing", section)

    def check(self) -> None:
        """Check the loss, RAER and the state, after each epoch and at the end of a task."""
        if not self.uses_its_losses:
            self._check_loss()
            self.uses_its_losses = True
        self._check_offset()
        self._check_raer()
        if self._run.memory.overrules_learner and self._run.memory.unselected:
            self._refuse("ignores buffer.policy; store examples through run.memory.offer")
        if changed := self._shapes ^ self._state_shapes():
            section, name, _ = min(changed)
            self._refuse(
                f"added or reshaped {name} while training, so it could be neither "
                "optimised nor resumed; create all state in __init__",
                section,
            )

    def check_defense(self) -> None:
        """Check the attack at the end of a task, since it may follow a curriculum within that."""
        settings, used = self._settings, self._run.supervise.used
        if self._ever_admitted is None:
            return
        if settings.defense.attacks and "losses" in used and "adversarial" not in used:
            self._refuse("takes no loss on outputs.adversarial, so its attack is idle", "defense")
        if settings.raer.enabled and not self._run.supervise.admits_all and "rho" not in used:
            self._refuse(
                f"returns the logits of fewer than raer.rho = {settings.raer.rho} attack steps, so "
                "RAER rejects nothing; return those of every step, or declare `steps` in its "
                "settings",
                "defense",
            )

    def check_buffer(self) -> bool:
        """Check the buffer after a task's evaluation. Returns whether the learner ignored it."""
        settings, memory = self._settings, self._run.memory
        if self._ever_admitted is None or not self._run.task.past or not memory.buffer.capacity:
            return False
        is_unfilled = not (len(memory.buffer) or memory.offered.any())
        is_unread = self._had_exemplars and not (
            memory.buffer.was_read or memory.replayable.was_read
        )
        on_the_exemplars = {
            "raer": settings.raer.enabled,
            "buffer.poison": settings.buffer.poison,
            "buffer.policy": memory.overrules_learner,
        }
        on_the_contents = on_the_exemplars | {
            name: component.reads_buffer for name, component in settings.components.items()
        }
        for name, is_on in on_the_contents.items():
            if is_on and is_unfilled:
                self._refuse(f"stores nothing in run.memory, which {name} works on")
        for name, is_on in on_the_exemplars.items():
            if is_on and is_unread:
                self._refuse(f"never reads its buffer, so it ignores {name}; call run.memory.draw")
        is_undrawn = is_unfilled or (self._had_exemplars and not memory.replayable.was_read)
        if settings.buffer.replay_from != "live" and is_undrawn:
            self._refuse("never calls run.memory.draw, so it ignores buffer.replay_from")
        return settings.learner.has_memory and (is_unfilled or is_unread)

    def _check_loss(self) -> None:
        settings, used = self._settings, self._run.supervise.used
        defense, is_defended = settings.defense.name, settings.defense.attacks
        if "losses" not in used:
            if self._run.supervise.defense.has_own_loss:
                self._refuse(
                    f"ignores defense.name, since {defense} is a loss and not only an attack; "
                    f"{_TAKE_THE_LOSS}, or list {defense} in its settings' `refuses`"
                )
            if is_defended and "adversarial" not in used:
                self._refuse(
                    f"trains on no adversarial image, so it ignores defense.name; {_TAKE_THE_LOSS}"
                )
            if settings.aflc.enabled:
                self._refuse(f"ignores aflc; {_TAKE_THE_LOSS}")
        on_the_network = {"defense.name": is_defended} | dict.fromkeys(settings.regularisers, True)
        for name, is_on in on_the_network.items():
            if is_on and not self._trains_network:
                self._refuse(f"does not train run.network, which {name} works on")

    def _check_offset(self) -> None:
        used = self._run.supervise.used
        if {"losses", "offset given"} <= used and "offset" not in used:
            self._refuse(
                "ignores AFLC or the learner's mask; take every softmax of outputs.clean or "
                "outputs.adversarial",
                "defense",
            )

    def _check_raer(self) -> None:
        run = self._run
        if not self._settings.raer.enabled:
            return
        if not {"screening", "admitted"} <= run.supervise.used:
            self._refuse(f"ignores raer; {_PASS_THE_VERDICT}")
        admitted = run.supervise.pop_admitted_rows()
        if self._ever_admitted is None or run.supervise.admits_all:
            return
        self._ever_admitted[admitted] = True
        if run.memory.buffer.holds_any(run.task_rows[~self._ever_admitted[run.task_rows]]):
            self._refuse(
                f"ignores raer, and stored an example that RAER never admitted; {_PASS_THE_VERDICT}"
            )

    def _refuse(self, fault: str, section: str = "learner") -> NoReturn:
        raise InputError(f"{self._methods.names[section]} {fault}")

    def _state_shapes(self) -> set[tuple[str, str, tuple[int, ...]]]:
        """The section, the name and the shape of every tensor that a plug-in may hold."""
        return {
            (section, name, tuple(tensor.shape))
            for section, method in self._methods.by_section.items()
            if section in KINDS
            for name, tensor in method.state_dict().items()
            if isinstance(tensor, Tensor)
        }
