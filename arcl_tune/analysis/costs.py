"""Mi et al.'s CRD, FRI and RRD: what adversarial training costs a continual learner."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from arcl_tune.analysis.comparisons import resolved_interval
from arcl_tune.analysis.estimates import Interval, per_seed
from arcl_tune.analysis.scores import resolution_of
from arcl_tune.config.keys import KEYS
from arcl_tune.config.stored import as_trained, is_defended
from arcl_tune.metrics import SCENARIOS
from arcl_tune.study.store.identity import DATA, without_paths
from arcl_tune.study.store.snapshot import Trial

_OF_THE_ATTACK = [
    name for name, key in KEYS.items() if any(c.switch == "defense.name" for c in key.conditions)
]
_MAY_DIFFER = ("defense.", "record.", *_OF_THE_ATTACK)
_PROTOCOL = (DATA, "data.", "backbone.", "threat.", "defense.")


@dataclass(frozen=True)
class DefenseCosts:
    """The three costs of one defended trial, with the trials that they compare it with."""

    defended: Trial
    undefended: Trial
    joint: Trial | None  # the defended one
    crd: Interval
    fri: Interval | None
    rrd: Interval | None


def costs(trials: Sequence[Trial], split: str) -> Iterator[DefenseCosts]:
    """The costs of each defended trial that has an undefended twin."""

    def rise(pair: tuple[Trial, Trial], name: str) -> np.ndarray:
        """The defended score minus the undefended one, by seed, averaged over the scenarios."""
        metrics = (f"{split}/{scenario}/{name}" for scenario in SCENARIOS)
        return np.mean([per_seed(pair[1], m) - per_seed(pair[0], m) for m in metrics], axis=0)

    def interval(name: str, *terms: tuple[int, tuple[Trial, Trial]]) -> Interval:
        cells = [trial for _, pair in terms for trial in pair]
        step = resolution_of(cells, f"{split}/class_il/{name}")
        by_seed = np.sum([sign * rise(pair, name) for sign, pair in terms], axis=0)
        return resolved_interval(by_seed, step, squared_weights=len(cells))

    finished = [trial for trial in trials if trial.status == "finished"]
    plain = {_twin_key(t): t for t in finished if not is_defended(t.record.settings)}
    defended = [trial for trial in finished if is_defended(trial.record.settings)]
    pairs = [(plain[key], trial) for trial in defended if (key := _twin_key(trial)) in plain]
    joints = [pair for pair in pairs if _is_joint(pair[1])]
    for pair in pairs:
        matching = [other for other in joints if _is_its_ceiling(other[1], pair[1])]
        joint = matching[0] if len(matching) == 1 and not _is_joint(pair[1]) else None
        forgets = f"{split}/class_il/clean_forgetting" in pair[1].means
        yield DefenseCosts(
            defended=pair[1],
            undefended=pair[0],
            joint=joint[1] if joint else None,
            crd=interval("clean_faa", (-1, pair)),
            fri=interval("clean_forgetting", (1, pair)) if forgets else None,
            rrd=interval("robust_faa", (1, joint), (-1, pair)) if joint else None,
        )


def _is_joint(trial: Trial) -> bool:
    return trial.record.settings["learner.name"] == "joint"


def _twin_key(trial: Trial) -> str:
    """A key that is equal for trials that differ only in their defense."""
    return _settings_key(trial, lambda key: not key.startswith(_MAY_DIFFER))


def _is_its_ceiling(joint: Trial, trial: Trial) -> bool:
    """Whether the joint trial has this trial's protocol and swept values. Defaults may differ."""
    theirs, ours = joint.record.params, trial.record.params
    agrees = all(theirs[key] == ours[key] for key in (theirs.keys() & ours) - {"learner.name"})
    one, other = (_settings_key(t, lambda key: key.startswith(_PROTOCOL)) for t in (joint, trial))
    return agrees and one == other


def _settings_key(trial: Trial, keep: Callable[[str], bool]) -> str:
    settings = without_paths(
        as_trained(trial.record.settings, trial.runs[0].split), trial.record.digests
    )
    return json.dumps({key: value for key, value in settings.items() if keep(key)}, sort_keys=True)
