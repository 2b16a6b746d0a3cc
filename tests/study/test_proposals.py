from statistics import fmean

import pytest

from arcl_tune.analysis.ranking import best_per_value, pareto_front, ranked
from arcl_tune.config.study_file import Options, load_search
from arcl_tune.study.search.proposals import propose
from arcl_tune.study.search.trial_scores import TrialScores
from arcl_tune.study.store.records import RunRecord, TrialRecord
from arcl_tune.study.store.snapshot import Trial

FAA, FORGETTING = "val/class_il/clean_faa", "val/class_il/clean_forgetting"
RATE = {"train.lr": {"low": 0.001, "high": 1}}
SAMPLERS = ["gp", "tpe", "nsga2", "random"]


def trial(number, params, *outcomes):
    """An outcome is one seed's (FAA, forgetting), or its status."""
    runs = [
        RunRecord(
            seed=seed,
            split="val",
            settings={},
            status=outcome if isinstance(outcome, str) else "finished",
            metrics={} if isinstance(outcome, str) else {FAA: outcome[0], FORGETTING: outcome[1]},
        )
        for seed, outcome in enumerate(outcomes)
    ]
    return Trial(TrialRecord(number=number, params=params, settings={}, fingerprint=""), runs)


def standings(spec, trials):
    return [TrialScores.of(trial, spec) for trial in trials]


def search(study, count, outcome=lambda params: (50, 0)):
    spec, trials = load_search({"objective": FAA} | study, Options()), []
    for number in range(count):
        params = propose(spec, standings(spec, trials), known=number)
        trials.append(trial(number, params, outcome(params)))
    return [t.record.params for t in trials]


def planted(params):
    error = 100 * (params["train.lr"] - 0.8) ** 2
    return 90 - error, error


@pytest.mark.parametrize("objective", [FAA, FORGETTING, [FAA, FORGETTING]], ids=str)
@pytest.mark.parametrize("sampler", ["gp", "tpe", "nsga2"])
def test_twelve_trials_close_in_on_a_planted_optimum(sampler, objective):
    def late_distance(name):
        seeds = range(2 if name == "gp" else 12)
        study = {"space": RATE, "objective": objective}
        searches = [
            search(study | {"sampler": {"name": name, "seed": s}}, 12, planted) for s in seeds
        ]
        return fmean(abs(point["train.lr"] - 0.8) for points in searches for point in points[6:])

    assert late_distance(sampler) < 0.75 * late_distance("random")


def test_a_best_value_on_the_edge_keeps_the_search_near_it():
    points = search({"space": RATE}, 12, lambda params: (100 * params["train.lr"], 0))
    late = [point["train.lr"] for point in points[6:]]
    assert min(late) > 0.7 and len(set(late)) == 6
    assert all(rate == float(f"{rate:.4g}") for rate in late)


def test_a_diverging_region_is_avoided():
    def cliff(params):
        return "diverged" if params["train.lr"] > 0.4 else (50 + params["train.lr"], 0)

    points = search({"space": RATE, "start": [{"train.lr": 0.1}, {"train.lr": 0.2}]}, 14, cliff)
    assert sum(point["train.lr"] > 0.5 for point in points[6:]) <= 2


def test_proposals_follow_the_sampler_seed_and_not_the_name():
    study = {"space": RATE, "sampler": "tpe"}
    assert search(study, 7, planted) == search(study | {"name": "other"}, 7, planted)
    assert search(study, 1) != search(study | {"sampler": {"name": "tpe", "seed": 1}}, 1)


def test_results_beyond_the_known_ones_change_nothing():
    spec = load_search({"space": RATE, "objective": FAA}, Options())
    known = [trial(n, {"train.lr": rate}, (rate, 0)) for n, rate in enumerate([0.1, 0.5, 0.7])]
    late, early = (trial(3, {"train.lr": 0.2}, outcome) for outcome in ("unfinished", (99, 0)))
    first, second = (propose(spec, standings(spec, [*known, t]), 3) for t in (late, early))
    assert first == second


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_finite_space_is_covered_without_a_repeat(sampler):
    space = {"buffer.size": [10, 20, 50], "train.lr": {"low": 0.1, "high": 0.3, "step": 0.1}}
    points = search({"space": space, "sampler": sampler}, 9)
    assert sorted((p["buffer.size"], p["train.lr"]) for p in points) == [
        (size, rate) for size in (10, 20, 50) for rate in (0.1, 0.2, 0.3)
    ]


def test_starting_points_come_first_and_types_follow_the_setting():
    space = RATE | {"buffer.size": {"low": 10, "high": 5000, "log": True}}
    start = [{"train.lr": 0.123456, "buffer.size": 200}, {"buffer.size": 77}]
    points = search({"space": space, "start": start}, 6)
    assert points[0] == start[0] and points[1]["buffer.size"] == 77
    assert all(type(p["buffer.size"]) is int and 10 <= p["buffer.size"] <= 5000 for p in points)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_knob_is_sampled_only_where_it_is_read(sampler):
    space = {
        "defense.beta": [1, 6],
        "defense.name": ["at", "trades"],
        "lider.enabled": [False, True],
    }
    study = {"space": space | {"lider.targets": ["learned", "frozen"]}, "sampler": sampler}
    assert load_search(study, Options()).point_count == 9
    for point in search(study, 9):
        assert ("defense.beta" in point) == (point["defense.name"] == "trades")
        assert ("lider.targets" in point) == point["lider.enabled"]


def numbers(trials):
    return [t.record.number for t in trials]


TRIALS = [
    trial(0, {"buffer.size": 50}, (60, 10), (70, 20)),
    trial(1, {"buffer.size": 50}, (99, 0), "diverged"),
    trial(2, {"buffer.size": 20}, (50, 5), (50, 5)),
    trial(3, {"buffer.size": 50}, (40, 30), (80, 30)),
    trial(4, {"buffer.size": 10}, (99, 0), "unfinished"),
]


def test_only_trials_whose_every_seed_finished_are_ranked():
    assert numbers(ranked(TRIALS, [FAA])) == [0, 3, 2]
    assert numbers(ranked(TRIALS, [FORGETTING])) == [2, 0, 3]
    assert (TRIALS[0].means[FAA], TRIALS[0].spreads[FAA]) == pytest.approx((65, 50**0.5))


def test_the_pareto_front_and_accuracy_against_size():
    assert numbers(pareto_front(TRIALS, [FAA, FORGETTING])) == [0, 2]
    assert numbers(best_per_value(TRIALS, [FAA], "buffer.size")) == [2, 0]
