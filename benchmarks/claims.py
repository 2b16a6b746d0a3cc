"""How often the report's claims are right, in simulated searches whose truth is known.

The product's own samplers propose the points.
"""

import argparse
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass

import numpy as np
from joblib import Parallel, delayed

from arcl_tune.analysis.answer import answer_of
from arcl_tune.analysis.curves import curve_of
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.config.keys import DEFAULTS
from arcl_tune.config.study_file import Options, load_search
from arcl_tune.study.search.proposals import propose, results_awaited
from arcl_tune.study.search.trial_scores import TrialScores
from arcl_tune.study.store.snapshot import Snapshot, Trial
from benchmarks.simulation import SWITCHED_ON, THREE_KNOBS, finished_run, study_of

LEVEL = 40
SAMPLERS = ("gp", "tpe", "random", "nsga2")
# Functions of α's position in its range, and of a centre that each study draws.
SHAPES = {
    "line": lambda place, centre: place,
    "peak": lambda place, centre: np.exp(-(((place - centre) / 0.25) ** 2)),
    "cliff": lambda place, centre: 1.0 * (place > centre),
}


@dataclass(frozen=True)
class Scenario:
    """A search in which only α has an effect. Sizes are in standard deviations of run noise."""

    shape: str = "line"
    span: float = 0
    slopes: float = 0  # the spread of each seed's own rise from the middle of the range to its end
    knobs: int = 1
    trials: int = 12
    seeds: int = 3
    earlier_trials: int = 0  # that searched α alone, before the other knobs were added


@dataclass(frozen=True)
class Outcome:
    """How the report did on one search, or its mean over several."""

    is_found: bool
    has_false_claim: bool  # that a knob without an effect matters, or that equal trials differ
    covered: float  # the share of the whole range's points
    is_overstated: bool  # by more than three deviations of a run, with its seed's slope


SCENARIOS = {
    "no effect": Scenario(),
    "no effect, slopes of 1.5": Scenario(slopes=1.5),
    "no effect, slopes of 5": Scenario(slopes=5),
    "a line of 5": Scenario("line", 5),
    "a peak of 5": Scenario("peak", 5),
    "a cliff of 5": Scenario("cliff", 5),
    "a cliff of 30": Scenario("cliff", 30),
    "8 trials: a line of 5": Scenario("line", 5, trials=8),
    "3 knobs: no effect, slopes of 1.5": Scenario(slopes=1.5, knobs=3),
    "3 knobs: a line of 5": Scenario("line", 5, knobs=3),
    "3 knobs, 24 trials: a line of 5": Scenario("line", 5, knobs=3, trials=24),
    "3 knobs: a cliff of 30": Scenario("cliff", 30, knobs=3),
    "3 knobs, 8 trials: a cliff of 30": Scenario("cliff", 30, knobs=3, trials=8),
    "2 knobs added after 8 of 16 trials: a peak of 5": Scenario(
        "peak", 5, knobs=3, trials=16, earlier_trials=8
    ),
    "2 seeds: no effect, slopes of 1.5": Scenario(slopes=1.5, seeds=2),
    "2 seeds: a line of 5": Scenario("line", 5, seeds=2),
}


def simulated(scenario: Scenario, number: int, sampler: str) -> tuple[StudyStats, Callable]:
    """One finished search, and its true score as a function of α."""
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

    def truth(alpha: np.ndarray) -> np.ndarray:
        return LEVEL + scenario.span * (shape(alpha / 7, centre) - least) / (most - least)

    trials: list[Trial] = []
    for count in range(scenario.trials):
        earlier = [TrialScores.of(trial, spec) for trial in trials]
        params = propose(spec, earlier, results_awaited(spec, count, 2))
        if count < scenario.earlier_trials:
            params |= {key: DEFAULTS[key] for key in params if key != "aflc.alpha"}
        record = study.new_trial(count, params)
        alpha = record.params["aflc.alpha"]
        scores = generator.normal(truth(alpha) + shifts + slopes * (alpha / 3.5 - 1), 1)
        trials.append(Trial(record, [finished_run(record, *run) for run in enumerate(scores)]))
    return StudyStats(Snapshot(study, trials)), truth


def outcome(scenario: Scenario, number: int, sampler: str) -> Outcome:
    stats, truth = simulated(scenario, number, sampler)
    answer = answer_of(stats)
    claimed = {key for key, claim in answer.knobs.items() if claim.verdict == "matters"}
    some_trial_is_behind = any(each.verdict == "worse" for each in answer.against_best)
    curve = curve_of(stats.model(answer.objective), stats.knobs[0])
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


def rates(
    scenario: Scenario, numbers: Iterable[int], samplers: Sequence[str] = SAMPLERS
) -> Outcome:
    """The mean outcome, with the samplers taking turns."""
    found = [outcome(scenario, n, samplers[n % len(samplers)]) for n in numbers]
    return Outcome(*np.mean([astuple(each) for each in found], axis=0).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=500, help="searches in each scenario")
    parser.add_argument("--first", type=int, default=0, help="the first study's seed")
    parser.add_argument("--samplers", nargs="+", default=SAMPLERS, choices=SAMPLERS)
    parser.add_argument("--jobs", type=int, default=-1)
    given = parser.parse_args()
    numbers = range(given.first, given.first + given.studies)
    results = Parallel(given.jobs, return_as="generator")(
        delayed(rates)(scenario, numbers, given.samplers) for scenario in SCENARIOS.values()
    )
    print("| truth | false claims | found | band covers | span overstated |\n" + "|---" * 5 + "|")
    for (name, scenario), each in zip(SCENARIOS.items(), results, strict=True):
        found = f"{each.is_found:.1%}" if scenario.span else ""
        print(
            f"| {name} | {each.has_false_claim:.1%} | {found} | {each.covered:.1%} | "
            f"{each.is_overstated:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
