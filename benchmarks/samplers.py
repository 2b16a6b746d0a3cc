"""How close each sampler comes to a planted optimum in 12 trials, against random search.

The score is a parabola that falls by 40 points over a knob's whole range, plus seed noise of one
point. Regret is how far the true score of the trial that a search names best lies below the peak.
As on a two-core machine, each proposal is made while the trial before it is still running.

    python -m benchmarks.samplers [--searches 30]
"""

import argparse
import statistics

import numpy as np

from arcl_tune.config.study_file import Options, load_search
from arcl_tune.study.proposals import propose
from arcl_tune.study.records import RunRecord, TrialRecord
from arcl_tune.study.snapshot import Trial

KNOBS = ("aflc.alpha", "defense.beta", "train.weight_decay")
SAMPLERS = ("random", "tpe", "gp", "nsga2")


def regret(sampler: str, knobs: int, seed: int, trials: int = 12, noise: float = 1) -> float:
    study = {
        "fixed": {"aflc.enabled": True, "defense.name": "trades"},
        "space": {knob: {"low": 0, "high": 1} for knob in KNOBS[:knobs]},
        "sampler": {"name": sampler, "seed": seed},
    }
    spec = load_search(study, Options())
    generator = np.random.default_rng([seed, 10**6])
    optimum = dict(zip(spec.space, generator.uniform(0.1, 0.9, knobs), strict=True))
    history, outcomes = [], []
    for number in range(trials):
        params = propose(spec, history, known=max(0, number - 1))
        shortfall = 40 * sum((params[knob] - optimum[knob]) ** 2 for knob in params)
        score = 70 - shortfall + generator.normal(scale=noise)
        metrics = {spec.objectives[0]: score}
        run = RunRecord(seed=0, split="val", settings={}, status="finished", metrics=metrics)
        record = TrialRecord(number=number, params=params, settings={}, fingerprint="")
        history.append(Trial(record, [run]))
        outcomes.append((score, shortfall))
    return max(outcomes)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--searches", type=int, default=30)
    seeds = range(parser.parse_args().searches)
    print("mean regret in points ± standard error (as a share of random's)")
    for knobs in (1, 2, 3):
        regrets = {name: [regret(name, knobs, seed) for seed in seeds] for name in SAMPLERS}
        means = {name: statistics.fmean(values) for name, values in regrets.items()}
        cells = [
            f"{name} {means[name]:.2f}±{statistics.stdev(values) / len(values) ** 0.5:.2f} "
            f"({means[name] / means['random']:.2f})"
            for name, values in regrets.items()
        ]
        print(f"{knobs} knob(s): {'  '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
