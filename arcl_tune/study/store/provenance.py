"""Which code made a result."""

import hashlib
import json
import platform
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

_PACKAGES = ("arcl-tune", "torch", "torchvision", "numpy", "ray", "optuna", "mlflow")


def code_versions() -> dict[str, str]:
    """The commit of arcl-tune, and the versions of Python and the main libraries."""
    return {"commit": _commit(), **package_versions()}


@cache
def package_versions() -> dict[str, str]:
    versions = {f"version.{name}": metadata.version(name) for name in _PACKAGES}
    with suppress(metadata.PackageNotFoundError):  # an optional extra
        versions["version.timm"] = metadata.version("timm")
    return {"version.python": platform.python_version(), **versions}


@cache
def source_digest() -> str:
    """A hash of arcl-tune's own source, to compare between the nodes of a cluster."""
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def _commit() -> str:
    checkout = Path(__file__).parents[3]
    if (checkout / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        described = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
        return described.stdout.strip() or "unknown"
    installed_from = metadata.distribution("arcl-tune").read_text("direct_url.json") or "{}"
    return json.loads(installed_from).get("vcs_info", {}).get("commit_id", "unknown")
