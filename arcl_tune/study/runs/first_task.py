"""Train the first task once for the runs of a study that differ only in later-acting settings."""

import hashlib
import math
import pickle
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from arcl_tune.config.keys import KEYS, Values, keys_of
from arcl_tune.config.tasks import task_count
from arcl_tune.errors import InputError
from arcl_tune.study.store.curve import TIME, Curve
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import fingerprint, plugins_of, without_paths
from arcl_tune.study.store.records import RunRecord, StudyRecord, TrialRecord, now
from arcl_tune.study.store.run_log import RunLog
from arcl_tune.study.store.tensors import load_tensors, save_tensors


def later_settings(values: Mapping[str, Any]) -> set[str]:
    """Those of a run's settings in which another run may differ and still share its first task.

    A run with a plug-in has none. Its code may read any setting, or keep state that no checkpoint
    holds.
    """
    if plugins_of(values) or task_count(values["data.tasks"]) == 1:
        return set()
    keys = KEYS | keys_of("learner", values["learner.name"])
    keys |= keys_of("defense", values["defense.name"])
    return {key for key in values if keys[key].acts_after_first_task(values)}


def first_task_settings(values: Mapping[str, Any]) -> Values:
    """A run's settings without its `later_settings`."""
    later = later_settings(values)
    return {key: value for key, value in values.items() if key not in later}


def expected_takers(left: Sequence[tuple[Values, float]], trainers: int) -> list[float]:
    """The share of each kind of run that is expected to start from another run's first task.

    Args:
        left: The settings of typical runs, and how many are left of each.
        trainers: How many runs with the same `first_task_settings` train that task themselves.
    """
    groups = defaultdict[frozenset[Any], list[int]](list)
    for number, (values, count) in enumerate(left):
        if count and later_settings(values):
            groups[frozenset(first_task_settings(values).items())].append(number)
    takers = [0.0] * len(left)
    for members in (members for members in groups.values() if len(members) > 1):
        share = max(0, 1 - trainers / sum(left[number][1] for number in members))
        for number in members:
            takers[number] = share
    return takers


class FirstTask:
    """A run's access to the first task that it has in common with other runs of its study.

    The run's record must have its precision, its environment and its code before either method is
    called. Nothing is locked: runs that train the same task at once write the same checkpoint.
    """

    def __init__(
        self, folder: StudyFolder, study: StudyRecord, trial: TrialRecord, run: RunRecord
    ) -> None:
        self._folder, self._study, self._trial, self._run = folder, study, trial, run

    def take(self, log: RunLog) -> dict[str, Any] | None:
        """The trainer's state after the first task, if the study has it. The record is told."""
        run = self._run
        if not later_settings(run.settings) or not (path := self._path()).exists():
            return None
        saved = None
        with suppress(OSError, pickle.UnpicklingError):
            saved = load_tensors(path)
        if not saved:
            log.note(f"{path} cannot be read, so this run trains its first task itself.")
        if not saved or saved.get("identity") != self._identity():
            return None
        assert run.started_at
        run.first_task_from, run.curve = saved["source"], Curve(columns=saved["curve"])
        taken_at = f"{1000 * (now() - run.started_at).total_seconds():.0f}"
        run.curve.columns[TIME] = " ".join([taken_at] * run.curve.epochs)
        log.note(f"Took the first task from {saved['source']}.")
        state: dict[str, Any] = saved["state"]
        return state

    def offer(self, state: dict[str, Any]) -> None:
        """Keep the trainer's state after the first task, if another run can start from it."""
        run = self._run
        is_of_one_piece = run.code and not run.kept_with and len(run.environments) == 1
        if not (is_of_one_piece and later_settings(run.settings)):
            return
        saved = {
            "identity": self._identity(),
            "source": f"{self._folder.path.name}, trial {self._trial.number}",
            "curve": run.curve.columns,
            "state": state,
        }
        # Neither another run's damaged record nor a second writer of the file may fail this run.
        with suppress(InputError, OSError):
            if self._is_wanted():
                save_tensors(self._path(), saved)

    def _identity(self) -> dict[str, Any]:
        """All that the first task's result depends on, down to its rounding."""
        run = self._run
        return {
            "fingerprint": fingerprint(first_task_settings(run.settings), self._trial.digests),
            "seed": run.seed,
            "split": run.split,
            "code": run.code,
            "environment": run.environments[-1],
        }

    def _path(self) -> Path:
        """Each kind of device has a file of its own. One of other code is replaced."""
        device = hashlib.sha256(self._run.environments[-1]["device"].encode()).hexdigest()[:6]
        name = f"{self._identity()['fingerprint']}-seed{self._run.seed}-{device}"
        return self._folder.first_task_file(name)

    def _is_wanted(self) -> bool:
        """Whether a trial that waits, or one that is still to be proposed, can have this task."""
        study, own, spec = self._study, self._trial, self._study.spec
        varied = {*spec.space, *spec.grid, *(k for each in spec.variants.values() for k in each)}
        if not (later := later_settings(own.settings) & varied):
            return False
        trials = [t for t in self._folder.read_trials() if t.number not in study.dropped]
        if spec.kind == "search" and len(trials) < study.trial_count:
            space = spec.searches()[study.placed(own).variant].space
            others = [space[key] for key in space.keys() & own.settings.keys() - later]
            if all(math.isfinite(dimension.size) for dimension in others):
                return True
        first = without_paths(first_task_settings(own.settings), own.digests).items()
        return any(
            trial.fingerprint != own.fingerprint
            and first <= without_paths(trial.settings, trial.digests).items()
            and not self._folder.read_run(study, trial, self._run.seed).tasks
            for trial in trials
        )
