"""Study records with a known truth, made without training. The tests use them too."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.config.keys import Values
from arcl_tune.config.space import Dimension
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.study_file import Options, load_search
from arcl_tune.metrics import summarise
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import RunRecord, StudyRecord, TaskRecord, TrialRecord, now
from arcl_tune.study.store.snapshot import Snapshot, Trial

SWITCHED_ON = {"aflc.enabled": True, "lider.enabled": True, "raer.enabled": True}
ALPHA = {"aflc.alpha": {"low": 0, "high": 7}}
THREE_KNOBS = ALPHA | {
    key: {"low": 0.01, "high": 1, "log": True} for key in ("lider.w_target", "lider.w_zero")
}
FIVE_KNOBS = THREE_KNOBS | {"raer.rho": {"low": 1, "high": 11}, "buffer.size": [20, 50, 200]}
FIVE_METHODS = {
    "er_at": {},
    "er_trades": {"defense.name": "trades"},
    "ours": {"defense.name": "trades", "aflc.enabled": True, "raer.enabled": True},
    "ours_lider": {"defense.name": "trades"} | SWITCHED_ON,
    "flair": {"learner.name": "flair"},
}
METHODS_SPACE = ALPHA | {
    "train.lr": {"low": 0.01, "high": 0.3, "log": True},
    "lider.w_target": {"low": 0.01, "high": 1, "log": True},
}


def planted_methods(settings: Values) -> float:
    """A true score for any method: the rate is best at 0.1, and AFLC gains most at an α of 4.5."""
    with_aflc = 8 - 0.4 * (settings["aflc.alpha"] - 4.5) ** 2 if "aflc.alpha" in settings else 0
    return 45 - 2 * np.log(settings["train.lr"] / 0.1) ** 2 + with_aflc


def planted(settings: Values) -> float:
    """A true score: α matters most and is best at 4.5, w_target matters a little, no other knob."""
    return 50 - 0.8 * (settings["aflc.alpha"] - 4.5) ** 2 + 0.7 * np.log(settings["lider.w_target"])


def finished_run(
    trial: TrialRecord,
    seed: int,
    score: float,
    split: str = "val",
    forgetting: float = 10.0,
    images: int = 10**6,
    clean_factor: float = 1.25,
) -> RunRecord:
    """A finished run of two tasks, whose clean and robust FAA have the geometric mean `score`."""
    tasks = []
    for row in ([score + forgetting], [score, score]):
        accuracies = {
            f"{scenario}/{kind}": [factor * value for value in row]
            for scenario in ("class_il", "task_il")
            for kind, factor in (("clean", clean_factor), ("robust", 1 / clean_factor))
        }
        counts = dict.fromkeys(("offered", "admitted", "buffer"), [2] * 10)
        tasks.append(TaskRecord(ended_at=now(), accuracies=accuracies, loss=1, **counts))
    run = RunRecord(seed=seed, split=split, settings=trial.settings, tasks=tasks, seconds=36)
    run.task_images = [images] * 2
    run.started_at, run.environments = now(), [{"commit": "abc", "device": "cpu"}]
    run.class_order, run.metrics = list("0123456789"), summarise(run.matrices, split)
    run.end("finished")
    return run


def study_of(spec: StudySpec) -> StudyRecord:
    searches = spec.searches().items()
    budgets = {name: int(min(each.trials, each.point_count)) for name, each in searches if name}
    count = sum(budgets.values()) or spec.trials
    return StudyRecord(id="ab", created_at=now(), spec=spec, trial_count=count, budgets=budgets)


def search_design(
    space: Values, trials: int, seeds: int = 3, design_seed: int = 0, **file: Any
) -> tuple[StudyRecord, list[TrialRecord]]:
    """A search and its trials, at random points. `file` holds further keys of the study file.

    Any `variants` take turns and repeat no point, and no component is switched on for them all.
    """
    fixed = {} if "variants" in file else SWITCHED_ON
    content = {"fixed": fixed, "space": space, "trials": trials, "seeds": list(range(seeds))}
    study = study_of(load_search(content | file, Options()))
    generator = np.random.default_rng(design_seed)

    def draw(dimension: Dimension) -> Any:
        if dimension.size < np.inf:
            return dimension.value_at(int(generator.integers(dimension.size)))
        there, back = (np.log, np.exp) if dimension.log else (float, float)
        return float(f"{back(generator.uniform(there(dimension.low), there(dimension.high))):.4g}")

    def point(spec: StudySpec) -> Values:
        params: Values = {}
        for key in spec.sampling_order:
            if spec.reads(key, params):
                params[key] = draw(spec.space[key])
        return params

    records: list[TrialRecord] = []
    for turn, (variant, spec) in itertools.product(range(trials), study.spec.searches().items()):
        if turn < study.budgets.get(variant or "", trials):
            own = study.spec.variants.get(variant or "", {})
            params = own | point(spec)
            while variant and any((r.variant, r.params) == (variant, params) for r in records):
                params = own | point(spec)
            records.append(study.new_trial(len(records), params, variant))
    return study, records


def scored(
    study: StudyRecord,
    records: list[TrialRecord],
    truth: Callable[[Values], float],
    generator: np.random.Generator,
    noise: float = 1.0,
    clean_factor: Callable[[Values], float] = lambda settings: 1.25,
) -> StudyStats:
    """The study with every run finished, at its true score plus noise.

    Each seed also shifts all trials alike, by much more than the noise, as paired seeds do. Clean
    FAA is the score times `clean_factor`, and robust FAA the score divided by it.
    """
    shifts = generator.normal(0, 3 * noise, len(study.spec.seeds))

    def runs(record: TrialRecord) -> list[RunRecord]:
        scores = truth(record.settings) + shifts + generator.normal(0, noise, len(shifts))
        pairs = zip(study.spec.seeds, scores.tolist(), strict=True)
        split, factor = study.spec.split, clean_factor(record.settings)
        return [finished_run(record, *pair, split, clean_factor=factor) for pair in pairs]

    return StudyStats(Snapshot(study, [Trial(record, runs(record)) for record in records]))


def stored(stats: StudyStats, path: Path) -> StudyFolder:
    """Write a simulated study to a study folder."""
    folder = StudyFolder(path)
    folder.write_study(stats.snapshot.study)
    for trial in stats.snapshot.trials + stats.snapshot.dropped:
        folder.write_trial(trial.record)
        for run in trial.runs:
            folder.write_run(trial.record, run)
    return folder
