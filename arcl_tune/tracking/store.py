"""Where the MLflow store is, and how it is opened."""

import logging
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from arcl_tune.study.files import locked

if TYPE_CHECKING:
    from mlflow import MlflowClient

PRIVATE_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_CLIENT_DEFAULTS = {
    # By default one call to a dead server blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    # A pooled connection would go on writing to a store that was deleted between two searches.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}


@dataclass(frozen=True)
class Store:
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
        """A server chooses its own."""
        return None if self.is_server else (self.root / ".mlflow-artifacts" / study_id).as_uri()

    @contextmanager
    def writing(self) -> Iterator["MlflowClient"]:
        """A client, held as the embedded store's only writer."""
        for name, value in (PRIVATE_MLFLOW | _CLIENT_DEFAULTS).items():
            os.environ.setdefault(name, value)
        from mlflow import MlflowClient

        for name in ("mlflow.store", "alembic"):
            logging.getLogger(name).setLevel(logging.WARNING)
        with nullcontext() if self.users_uri else locked(self.root / ".mlflow.lock"):
            if not self.users_uri and not self.database.exists():
                self._create_database()
            yield MlflowClient(self.uri)

    def _create_database(self) -> None:
        """Under another name, because MLflow cannot open a store whose creation was cut short."""
        from mlflow import MlflowClient

        for leftover in self.root.glob(".mlflow-partial-*"):
            leftover.unlink()
        partial = self.root / f".mlflow-partial-{uuid.uuid4().hex}"
        MlflowClient(_sqlite_uri(partial)).search_experiments()
        partial.replace(self.database)


def _sqlite_uri(path: Path) -> str:
    """Unescaped, a ? or % in the path silently opens another database."""
    return "sqlite:///" + re.sub("[%?]", lambda match: quote(match[0]), str(path))


def without_credentials(text: str) -> str:
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", text)
