"""What MLflow should show for a run and for a trial. Pure functions of the records."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from arcl_tune.analysis.rows import buffer_tallies
from arcl_tune.config.keys import Values, format_value
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.records import RunRecord, Status, StudyRecord
from arcl_tune.study.store.snapshot import Trial
from arcl_tune.tracking.curves import MetricPoint, curves, milliseconds

REPORT = "report"  # the key of the report's entry
OPTIONAL_TAGS = ("variant", "dropped", "reused_from", "kept_after_changes_to")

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
    metrics: list[MetricPoint] = field(default_factory=list)
    means: dict[str, float] | None = None  # a trial's; they change when a seed is added
    artifacts: dict[str, Any] = field(default_factory=dict)
    files: Path | None = None  # a folder of further artifacts

    @property
    def identity(self) -> Identity:
        return identity_of(self.key, self.started_at, is_run=self.tags["kind"] == "run")

    @property
    def revision(self) -> str:
        """A digest that changes whenever the entry must be written again."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:12]


def identity_of(key: str, started_at: int, is_run: bool) -> Identity:
    """What an MLflow run is found by. A run that is trained again keeps its key, not its start."""
    return key, started_at if is_run else None


def run_entry(study: StudyRecord, trial: Trial, run: RunRecord, is_live: bool) -> Entry:
    assert run.started_at
    number = trial.record.number
    ended_at = milliseconds(run.finished_at) if run.finished_at else None
    tags = {"kind": "run", "trial": str(number), "seed": str(run.seed), "status": run.status}
    tags |= {"data_digest": trial.record.digests.get(DATA, ""), **_place_tags(study, trial)}
    tags |= {"reused_from": run.reused_from} if run.reused_from else {}
    tags |= {"kept_after_changes_to": ", ".join(run.kept_with)} if run.kept_with else {}
    tags["precision"] = run.settings["train.precision"]
    for name, attack in run.attacks.items():
        tags |= {
            f"{name}.images": str(attack.images),
            f"{name}.warnings": " ".join(attack.warnings),
            **{f"{name}.{key}.worst_faa": str(faa) for key, faa in attack.worst_faa.items()},
        }
    for name in run.environments[0]:
        tags[name] = ", ".join(dict.fromkeys(env.get(name, "unknown") for env in run.environments))
    tags["mlflow.source.git.commit"] = run.environments[-1]["commit"]
    artifacts = {
        "matrices.json": run.matrices,
        "buffer.json": {"classes": run.class_order, **buffer_tallies(run)},
    }
    # A later attack may lower a score, and MLflow shows the value with the latest time.
    scored_at = max([ended_at or 0, *(milliseconds(a.finished_at) for a in run.attacks.values())])
    scores = [
        (name, value, scored_at if run.basis_of(name) else ended_at or 0, len(run.tasks))
        for name, value in run.metrics.items()
    ]
    return Entry(
        key=trial.record.run_key(run.seed),
        name=_name(study, trial, f", seed {run.seed}"),
        state=_state(run.status, is_live),
        started_at=milliseconds(run.started_at),
        ended_at=ended_at,
        params=_params(run.settings | {"seed": run.seed, "split": run.split}),
        tags=tags | {"mlflow.note.content": run.error or ""},
        # Final names appear only at the end: after one task, any run would top the table.
        metrics=curves(run) + scores,
        artifacts=artifacts if run.finished_at else {},
    )


def trial_key(trial: Trial) -> str:
    return f"{trial.record.fingerprint}-{trial.record.number}"


def trial_entry(study: StudyRecord, trial: Trial, is_live: bool) -> Entry:
    record = trial.record
    started = [run for run in trial.runs if run.started_at]
    ends = [milliseconds(run.finished_at) for run in trial.runs if run.finished_at]
    ended_at = max(ends) if trial.status != "unfinished" else None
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
        },
        means=trial.statistics,
    )


def report_entry(report: Path) -> Entry | None:
    """An MLflow run that holds the report, since an experiment cannot hold files."""
    page = report / "index.html"
    if not page.exists():
        return None
    written_at = page.stat().st_mtime_ns // 10**6
    return Entry(
        key=REPORT,
        name="report",
        state="FINISHED",
        started_at=written_at,
        ended_at=written_at,
        params={},
        tags={"kind": "report", "mlflow.note.content": "The report is index.html under Artifacts."},
        files=report,
    )


def table_view(study: StudyRecord) -> str:
    """A saved view of the runs table, which by default shows no setting and no metric."""
    spec = study.spec
    shown = [*spec.objectives, *spec.constraints]
    faas = [f"{spec.split}/class_il/{name}_faa" for name in ("clean", "robust")]
    metrics = [f"metrics.`{name}`" for name in dict.fromkeys(shown + faas)]
    # Not sorted by score: MLflow would ungroup the trials and put one lucky seed on top.
    in_variants = (key for own in spec.variants.values() for key in own)
    params = [f"params.`{key}`" for key in dict.fromkeys([*spec.space, *in_variants, *spec.grid])]
    return json.dumps({"selectedColumns": metrics + params})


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
