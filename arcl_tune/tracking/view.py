"""The table that `ui` opens: its order, its columns, and the metrics that exist for its sake."""

import json
from collections.abc import Mapping
from typing import Any

from arcl_tune.analysis.choices import retrained
from arcl_tune.config.spec import StudySpec
from arcl_tune.metrics import metric_of
from arcl_tune.study.store.records import StudyRecord
from arcl_tune.study.store.snapshot import Trial

VIEW = "arcl-tune"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
OBJECTIVE, ORDER = "objective", "order"
_ALWAYS_SHOWN = ("clean_faa", "robust_faa", "clean_forgetting", "robust_forgetting")
_DIGITS = 10  # or a narrow cell would show a rounding error of 1.8e-15 as 1.8
_PIXELS_PER_LETTER, _PADDING, _LEAST_LETTERS = 6, 32, 11
_LEADING_KNOBS = 5  # any more would push the scores off the screen
_MOST_COLUMNS = 30  # the view is a tag, whose length is limited


def table_scores(spec: StudySpec, scores: Mapping[str, float]) -> dict[str, float]:
    """The table's scores under short names, since MLflow cuts a header after some 15 letters."""
    return {_short(n): round(scores[n], _DIGITS) for n in _shown_metrics(spec) if n in scores}


def sort_key(study: StudyRecord, trial: Trial) -> dict[str, float]:
    """The metric that the table is sorted by. MLflow puts the trials that lack it last."""
    spec, variant = study.spec, trial.record.variant
    if trial.record.number in study.dropped:
        return {}
    if spec.confirms:  # test scores rank nothing
        chosen = list(retrained(spec))
        return {ORDER: 1 + (chosen.index(variant) if variant in chosen else len(chosen))}
    may_win = spec.objectives[0] in trial.means and trial.meets(spec.constraints)
    return {OBJECTIVE: round(trial.means[spec.objectives[0]], _DIGITS)} if may_win else {}


def study_view(study: StudyRecord) -> str:
    """A study's trials, best first. MLflow nests no runs in a sorted table, so seeds stay out."""
    spec = study.spec
    in_variants = (key for own in spec.variants.values() for key in own)
    key = f"metrics.`{ORDER if spec.confirms else OBJECTIVE}`"
    knobs = [f"params.`{name}`" for name in dict.fromkeys([*spec.space, *spec.grid, *in_variants])]
    columns = ["tags.`variant`"] if spec.variants else []
    columns += knobs[:_LEADING_KNOBS] + _metric_columns(spec)
    columns += ["tags.`feasible`"] if spec.constraints else []
    columns += [key, *knobs[_LEADING_KNOBS:]]
    rises = bool(spec.confirms) or metric_of(spec.objectives[0]).sign < 0
    return _saved(columns, searchFilter="tags.kind = 'trial'", orderByKey=key, orderByAsc=rises)


def train_view(spec: StudySpec, earlier: str | None) -> str:
    """The runs of `train`, newest first, with a column for each setting that any was given."""
    columns = json.loads(earlier).get("selectedColumns", []) if earlier else []
    own = _metric_columns(spec) + [f"params.`{key}`" for key in ("seed", *spec.fixed)]
    columns = [column for column in own if column not in columns] + columns  # the latest lead
    return _saved(sorted(columns, key=lambda column: not column.startswith("metrics")))


def _saved(columns: list[str], **search: Any) -> str:
    """A view as MLflow saves it."""
    columns = list(dict.fromkeys(columns))[:_MOST_COLUMNS]
    letters = {column: max(_LEAST_LETTERS, len(column.split("`")[1])) for column in columns}
    widths = {column: _PADDING + _PIXELS_PER_LETTER * count for column, count in letters.items()}
    basics = search | {"selectedColumns": columns}
    state = basics | {"columnOrder": columns, "columnWidths": widths}
    # An older tracking server reads only the basics.
    return json.dumps(basics | {"name": VIEW, "createdAt": 0, "state": json.dumps(state)})


def _metric_columns(spec: StudySpec) -> list[str]:
    return [f"metrics.`{_short(name)}`" for name in _shown_metrics(spec)]


def _shown_metrics(spec: StudySpec) -> list[str]:
    usual = (f"{spec.split}/class_il/{name}" for name in _ALWAYS_SHOWN)
    return list(dict.fromkeys([*spec.objectives, *usual, *spec.constraints]))


def _short(metric: str) -> str:
    return metric.replace("/class_il/", "/")
