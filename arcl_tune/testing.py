"""The contract suite: checks that a learner, defense, buffer policy or regulariser must pass.

Each check trains tiny runs on digits. The built-in methods pass the same checks.

Example:
    >>> from arcl_tune.testing import check_contract
    >>> check_contract({"defense.name": "mine:Mart"})
"""

import contextlib
import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal, get_args, get_origin

import numpy as np
import torch
from pydantic import ValidationError

from arcl_tune.config.keys import DEFAULTS, Values, to_settings
from arcl_tune.config.learner_defaults import descent
from arcl_tune.config.learners import LEARNER
from arcl_tune.config.resolve import resolve
from arcl_tune.config.rules import conflicts
from arcl_tune.config.section import Section
from arcl_tune.config.settings import KINDS, Settings
from arcl_tune.config.study_file import Options, load_train
from arcl_tune.core.data.benchmark import load_benchmark
from arcl_tune.core.evaluation import Diverged
from arcl_tune.core.trainer import Trainer
from arcl_tune.errors import InputError

__all__ = ["Check", "check_contract", "contract_checks"]

_TINY = {
    "data.tasks": "4,3,3",
    "data.train_per_class": 6,
    "data.eval_per_class": 1,
    "train.epochs": 2,
    "train.batch_size": 8,
    "train.precision": "float32",
    "threat.train_steps": 2,
    "buffer.size": 13,
}
# Each is added where the learner takes it. So short a run needs a lenient ρ to store anything.
_EXTRAS: list[Values] = [
    {"aflc.enabled": True, "aflc.alpha": 1},
    {"raer.enabled": True, "raer.rho": 2},
    {"data.augment": "crop_flip", "train.momentum": 0.5},
]
_benchmark = cache(load_benchmark)


@dataclass(frozen=True)
class Check:
    """One check. Calling it raises an error that names the cause if the method fails it."""

    name: str
    run: Callable[[], None]

    def __call__(self) -> None:
        self.run()

    def __str__(self) -> str:
        return self.name


def check_contract(settings: Mapping[str, Any], device: str = "cpu") -> None:
    """Run all `contract_checks`, and raise an AssertionError that lists those that fail."""
    failures = []
    for check in contract_checks(settings, device):
        try:
            check()
        except (AssertionError, InputError, Diverged) as error:
            failures.append(f"{check}: {error}")
        except Exception as error:
            error.add_note(f"in the check {check}")
            raise
    if failures:
        raise AssertionError("\n".join(["The method breaks its contract.", *failures]))


def contract_checks(settings: Mapping[str, Any], device: str = "cpu") -> list[Check]:
    """Return the checks for a method, for example to parametrise a pytest test with.

    Args:
        settings: Settings by dotted key, such as `{"buffer.policy": "mine:Balanced"}`. The first
            that names a method is the one to check. The others replace those of the tiny runs.
        device: Where the runs train. Runs are compared exactly, so a GPU needs deterministic
            kernels.

    Returns:
        For each built-in learner that takes the method, or each defense if the method is a
        learner: that it changes the result, and that a run resumed after every epoch equals an
        unbroken one. For each of its own settings: that it changes the result.
    """
    given = load_train({"fixed": dict(settings)}, Options()).fixed
    sections = {kind.key: section for section, kind in KINDS.items()}
    if not (section := next((sections[key] for key in settings if key in sections), None)):
        raise InputError(f"name the method to check in one of {', '.join(sections)}")
    runs = _TinyRuns(torch.device(device))
    return [*_with_partners(runs, given, section), *_of_settings(runs, given, section)]


def _with_partners(runs: "_TinyRuns", given: Values, section: str) -> Iterator[Check]:
    key, partners = KINDS[section].key, KINDS["defense" if section == "learner" else "learner"]
    rival = descent(LEARNER.model(given[key]))[0] if section == "learner" else DEFAULTS[key]
    for partner in [given[partners.key]] if partners.key in given else partners.built_in:
        plain = full = _TINY | {partners.key: partner} | given
        if not _is_allowed(plain) or key not in resolve("quick", plain):
            continue
        for extra in _EXTRAS:
            full = more if _is_allowed(more := full | extra | given) else full
        yield Check(f"resumes with {partner}", partial(runs.check_resumes, full))
        if rival and rival != plain[key]:
            check = partial(runs.check_differs, plain, [plain | {key: rival}])
            yield Check(f"{key} acts with {partner}", check)


def _of_settings(runs: "_TinyRuns", given: Values, section: str) -> Iterator[Check]:
    plain = _TINY | given
    own, shared = getattr(_settings(plain), section), KINDS[section].base.model_fields
    for field in (name for name in type(own).model_fields if name not in shared):
        key = f"{section}.{field}"
        if others := [plain | {key: value} for value in _other_values(own, field)]:
            yield Check(f"{key} acts", partial(runs.check_differs, plain, others))


class _TinyRuns:
    """Trains runs, and compares what they end with."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._outcomes: dict[str, list[bytes]] = {}

    def check_differs(self, values: Values, others: list[Values]) -> None:
        # Most checks compare with the same run, which is trained once.
        if (key := repr(sorted(values.items()))) not in self._outcomes:
            self._outcomes[key] = _outcome(self._trained(values))
        outcome = self._outcomes[key]
        for other in others:
            with contextlib.suppress(Diverged):  # that is a difference too
                if _outcome(self._trained(other)) == outcome:
                    continue
            return
        raise AssertionError("the model and the buffer are the same with it changed")

    def check_resumes(self, values: Values) -> None:
        resumed = self._start(values)
        while not resumed.finished:
            resumed.train_epoch()
            torch.save(resumed.state_dict(), checkpoint := io.BytesIO())
            checkpoint.seek(0)
            resumed = self._start(values)
            resumed.load_state_dict(torch.load(checkpoint, "cpu", weights_only=True))
        unbroken = self._trained(values)
        if (_outcome(resumed), resumed.results) == (_outcome(unbroken), unbroken.results):
            return
        if _outcome(self._trained(values)) != _outcome(unbroken):
            raise AssertionError(
                "two runs of one seed differ; draw random numbers from torch's default generator "
                "or from self.run.streams, and keep no state outside the method"
            )
        raise AssertionError(
            "a resumed run differs from an unbroken one; keep all state in buffers, parameters "
            "or submodules that are made in __init__"
        )

    def _start(self, values: Values) -> Trainer:
        settings = _settings(values)
        return Trainer(settings, _benchmark(settings.data, "val"), 0, self.device)

    def _trained(self, values: Values) -> Trainer:
        trainer = self._start(values)
        while not trainer.finished:
            trainer.train_epoch()
        return trainer


def _settings(values: Values) -> Settings:
    return to_settings(resolve("quick", values))


def _is_allowed(values: Values) -> bool:
    return not any(conflicts(_settings(values)))


def _outcome(trainer: Trainer) -> list[bytes]:
    weights = [weight.detach().cpu().numpy() for weight in trainer.network.parameters()]
    with trainer.eval_classifier() as classifier:
        scores = classifier.scores(trainer.scored.batch(np.arange(2)).images).detach().cpu().numpy()
    return [array.tobytes() for array in (*weights, scores, np.sort(trainer.memory.buffer.rows))]


def _other_values(settings: Section, field: str) -> Iterator[Any]:
    """Values of a setting, within its bounds, that are likely to change a tiny run."""
    value, kind = getattr(settings, field), type(settings).model_fields[field].annotation
    candidates: list[Any] = []
    if get_origin(kind) is Literal:
        candidates = list(get_args(kind))
    elif isinstance(value, bool):
        candidates = [not value]
    elif isinstance(value, int | float):
        candidates = [value / 100, value + 1, value * 10, value / 2, 1, 0, 0.5]
    for candidate in candidates:
        with contextlib.suppress(ValidationError):
            type(settings).model_validate(dict(settings) | {field: candidate})
            if candidate != value:
                yield candidate
