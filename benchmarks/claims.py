"""How often the report's claims are right, in simulated searches whose truth is known."""

import argparse

from joblib import Parallel, delayed

from tests.analysis.simulation import SAMPLERS, Scenario, rates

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
    "2 seeds: no effect, slopes of 1.5": Scenario(slopes=1.5, seeds=2),
    "2 seeds: a line of 5": Scenario("line", 5, seeds=2),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=500, help="in each scenario")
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
