"""How often the report's answer claims a difference where there is none, on simulated records."""

from functools import cache

import numpy as np
from scipy import stats

from arcl_tune.analysis.report.sections import answer
from tests.analysis.helpers import ALPHA, OBJECTIVE, scored, search_design

STUDIES = 1000


def claims(seeds: int, slope: float, number: int) -> bool:
    """12 trials of one knob. Each seed has a slope of its own, which is 0 on average."""
    generator = np.random.default_rng(number)
    design = search_design(ALPHA, 12, seeds, design_seed=number)
    evidence = scored(*design, lambda settings: 50, generator, noise=0.3)
    slopes = generator.normal(0, slope, seeds)
    for trial in evidence.trials:
        for run, own in zip(trial.runs, slopes, strict=True):
            run.metrics[OBJECTIVE] += own * (trial.record.params["aflc.alpha"] / 3.5 - 1)
    text = " ".join(map(str, answer.section(evidence).blocks))
    return "matters" in text or "none can be told from the best" not in text


def main() -> None:
    stats.studentized_range.ppf = cache(stats.studentized_range.ppf)
    for slope in (0, 0.5, 1.5):
        rates = (np.mean([claims(seeds, slope, n) for n in range(STUDIES)]) for seeds in (2, 3, 5))
        print(f"slopes of sd {slope}: " + ", ".join(f"{rate:.1%}" for rate in rates), flush=True)
    print("with 2, 3 and 5 seeds")


if __name__ == "__main__":
    main()
