"""The `export` command: one row per run, as text."""

from arcl_tune.analysis import rows
from arcl_tune.api.arguments import PathLike, to_choice
from arcl_tune.api.status import status


def export(study: PathLike, format: str = "json") -> str:
    """One row per run, as JSON or CSV text."""
    writers = {"json": rows.to_json, "csv": rows.to_csv}
    return writers[to_choice(format, "--format", writers)](status(study).rows)
