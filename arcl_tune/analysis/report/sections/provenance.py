"""The Provenance section: how the numbers were made, and how to make them again."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator

from arcl_tune.analysis import health
from arcl_tune.analysis.report.blocks import Table, TableRows
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import SPLIT_NAMES, listed
from arcl_tune.config.keys import Values, format_value
from arcl_tune.config.stored import as_trained
from arcl_tune.config.threats import EVALUATION_STEPS, NORM_LABELS, threat_of
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.snapshot import Trial
from arcl_tune.text import counted


def blocks(stats: StudyStats) -> Iterator[Table]:
    snapshot, spec, trials = stats.snapshot, stats.spec, stats.trials
    runs = [run for _, run in snapshot.distinct_runs]
    training = sum(run.seconds for run in runs) / 3600
    done = (attack for run in runs for attack in run.every_attack.values())
    attacks = sum(attack.seconds for attack in done) / 3600
    on_attacks = f" and {attacks:.3f} of attacks" if attacks else ""

    settings = [as_trained(trial.record.settings, spec.split) for trial in trials]

    def values(*keys: str) -> str:
        return _distinct(_settings(each, keys) for each in settings)

    donors = Counter(run.reused_from for run in runs if run.reused_from)
    evidence = snapshot.study.precision_evidence
    takers = sum(bool(run.first_task_from) for run in runs)
    files = {key for run in runs for key in run.code or () if not key.startswith("arcl_tune/")}
    facts = {
        "preset": spec.preset,
        "split": SPLIT_NAMES[spec.split],
        "seeds": ", ".join(map(str, spec.seeds)),
        "data": values("data.name", "data.tasks", "data.class_order"),
        "data digest": _distinct(trial.record.digests.get(DATA, "") for trial in trials),
        "backbone": values("backbone.name", "backbone.weights"),
        "defense": values("defense.name"),
        "buffer policy": values("buffer.policy"),
        "regulariser": values("regulariser.name"),
        "optimiser": values("train.optimizer", "train.schedule"),
        "threat model": _distinct(
            f"{NORM_LABELS[threat_of(each)[0]]}, PGD-{EVALUATION_STEPS}: "
            + _settings(each, ["threat.eps", "threat.eval_step_size"])
            for each in settings
        ),
        "precision": _distinct(run.settings["train.precision"] for run in runs if run.started_at),
        "precision for auto": f"{evidence.choice}. {evidence.summary}" if evidence else "",
        "sampler": f"{spec.sampler.name}, seed {spec.sampler.seed}" if stats.is_search else "",
        "compute": f"{training:.3f} hours of training{on_attacks}, summed over runs",
        "runs from other studies": _distinct(
            f"{counted(count, 'run')} from {name}" for name, count in donors.most_common()
        ),
        "first task from another run": counted(takers, "run") if takers else "",
        "plug-in files": listed(sorted(files), most=20),
        **{name: _distinct(found) for name, found in health.code_versions(runs).items()},
    }
    rows: TableRows = [[name, value] for name, value in facts.items() if value]
    yield Table("provenance", "The data, software and hardware used.", ["item", "value"], rows)
    if rows := [[t.record.number, t.record.variant, rerun_command(stats, t)] for t in trials]:
        caption = (
            "Each command trains a trial again on the first seed. Change --seed for another. It "
            "has a root of its own, where it cannot take the study's run."
        )
        yield Table("commands", caption, ["trial", "variant", "command"], rows, is_code=True)


def rerun_command(stats: StudyStats, trial: Trial) -> str:
    spec, run = stats.spec, trial.runs[0]
    given = trial.record.restated(spec)
    given["train.precision"] = run.settings["train.precision"]
    words = ["arcl-tune", "train", "--preset", spec.preset, "--split", spec.split]
    words += ["--seed", str(run.seed), "--root", "reruns"]
    used = run.environments[-1] if run.environments else {}
    if (threads := used.get("threads", str(spec.resources.threads))) != "1":
        words += ["--cpus", threads]
    for key, value in given.items():
        words += ["--set", f"{key}={format_value(value)}"]
    return shlex.join(words)


def _settings(values: Values, keys: Iterable[str]) -> str:
    """Those of the keys that a trial reads, with their values."""
    read = ((key, values[key]) for key in keys if key in values)
    return ", ".join(f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in read)


def _distinct(texts: Iterable[str]) -> str:
    return listed(list(dict.fromkeys(filter(None, texts))), separator="; ")
