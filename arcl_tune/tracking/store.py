"""Where the MLflow store is, and how it is opened."""

import logging
import os
import re
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from arcl_tune.errors import StudyError
from arcl_tune.study.store.locks import locked

if TYPE_CHECKING:
    from mlflow import MlflowClient

PRIVATE_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_CLIENT_DEFAULTS = {
    # By default one call to a dead server blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # it would print the URI's password too
    # A pooled connection would go on writing to a store that was deleted between two searches.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}


class DamagedStore(StudyError):
    """The embedded store was damaged. The next client gets an empty one."""


@dataclass(frozen=True)
class Store:
    """The MLflow store: the user's MLFLOW_TRACKING_URI, or else an SQLite file in the root."""

    root: Path
    users_uri: str | None

    @classmethod
    def at(cls, root: Path) -> "Store":
        return cls(root.expanduser().resolve(), os.environ.get("MLFLOW_TRACKING_URI") or None)

    @property
    def database(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def uri(self) -> str:
        return self.users_uri or _sqlite_uri(self.database)

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://", "databricks"))

    def artifact_location(self, study_id: str) -> str | None:
        """Where a study's artifacts go; None for a server, which chooses for itself."""
        return None if self.is_server else (self.root / ".mlflow-artifacts" / study_id).as_uri()

    @contextmanager
    def writing(self) -> Iterator["MlflowClient"]:
        """An MLflow client. The SQLite store is locked for as long as the client is held."""
        for name, value in (PRIVATE_MLFLOW | _CLIENT_DEFAULTS).items():
            os.environ.setdefault(name, value)
        from mlflow import MlflowClient

        for name in ("mlflow.store", "alembic"):  # they log each error that they also raise
            logging.getLogger(name).setLevel(logging.CRITICAL)
        with nullcontext() if self.users_uri else locked(self.root / ".mlflow.lock"):
            if not self.users_uri and not self.database.exists():
                self._create_database()
            try:
                yield MlflowClient(self.uri)
            except Exception as error:
                if not self.users_uri:
                    self._explain(error)
                raise

    def _explain(self, error: BaseException | None) -> None:
        """Raise SQLite's own message, which MLflow hides. A damaged store is first renamed."""
        while error and not isinstance(error, sqlite3.Error):
            error = error.__cause__ or error.__context__
        if not error:
            return
        problem = f"{self.database}: {error}"
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            aside = self.database.rename(self.root / f"mlflow-damaged-{uuid.uuid4().hex[:8]}.db")
            remedy = f"The damaged store was renamed to {aside.name}, and a new one is being built."
            raise DamagedStore(f"{problem}. {remedy}") from None
        raise StudyError(problem) from None

    def _create_database(self) -> None:
        """Create the store under a temporary name, since MLflow cannot open a half-made one."""
        # SQLite would apply a journal that an earlier store left to this one.
        for leftover in (*self.root.glob(".mlflow-partial-*"), *self.root.glob("mlflow.db-*")):
            leftover.unlink()
        partial = self.root / f".mlflow-partial-{uuid.uuid4().hex}"
        migrate(partial)
        partial.replace(self.database)


def migrate(path: Path) -> None:
    """Make an empty store, which MLflow does by running each of its migrations."""
    from mlflow import MlflowClient

    MlflowClient(_sqlite_uri(path)).search_experiments()


def _sqlite_uri(path: Path) -> str:
    """The path as a URI. An unescaped ? or % would silently open another database."""
    return "sqlite:///" + re.sub("[%?]", lambda match: quote(match[0]), str(path))


def without_credentials(text: str) -> str:
    """Remove passwords and query strings from the URIs in a text.

    The user's own URI is matched exactly, as it may be malformed, and others by pattern.
    """
    address = os.environ.get("MLFLOW_TRACKING_URI", "").split("://", 1)[-1]
    for secret in ("".join(address.rpartition("@")[:2]), "".join(address.partition("?")[1:])):
        text = text.replace(secret, "")
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", text)
