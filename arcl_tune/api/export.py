"""The `export` command: one row per run, as text."""

from arcl_tune.analysis import rows
from arcl_tune.api.arguments import PathLike, to_choice
from arcl_tune.api.status import status


def export(study: PathLike, format: str = "json") -> str:
    """Return a study's runs as text, with one row for each run.

    Args:
        study: The study's folder. The study may be unfinished or still running.
        format: "json" for the whole rows, or "csv" for their single values.

    Returns:
        The text that `arcl-tune export` prints. No file is written.

    Raises:
        InputError: The format is unknown, or the folder holds no readable study.

    Example:
        >>> Path("runs.csv").write_text(arcl_tune.export("studies/aflc_alpha", "csv"))
    """
    writers = {"json": rows.to_json, "csv": rows.to_csv}
    return writers[to_choice(format, "--format", writers)](status(study).rows)
