"""The pieces of a table in the terminal."""

from collections.abc import Collection

from rich import box
from rich.table import Table

from arcl_tune.config.keys import format_point
from arcl_tune.study.store.snapshot import Trial


def new_table(first_heading: str) -> Table:
    return Table(first_heading, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))


def score_cell(trial: Trial, metric: str) -> str:
    if metric not in trial.means:
        return "-"
    spread = f"±{trial.spreads[metric]:.1f}" if trial.spreads else ""
    return f"{trial.means[metric]:.1f}{spread}"


def settings_cell(trial: Trial, grid: Collection[str]) -> str:
    """A variant's name stands for its own settings."""
    variant, params = trial.record.variant, trial.record.params
    point = format_point({k: v for k, v in params.items() if k in grid or not variant}, "\n")
    return "\n".join(filter(None, (variant, point)))
