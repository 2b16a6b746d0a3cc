"""Mi et al.'s CRD, FRI and RRD: what adversarial training costs a continual learner."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from arcl_tune.analysis.comparisons import per_seed, resolved_interval
from arcl_tune.analysis.estimates import Interval
from arcl_tune.analysis.scores import resolution_of
from arcl_tune.metrics import SCENARIOS
from arcl_tune.study.store.identity import DATA, without_paths
from arcl_tune.study.store.snapshot import Trial

_OF_THE_ATTACK = ("threat.train_", "train.capture", "lider.inputs", "aflc.in_attack")
_MAY_DIFFER = ("defense.", "record.", *_OF_THE_ATTACK)
_SHARED_WITH_JOINT = (DATA, "data.", "backbone.", "threat.", "defense.")


@dataclass(frozen=True)
class DefenseCosts:
    defended: Trial
    undefended: Trial
    joint: Trial | None  # the defended one
    crd: Interval
    fri: Interval | None
    rrd: Interval | None


def costs(trials: Sequence[Trial], split: str) -> Iterator[DefenseCosts]:
    """For each defended trial that has an undefended twin."""

    def rise(pair: tuple[Trial, Trial], name: str) -> np.ndarray:
        """From standard to adversarial training, by seed, averaged over the scenarios."""
        metrics = (f"{split}/{scenario}/{name}" for scenario in SCENARIOS)
        return np.mean([per_seed(pair[1], m) - per_seed(pair[0], m) for m in metrics], axis=0)

    def interval(name: str, *terms: tuple[int, tuple[Trial, Trial]]) -> Interval:
        cells = [trial for _, pair in terms for trial in pair]
        step = resolution_of(cells, f"{split}/class_il/{name}")
        by_seed = np.sum([sign * rise(pair, name) for sign, pair in terms], axis=0)
        return resolved_interval(by_seed, step, squared_weights=len(cells))

    finished = [trial for trial in trials if trial.status == "finished"]
    is_plain = [trial.record.settings["defense.name"] == "none" for trial in finished]
    plain = {_apart_from_defense(t): t for t, bare in zip(finished, is_plain, strict=True) if bare}
    defended = [t for t, bare in zip(finished, is_plain, strict=True) if not bare]
    pairs = [(plain[key], t) for t in defended if (key := _apart_from_defense(t)) in plain]
    is_joint = [pair[1].record.settings["learner.name"] == "joint" for pair in pairs]
    joints = [pair for pair, of_joint in zip(pairs, is_joint, strict=True) if of_joint]
    for pair, of_joint in zip(pairs, is_joint, strict=True):
        matching = [other for other in joints if _is_its_ceiling(other[1], pair[1])]
        joint = matching[0] if len(matching) == 1 and not of_joint else None
        forgets = f"{split}/class_il/clean_forgetting" in pair[1].means
        yield DefenseCosts(
            defended=pair[1],
            undefended=pair[0],
            joint=joint[1] if joint else None,
            crd=interval("clean_faa", (-1, pair)),
            fri=interval("clean_forgetting", (1, pair)) if forgets else None,
            rrd=interval("robust_faa", (1, joint), (-1, pair)) if joint else None,
        )


def _apart_from_defense(trial: Trial) -> str:
    settings = without_paths(trial.record.settings, trial.record.digests)
    kept = {k: v for k, v in settings.items() if not k.startswith(_MAY_DIFFER)}
    return json.dumps(kept, sort_keys=True)


def _is_its_ceiling(joint: Trial, trial: Trial) -> bool:
    """Each learner may have its own default rate, but what the sweep set for both must agree."""
    theirs, ours = joint.record.params, trial.record.params
    agrees = all(theirs[key] == ours[key] for key in (theirs.keys() & ours) - {"learner.name"})
    return agrees and _protocol(joint) == _protocol(trial)


def _protocol(trial: Trial) -> str:
    settings = without_paths(trial.record.settings, trial.record.digests)
    kept = {k: v for k, v in settings.items() if k.startswith(_SHARED_WITH_JOINT)}
    return json.dumps(kept, sort_keys=True)
