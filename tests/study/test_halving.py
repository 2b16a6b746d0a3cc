"""Successive halving, on the real trial queue with planted results."""

import json

import numpy as np
import pytest

import arcl_tune
from arcl_tune.analysis.answer import answer_of
from arcl_tune.analysis.report.sections import answer, health, importance
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.api.evaluate import runs_to_attack
from arcl_tune.config.study_file import Options, load_search
from arcl_tune.errors import InputError
from arcl_tune.study.search.halving import verdict
from arcl_tune.study.search.proposals import propose
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.search.trial_scores import TrialScores
from arcl_tune.tracking.entries import trial_entry
from benchmarks.simulation import finished_run
from tests.study import helpers
from tests.study.helpers import STUDY, Bench

FIRST_SEED = [50, 40, 60, 55, 30, 52, 70, 45]
SEARCH = STUDY | {"stopping": "seeds", "seeds": [0, 1, 2], "trials": 8, "sampler": "random"}


def planted(trial, seed):
    """The further seeds are much harder, so a pruned trial's own mean would top the ranking."""
    return FIRST_SEED[trial.number] - 25 * (seed > 0)


def drive(folder, slots, score=planted, **options):
    return helpers.drive(folder, slots, score, **options)


def seeds_trained(folder):
    return [sum(bool(run.started_at) for run in t.runs) for t in folder.snapshot().trials]


@pytest.mark.parametrize(("slots", "order"), [(1, 0), (3, 1), (8, 2), (64, 3)])
def test_the_best_third_so_far_go_on_whatever_the_timing(tmp_path, slots, order):
    folder = Bench(tmp_path, SEARCH, points=[]).folder
    drive(folder, slots, order=order)
    assert seeds_trained(folder) == [3, 1, 3, 3, 1, 1, 3, 1]
    results = arcl_tune.status(folder.path)
    assert results.is_complete and results.counts == {"finished": 16, "pruned": 8}
    assert [trial.record.number for trial in results.ranked] == [6, 2, 3, 0]
    assert TrialQueue(folder, slots).is_exhausted


def test_each_rung_halves_those_that_reached_it(tmp_path):
    study = SEARCH | {"stopping": {"factor": 2}, "seeds": [0, 1, 2, 3]}
    folder = Bench(tmp_path, study, points=[]).folder
    drive(folder, 4)
    assert seeds_trained(folder) == [4, 1, 4, 4, 1, 2, 4, 1]


def test_an_interrupted_search_proposes_and_prunes_as_an_unbroken_one(tmp_path):
    def score(trial, seed):
        return 60 - (trial.params["aflc.alpha"] - 5) ** 2 + seed

    study = SEARCH | {"sampler": {"name": "tpe", "startup_trials": 3}}
    whole, broken = (Bench(tmp_path / name, study, points=[]).folder for name in "ab")
    expected, ended = drive(whole, 3, score), []
    while not broken.snapshot().is_complete:
        ended += drive(broken, 3, score, order=len(ended), stop_after=1)
    assert sorted(ended) == sorted(expected) and len(ended) < 24
    assert [t.params for t in whole.read_trials()] == [t.params for t in broken.read_trials()]


def test_a_failed_trial_holds_no_other_up_and_is_judged_when_it_is_retried(tmp_path):
    folder = Bench(tmp_path, SEARCH, points=[]).folder
    drive(folder, 2, lambda t, s: {1: "diverged", 2: "failed"}.get(t.number) or planted(t, s))
    assert seeds_trained(folder) == [3, 1, 1, 3, 1, 3, 3, 1]
    assert sorted(drive(folder, 2)) == [(2, 0), (2, 1), (2, 2)]
    assert folder.snapshot().is_complete and folder.snapshot().trials[1].status == "diverged"


def test_an_added_seed_is_trained_only_by_trials_that_went_on(tmp_path):
    drive(Bench(tmp_path, SEARCH | {"seeds": [0, 1]}, points=[]).folder, 2)
    folder = Bench(tmp_path, SEARCH, points=[]).folder
    assert sorted(drive(folder, 2)) == [(0, 2), (2, 2), (3, 2), (6, 2)]
    assert folder.snapshot().is_complete
    with pytest.raises(InputError, match="add at the end"):
        Bench(tmp_path, SEARCH | {"seeds": [3, 0, 1, 2]}, points=[])


def test_lower_forgetting_is_better_and_a_trade_off_is_never_behind(tmp_path):
    study = SEARCH | {"objective": "val/class_il/clean_forgetting"}
    spec = load_search(study, Options())
    bench = Bench(tmp_path, study)
    bench.folder.write_run(trial := bench.folder.read_trial(0), finished_run(trial, 0, 50))
    assert TrialScores.of(bench.folder.snapshot().trials[0], spec).by_seed[0] == [-12.5]

    def after_one_seed(*scores):
        return TrialScores({}, ["finished", "unfinished", "unfinished"], np.array([scores]), 1)

    rivals = [after_one_seed(60, 20), after_one_seed(70, 25)]
    assert verdict(spec, after_one_seed(10, 26), rivals) == "train"
    assert verdict(spec, after_one_seed(10, 25), rivals) == "prune"


def test_the_sampler_is_told_a_pruned_score_without_its_seeds_luck():
    def proposal_after(statuses, scores):
        trials = [
            TrialScores({"aflc.alpha": 1.0}, ["finished"] * 2, np.array([[60.0], [20.0]])),
            TrialScores({"aflc.alpha": 3.0}, ["finished"] * 2, np.array([[64.0], [24.0]])),
            TrialScores({"aflc.alpha": 6.0}, statuses, np.array(scores)[:, None]),
        ]
        return propose(load_search(STUDY | {"start": []}, Options()), trials, known=3)

    # The first seed scores 20 above the mean of both, so 55 on that seed is worth 35.
    pruned = proposal_after(["finished", "pruned"], [55, np.nan])
    assert pruned == proposal_after(["finished"] * 2, [35.0, 35.0])
    assert pruned != proposal_after(["finished"] * 2, [36.0, 36.0])


def test_rows_mlflow_and_the_report_own_up_to_pruning(tmp_path):
    study = SEARCH | {"space": SEARCH["space"] | {"train.lr": {"low": 0.01, "high": 0.1}}}
    folder = Bench(tmp_path, study, points=[]).folder
    drive(folder, 2)
    rows = json.loads(arcl_tune.export(folder.path))
    assert [(row["status"], bool(row["metrics"])) for row in rows[3:6]] == [
        *[("finished", True), ("pruned", False), ("pruned", False)]
    ]
    snapshot = folder.snapshot()
    assert {trial.number for trial, _ in runs_to_attack(snapshot, None)} == {0, 2, 3, 6}
    entry = trial_entry(snapshot.study, snapshot.trials[1], is_live=False)
    assert (entry.tags["status"], entry.state, entry.scores) == ("pruned", "KILLED", {})
    stats = StudyStats(snapshot)
    claims = answer_of(stats)
    said = str(
        [*answer.paragraphs(claims), *importance.blocks(stats, claims), *health.blocks(stats)]
    )
    assert "4 trials fell behind" in said and "8 pruned" in said
    assert "Importance is not shown" in said
    assert "no detectable effect" not in {claim.verdict for claim in claims.knobs.values()}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"seeds": [0]}, "at least two"),
        ({"space": {"buffer.size": [20, 200]}, "start": []}, "is a cost"),
        ({"stopping": "epochs"}, "choose from seeds, none"),
        ({"stopping": {"factor": 1}}, "stopping.factor"),
        ({"stopping": {"over": "none", "factor": 2}}, "nothing reads this"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        load_search(SEARCH | changes, Options())
