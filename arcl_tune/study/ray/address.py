"""Which Ray cluster to join, if any. It is checked early, as Ray's own retries take minutes."""

import os
import socket
from pathlib import Path
from urllib.parse import urlsplit

from arcl_tune.errors import InputError

_CONNECT_SECONDS = 5


def cluster_address(given: str | None, study_path: Path) -> str | None:
    """The address to join, or None for a private Ray. RAY_ADDRESS alone joins no cluster."""
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        if "runtime_resources" in study_path.parts:
            raise InputError(
                f"{study_path} lies in the job's working directory, which Ray deletes; "
                "set --root to a folder that every node shares"
            )
        given = given or "auto"
    named = os.environ.get("RAY_ADDRESS")
    if given == "auto" and named and "://" not in named:  # a URL is the Jobs API's, not the head's
        given = named
    if given is not None and given != "auto":
        _require_listener(given)
    return given


def _require_listener(address: str) -> None:
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if "://" in address or not (host and port):
        raise InputError(
            "--address takes auto, or the HOST:PORT that 'ray start --head' printed, and must be "
            "given on one of the cluster's nodes; from elsewhere, use 'ray job submit'"
        )
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(f"--address: no Ray cluster answers at {address}: {error}") from None
