"""Records with a known truth, made without training."""

import numpy as np

from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.config.study_file import Options, load_search, load_sweep
from arcl_tune.metrics import summarise
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import RunRecord, StudyRecord, TaskRecord, now
from arcl_tune.study.store.snapshot import Snapshot, Trial

OBJECTIVE = "val/class_il/balanced_faa"
SWITCHED_ON = {"aflc.enabled": True, "lider.enabled": True, "raer.enabled": True}
ALPHA = {"aflc.alpha": {"low": 0, "high": 7}}
THREE_KNOBS = ALPHA | {
    key: {"low": 0.01, "high": 1, "log": True} for key in ("lider.w_target", "lider.w_zero")
}


def finished_run(trial, seed, score, split="val", forgetting=10.0, images=10**6):
    """Two tasks, whose clean and robust FAA have the geometric mean `score`."""
    tasks = []
    for row in ([score + forgetting], [score, score]):
        accuracies = {
            f"{scenario}/{kind}": [factor * value for value in row]
            for scenario in ("class_il", "task_il")
            for kind, factor in (("clean", 1.25), ("robust", 0.8))
        }
        counts = dict.fromkeys(("offered", "admitted", "buffer"), [2] * 10)
        tasks.append(TaskRecord(ended_at=now(), accuracies=accuracies, loss=1, **counts))
    run = RunRecord(seed=seed, split=split, settings=trial.settings, tasks=tasks, seconds=36)
    run.task_images = [images] * 2
    run.started_at, run.environments = now(), [{"commit": "abc", "device": "cpu"}]
    run.class_order, run.metrics = list("0123456789"), summarise(run.matrices, split)
    run.end("finished")
    return run


def study_of(spec):
    return StudyRecord(
        id="ab", created_at=now(), spec=spec, trial_count=spec.trials, branch_settings=[]
    )


def scored(study, records, truth, generator, noise=1.0):
    """Each seed shifts every trial alike by much more than the noise, as paired seeds do."""
    shifts = generator.normal(0, 3 * noise, len(study.spec.seeds))

    def runs(record):
        scores = truth(record.settings) + shifts + generator.normal(0, noise, len(shifts))
        pairs = zip(study.spec.seeds, scores.tolist(), strict=True)
        return [finished_run(record, seed, score, study.spec.split) for seed, score in pairs]

    return StudyStats(Snapshot(study, [Trial(record, runs(record)) for record in records]))


def search_design(space, trials, seeds=3, design_seed=0, **file):
    content = {"fixed": SWITCHED_ON, "space": space, "trials": trials, "seeds": list(range(seeds))}
    study, generator = (
        study_of(load_search(content | file, Options())),
        np.random.default_rng(design_seed),
    )

    def draw(dimension):
        if dimension.size < np.inf:
            return dimension.value_at(int(generator.integers(dimension.size)))
        there, back = (np.log, np.exp) if dimension.log else (float, float)
        return float(f"{back(generator.uniform(there(dimension.low), there(dimension.high))):.4g}")

    def point():
        params = {}
        for key in study.spec.sampling_order:
            if study.spec.reads(key, params):
                params[key] = draw(study.spec.space[key])
        return params

    records = [study.new_trial(number, point()) for number in range(trials)]
    return study, records


def sweep_design(content):
    study = study_of(load_sweep({"seeds": [0, 1, 2]} | content, Options()))
    cells = enumerate(study.spec.cells())
    return study, [study.new_trial(number, params, variant) for number, (variant, params) in cells]


def measured(design, scores, images=10**6):
    """From each trial's scores by seed."""
    study, records = design
    trials = [
        Trial(record, [finished_run(record, *run, images=images) for run in enumerate(row)])
        for record, row in zip(records, scores, strict=True)
    ]
    return StudyStats(Snapshot(study, trials))


def stored(evidence, path):
    folder = StudyFolder(path)
    folder.write_study(evidence.snapshot.study)
    for trial in evidence.snapshot.trials:
        folder.write_trial(trial.record)
        for run in trial.runs:
            folder.write_run(trial.record, run)
    return folder


def planted(settings):
    """α matters most and is best at 4.5; w_target matters a little; w_zero does nothing."""
    return 50 - 0.8 * (settings["aflc.alpha"] - 4.5) ** 2 + 0.7 * np.log(settings["lider.w_target"])
