"""One row per run, as JSON or CSV."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from arcl_tune.analysis.choices import feasibility
from arcl_tune.analysis.robustness import robustness_of
from arcl_tune.study.store.folder import model_path
from arcl_tune.study.store.records import RunRecord, TrialRecord
from arcl_tune.study.store.snapshot import Snapshot, Trial

Row = dict[str, Any]
_NEGATIVE = re.compile(r"-[\d.]+(e[+-]\d+)?")


def rows_of(snapshot: Snapshot) -> list[Row]:
    """The runs of the covered trials, and those of dropped trials that had started."""
    study = snapshot.study
    return [
        to_row(trial.record, run)
        | {
            "dropped": study.dropped.get(trial.record.number),
            "feasible": None
            if _is_former_cell(snapshot, trial)
            else feasibility(study.spec, trial),
        }
        for trial in sorted(snapshot.trials + snapshot.dropped, key=lambda t: t.record.number)
        for run in trial.runs
        if run.started_at or trial.record.number not in study.dropped
    ]


def _is_former_cell(snapshot: Snapshot, trial: Trial) -> bool:
    """Whether a confirmation has dropped the cell, whose name may now be another's."""
    return bool(snapshot.study.spec.confirms) and trial.record.number in snapshot.study.dropped


def to_row(trial: TrialRecord, run: RunRecord) -> Row:
    return {
        "trial": trial.number,
        "variant": trial.variant,
        "seed": run.seed,
        "status": run.status,
        "finished_at": _timestamp(run.finished_at),
        "seconds": round(run.seconds, 2),
        "error": run.error,
        "notes": run.notes,
        "reused_from": run.reused_from,
        "first_task_from": run.first_task_from,
        "model": model_path(trial, run),
        "params": trial.params,
        "metrics": run.metrics,
        "matrices": run.matrices,
        "class_order": run.class_order,
        "task_images": run.task_images,
        "scalars": [task.scalars for task in run.tasks],
        "stalled": [task.model_dump()["stalled"] for task in run.tasks],
        "buffer": buffer_tallies(run),
        "robustness": robustness_of(run),
        **run.model_dump(mode="json", include={"attacks", "other_threats", "attack_errors"}),
        "settings": run.settings,
        "environments": run.environments,
    }


def buffer_tallies(run: RunRecord) -> dict[str, list[list[int]]]:
    """Counts by task, and by class in the run's order."""
    return {
        "offered": [task.offered for task in run.tasks],
        "admitted": [task.admitted for task in run.tasks],
        "held": [task.buffer for task in run.tasks],
    }


def flatten(rows: Sequence[Row]) -> tuple[list[str], list[Row]]:
    """Column names, and rows of single values: searched settings, metrics, other settings."""
    basics = ["trial", "variant", "seed", "status", "finished_at", "seconds", "error"]
    basics += ["reused_from", "first_task_from", "model", "dropped", "feasible"]
    named = [name for group in ("params", "metrics", "settings") for r in rows for name in r[group]]
    flat = [
        {name: row[name] for name in basics}
        | row["params"]
        | row["metrics"]
        | row["settings"]
        | {f"{name}_images": attack["images"] for name, attack in row["attacks"].items()}
        | {
            f"{name}_images/{scenario}/{score}": value
            for name, attack in row["attacks"].items()
            for score in ("pgd_faa", "worst_faa")
            for scenario, value in attack[score].items()
        }
        | dict(_robustness_columns(row))
        for row in rows
    ]
    return list(dict.fromkeys(basics + named + [name for row in flat for name in row])), flat


def _robustness_columns(row: Row) -> Iterator[tuple[str, float]]:
    for each in row["robustness"]:
        steps = f"_{each['steps']}" if "steps" in each else ""
        prefix = f"robustness/{each['attack']}{steps}/{each['norm']}/{each['eps']}"
        yield f"{prefix}/images", each["images"]
        yield f"{prefix}/{each['scenario']}/faa", each["faa"]


def to_json(rows: Row | Sequence[Row]) -> str:
    return json.dumps(rows, allow_nan=False) + "\n"


def to_csv(rows: Sequence[Row]) -> str:
    columns, flat = flatten(rows)
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: not_a_formula(value) for name, value in row.items()} for row in flat)
    return text.getvalue()


def not_a_formula(value: Any) -> Any:
    """Prefix a quote to text that a spreadsheet would run as a formula. Numbers stay numbers."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula and not _NEGATIVE.fullmatch(value) else value


def _timestamp(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z") if moment else None
