"""What MLflow should show for a run and for a trial. Pure functions of the records."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from arcl_tune.analysis.choices import feasibility
from arcl_tune.analysis.rows import buffer_tallies
from arcl_tune.config.keys import Values, format_value
from arcl_tune.study.store.folder import StudyFolder, model_path
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.records import RunRecord, Status, StudyRecord, TrialRecord
from arcl_tune.study.store.run_log import LOG
from arcl_tune.study.store.snapshot import Trial
from arcl_tune.tracking import view
from arcl_tune.tracking.curves import MetricPoint, curves, milliseconds
from arcl_tune.tracking.notes import as_text

REPORT = "report"  # the key of the report's entry
# The tags that an entry may lose, and the names of its scores. Any others are the user's.
OPTIONAL_TAGS = re.compile(
    r"variant|dropped|feasible|reused_from|first_task_from|kept_after_changes_to|notes"
    r"|.+\.(images|warnings|worst_faa)"
)
SCORES = re.compile(rf"(val|test)/.+|{view.OBJECTIVE}|{view.ORDER}")

Identity = tuple[str, int | None]


@dataclass(frozen=True)
class Entry:
    """Everything that MLflow shows for one of its runs: a run of ours, a trial or the report."""

    key: str
    name: str
    state: str
    started_at: int
    ended_at: int | None
    params: dict[str, str]
    tags: dict[str, str]
    note: str = ""  # in Markdown
    curves: list[MetricPoint] = field(default_factory=list)  # the oldest point first
    scores: dict[str, float] = field(default_factory=dict)  # a seed or an attack may change them
    step: int = 0  # of the scores
    artifacts: dict[str, Any] = field(default_factory=dict)  # by name: JSON, a file or a folder

    @property
    def identity(self) -> Identity:
        return identity_of(self.key, self.started_at, is_run=self.tags["kind"] == "run")

    @cached_property
    def revision(self) -> str:
        """A digest that changes whenever the entry must be written again."""
        return digest(self)


def digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:12]


def identity_of(key: str, started_at: int, is_run: bool) -> Identity:
    """What an MLflow run is found by. A run that is trained again keeps its key, not its start."""
    return key, started_at if is_run else None


def run_identity(trial: TrialRecord, run: RunRecord) -> Identity:
    assert run.started_at
    return identity_of(trial.run_key(run.seed), milliseconds(run.started_at), is_run=True)


def run_entry(
    folder: StudyFolder, study: StudyRecord, trial: Trial, run: RunRecord, is_live: bool
) -> Entry:
    assert run.started_at
    number = trial.record.number
    tags = {"kind": "run", "trial": str(number), "seed": str(run.seed), "status": run.status}
    tags |= {"data_digest": trial.record.digests.get(DATA, ""), **_place_tags(study, trial)}
    tags |= {"reused_from": run.reused_from} if run.reused_from else {}
    tags |= {"first_task_from": run.first_task_from} if run.first_task_from else {}
    tags |= {"notes": " ".join(run.notes)} if run.notes else {}
    tags |= {"kept_after_changes_to": ", ".join(run.kept_with)} if run.kept_with else {}
    if weights := model_path(trial.record, run):
        call = f"arcl_tune.load_model({str(folder.path)!r}, trial={number}, seed={run.seed})"
        tags |= {"model": weights, "load_model": call}
    tags["precision"] = run.settings["train.precision"]
    for name, attack in run.attacks.items():
        tags |= {
            f"{name}.images": str(attack.images),
            f"{name}.warnings": " ".join(attack.warnings),
            **{f"{name}.{key}.worst_faa": str(faa) for key, faa in attack.worst_faa.items()},
        }
    tags |= {f"{_valid(name)}.images": str(a.images) for name, a in run.other_threats.items()}
    for name in run.environments[0]:
        tags[name] = ", ".join(dict.fromkeys(env.get(name, "unknown") for env in run.environments))
    tags["mlflow.source.git.commit"] = run.environments[-1]["commit"]
    artifacts: dict[str, Any] = {
        "matrices.json": run.matrices,
        "buffer.json": {"classes": run.class_order, **buffer_tallies(run)},
    }
    if (log := folder.run_folder(trial.record, run.seed) / LOG).is_file():
        artifacts[LOG] = log
    return Entry(
        key=trial.record.run_key(run.seed),
        name=_name(study, trial, f", seed {run.seed}"),
        state=_state(run.status, is_live),
        started_at=milliseconds(run.started_at),
        ended_at=milliseconds(run.finished_at) if run.finished_at else None,
        params=_params(run.settings | {"seed": run.seed, "split": run.split}),
        tags=tags,
        note=as_text(run.error or ""),
        curves=sorted(curves(run), key=lambda point: point[2]),
        # Final names appear only at the end: after one task, any run would top the table.
        scores=run.metrics | _under_other_threats([run]),
        step=len(run.tasks),
        artifacts=artifacts if run.finished_at else {},
    )


def train_entry(folder: StudyFolder, study: StudyRecord, run: Entry) -> Entry:
    """A run of `train` among others. It has no trial above it, so it is a row of the table."""
    scores = run.scores | view.table_scores(study.spec, run.scores)
    return replace(run, name=folder.path.name, scores=scores)


def trial_key(trial: Trial) -> str:
    return f"{trial.record.fingerprint}-{trial.record.number}"


def trial_entry(study: StudyRecord, trial: Trial, is_live: bool) -> Entry:
    record = trial.record
    started = [run for run in trial.runs if run.started_at]
    ends = [milliseconds(run.finished_at) for run in trial.runs if run.finished_at]
    ended_at = max(ends) if trial.status != "unfinished" else None
    feasible = None if record.number in study.dropped else feasibility(study.spec, trial)
    scores = trial.statistics | _under_other_threats(trial.runs)
    return Entry(
        key=trial_key(trial),
        name=_name(study, trial, f": {record.label}" if record.label else ""),
        state=_state(trial.status, is_live),
        started_at=min((milliseconds(r.started_at) for r in started if r.started_at), default=0),
        ended_at=ended_at,
        params=_params(started[0].settings | {"split": study.spec.split}) if started else {},
        tags={
            "kind": "trial",
            "trial": str(record.number),
            "seeds": ",".join(str(run.seed) for run in trial.runs),
            "status": trial.status,
            **_place_tags(study, trial),
            **({} if feasible is None else {"feasible": format_value(feasible)}),
        },
        scores=scores | view.table_scores(study.spec, trial.means) | view.sort_key(study, trial),
    )


def report_entry(report: Path) -> Entry | None:
    """An MLflow run that holds the report, since an experiment cannot hold files."""
    page = report / "index.html"
    if not page.exists():
        return None
    written_at = page.stat().st_mtime_ns // 10**6
    parts = (page, report / "figures", report / "tables")
    return Entry(
        key=REPORT,
        name="report",
        state="FINISHED",
        started_at=written_at,
        ended_at=written_at,
        params={},
        tags={"kind": "report"},
        note="Open index.html under Artifacts.",
        artifacts={path.name: path for path in parts if path.exists()},
    )


def _under_other_threats(runs: list[RunRecord]) -> dict[str, float]:
    """The mean scores under the other threats that all these runs met, on as many images."""
    scores = {}
    for name, first in runs[0].other_threats.items():
        each = [run.other_threats[name] for run in runs if name in run.other_threats]
        if [attack.images for attack in each] == [first.images] * len(runs):
            for scenario in first.faa:
                mean = fmean(attack.faa[scenario] for attack in each)
                scores[f"{runs[0].split}/{scenario}/{_valid(name)}_faa"] = mean
    return scores


def _valid(attack: str) -> str:
    """An attack's key as a part of an MLflow name, which cannot hold an exponent's plus sign."""
    return attack.replace("+", "")


def _name(study: StudyRecord, trial: Trial, detail: str) -> str:
    name = f"trial {trial.record.number}{detail}"
    return f"dropped: {name}" if trial.record.number in study.dropped else name


def _place_tags(study: StudyRecord, trial: Trial) -> dict[str, str]:
    """The trial's variant, and the reason if the study file does not cover it."""
    tags = {"variant": trial.record.variant, "dropped": study.dropped.get(trial.record.number)}
    return {name: value for name, value in tags.items() if value}


def _state(status: Status, is_live: bool) -> str:
    if status == "unfinished":
        return "RUNNING" if is_live else "KILLED"
    return {"finished": "FINISHED", "pruned": "KILLED"}.get(status, "FAILED")


def _params(settings: Values) -> dict[str, str]:
    return {key: format_value(value) for key, value in settings.items() if value is not None}
