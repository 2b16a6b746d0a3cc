"""The `init` command: copy the files that a new user starts from."""

from pathlib import Path

from arcl_tune.api.arguments import PathLike
from arcl_tune.errors import InputError

SLURM_SCRIPT = Path(__file__).parents[1] / "slurm.sbatch"
SHIPPED_STUDY_FILES = Path(__file__).parents[2] / "search_spaces"


def init(directory: PathLike = ".") -> dict[Path, bool]:
    """Copy the shipped study files and the Slurm script into a folder. No file is overwritten.

    Args:
        directory: The folder, which is created if necessary. It gets `slurm.sbatch`, and the
            study files in `search_spaces`.

    Returns:
        Each file's path, with True if it was written and False if it was there already.

    Raises:
        InputError: The folder cannot be written to.

    Example:
        >>> arcl_tune.init("my_project")
    """
    target = Path(directory).expanduser() / "search_spaces"
    written = {}
    try:
        target.mkdir(parents=True, exist_ok=True)
        copies = {target / file.name: file for file in sorted(SHIPPED_STUDY_FILES.glob("*.yaml"))}
        for path, source in (copies | {target.parent / SLURM_SCRIPT.name: SLURM_SCRIPT}).items():
            written[path] = not path.exists()
            if written[path]:
                path.write_bytes(source.read_bytes())
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error.strerror}") from None
    return written
