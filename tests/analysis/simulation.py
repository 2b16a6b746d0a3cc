"""Searches with a known truth, whose points come from the product's own samplers."""

from dataclasses import dataclass

import numpy as np

from arcl_tune.analysis.answer import answer_of
from arcl_tune.analysis.curves import curve_of
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.config.study_file import Options, load_search
from arcl_tune.study.search.proposals import propose, results_awaited
from arcl_tune.study.search.trial_scores import TrialScores
from arcl_tune.study.store.snapshot import Snapshot, Trial
from tests.analysis.helpers import SWITCHED_ON, THREE_KNOBS, finished_run, study_of

LEVEL = 40
SAMPLERS = ("gp", "tpe", "random", "nsga2")
# Of α's position in its range, and of a centre that each study draws.
SHAPES = {
    "line": lambda place, centre: place,
    "peak": lambda place, centre: np.exp(-(((place - centre) / 0.25) ** 2)),
    "cliff": lambda place, centre: 1.0 * (place > centre),
}


@dataclass(frozen=True)
class Scenario:
    """Only α has an effect. All sizes are in standard deviations of a run's noise."""

    shape: str = "line"
    span: float = 0
    slopes: float = 0  # the spread of each seed's own rise from the middle of the range to its end
    knobs: int = 1
    trials: int = 12
    seeds: int = 3


@dataclass(frozen=True)
class Outcome:
    is_found: bool
    has_false_claim: bool  # that a knob without an effect matters, or that equal trials differ
    covered: float  # the share of the whole range's points
    is_overstated: bool  # by more than three deviations of a run, with its seed's slope


def simulated(scenario, number, sampler):
    """The evidence, and the true curve."""
    generator = np.random.default_rng([number, scenario.knobs, int(10 * scenario.slopes)])
    content = {
        "fixed": SWITCHED_ON,
        "space": dict(list(THREE_KNOBS.items())[: scenario.knobs]),
        "trials": scenario.trials,
        "seeds": list(range(scenario.seeds)),
        "sampler": {"name": sampler, "seed": number},
    }
    study = study_of(load_search(content, Options()))
    spec, centre = study.spec, generator.uniform(0.3, 0.7)
    shifts, slopes = (generator.normal(0, sd, scenario.seeds) for sd in (1, scenario.slopes))
    shape = SHAPES[scenario.shape]
    least, most = np.quantile(shape(np.linspace(0, 1, 201), centre), [0, 1])

    def truth(alpha):
        return LEVEL + scenario.span * (shape(alpha / 7, centre) - least) / (most - least)

    trials = []
    for count in range(scenario.trials):
        standings = [TrialScores.of(trial, spec.objectives) for trial in trials]
        record = study.new_trial(count, propose(spec, standings, results_awaited(spec, count, 2)))
        alpha = record.params["aflc.alpha"]
        scores = generator.normal(truth(alpha) + shifts + slopes * (alpha / 3.5 - 1), 1)
        trials.append(Trial(record, [finished_run(record, *run) for run in enumerate(scores)]))
    return StudyStats(Snapshot(study, trials)), truth


def outcome(scenario, number, sampler):
    evidence, truth = simulated(scenario, number, sampler)
    answer = answer_of(evidence)
    claimed = {key for key, claim in answer.knobs.items() if claim.verdict == "matters"}
    some_trial_is_behind = any(each.verdict == "worse" for each in answer.against_best)
    curve = curve_of(evidence.model(answer.objective), evidence.knobs[0])
    true = truth(np.array(curve.values))
    return Outcome(
        is_found="aflc.alpha" in claimed,
        has_false_claim=bool(
            claimed - {"aflc.alpha"} if scenario.span else claimed or some_trial_is_behind
        ),
        covered=np.mean((curve.lows <= true) & (true <= curve.highs)),
        is_overstated=answer.knobs["aflc.alpha"].span
        > scenario.span + 3 * np.hypot(1, scenario.slopes),
    )


def rates(scenario, numbers, samplers=SAMPLERS):
    """The mean outcome, with the samplers taking turns."""
    found = [outcome(scenario, n, samplers[n % len(samplers)]) for n in numbers]
    return Outcome(*np.mean([list(vars(each).values()) for each in found], axis=0).tolist())
