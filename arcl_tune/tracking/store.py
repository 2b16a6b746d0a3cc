"""Where the MLflow store is, and how it is opened."""

import logging
import os
import re
import shutil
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
from arcl_tune.tracking.batching import batched
from arcl_tune.tracking.client_settings import client_settings

if TYPE_CHECKING:
    from mlflow import MlflowClient

PREFIX_VARIABLE = "ARCL_TUNE_EXPERIMENT_PREFIX"
_WITHOUT_A_SERVER = ("", "file", "sqlite", "postgresql", "mysql", "mssql")
_OTHER_SCHEMA = re.compile("out-of-date database schema|Can't locate revision")

logger = logging.getLogger(__name__)


class DamagedStore(StudyError):
    """The embedded store was damaged. The next client gets an empty one."""


@dataclass(frozen=True)
class Store:
    """The MLflow store: the user's MLFLOW_TRACKING_URI, or else an SQLite file in the root."""

    root: Path
    users_uri: str | None
    prefix: str = ""  # of each experiment's name

    @classmethod
    def at(cls, root: Path) -> "Store":
        uri, prefix = os.environ.get("MLFLOW_TRACKING_URI"), os.environ.get(PREFIX_VARIABLE, "")
        return cls(root.expanduser().resolve(), uri or None, prefix if uri else "")

    @property
    def database(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def uri(self) -> str:
        return self.users_uri or _sqlite_uri(self.database)

    @property
    def scheme(self) -> str:
        """The kind of store, such as sqlite, https or arn. It is empty for a plain path."""
        found = re.match(r"databricks(?=$|[-:])|[a-z][a-z0-9.-]*(?=(\+\w+)?:)", self.uri.lower())
        return found[0] if found else ""

    @property
    def is_server(self) -> bool:
        """Whether the store is a service, which has its own web interface and artifact store."""
        return self.scheme not in _WITHOUT_A_SERVER

    def artifact_location(self, study_id: str) -> str | None:
        """Where a study's artifacts go; None for a server, which chooses for itself."""
        return None if self.is_server else (self.root / ".mlflow-artifacts" / study_id).as_uri()

    @contextmanager
    def writing(self) -> Iterator["MlflowClient"]:
        """An MLflow client. The SQLite store is locked for as long as the client is held."""
        if self.scheme == "databricks" and not self.prefix.startswith("/"):
            raise StudyError(
                "Databricks names each experiment by a path in its workspace; set "
                f"{PREFIX_VARIABLE} to a folder there, such as /Users/YOU/"
            )
        lock = nullcontext() if self.users_uri else locked(self.root / ".mlflow.lock")
        with client_settings(), lock:
            if not self.users_uri and not self.database.exists():
                self._create_database()
            try:
                yield self._client()
            except Exception as error:
                if not self.users_uri:
                    self._explain(error)
                raise

    @contextmanager
    def writing_runs(self) -> Iterator["MlflowClient"]:
        """Like `writing`, but an SQLite store may get the runs only when the block ends."""
        with self.writing() as plain:
            is_sqlite = self.scheme == "sqlite"
            with batched(plain, self.uri) if is_sqlite else nullcontext(plain) as client:
                yield client

    def _client(self) -> "MlflowClient":
        from mlflow import MlflowClient

        try:
            return MlflowClient(self.uri)
        except Exception as error:
            if hasattr(error, "supported_uri_schemes"):
                raise StudyError(
                    f"MLflow does not know the scheme '{self.scheme}' in MLFLOW_TRACKING_URI; "
                    "install the service's plug-in, such as azureml-mlflow or sagemaker-mlflow"
                ) from None
            if not _OTHER_SCHEMA.search(str(error)):
                raise
        if self.users_uri:
            raise StudyError(
                "another version of MLflow made the database in MLFLOW_TRACKING_URI. If that was "
                'an older one, back it up and run: mlflow db upgrade "$MLFLOW_TRACKING_URI". '
                "If it was a newer one, run: pip install --upgrade mlflow"
            )
        self._upgrade_database()
        return MlflowClient(self.uri)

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

    def _upgrade_database(self) -> None:
        """Give the store this MLflow's schema. A copy is migrated, since a migration may fail."""
        import mlflow.db

        partial = self.root / f".mlflow-partial-{uuid.uuid4().hex}"
        try:
            shutil.copy(self.database, partial)
            mlflow.db.commands(["upgrade", _sqlite_uri(partial)], standalone_mode=False)
            partial.replace(self.database)
        except Exception as error:
            raise StudyError(
                f"another version of MLflow made {self.database}, and this one cannot upgrade it "
                f"({cause_of(error)}). Run 'pip install --upgrade mlflow', or move that file away "
                "so that 'arcl-tune ui' builds a new one from the studies."
            ) from None
        finally:
            partial.unlink(missing_ok=True)
        logger.warning("%s was upgraded for MLflow %s.", self.database, mlflow.__version__)


def migrate(path: Path) -> None:
    """Make an empty store, which MLflow does by running each of its migrations."""
    from mlflow import MlflowClient

    MlflowClient(_sqlite_uri(path)).search_experiments()


def _sqlite_uri(path: Path) -> str:
    """The path as a URI. An unescaped ? or % would silently open another database."""
    return "sqlite:///" + re.sub("[%?]", lambda match: quote(match[0]), str(path))


def cause_of(error: Exception) -> str:
    """An error in one line without credentials. Only a library's message is cut short."""
    line = without_credentials(str(error)).strip().partition("\n")[0] or type(error).__name__
    return line if isinstance(error, StudyError) else line[:300]


def without_credentials(text: str) -> str:
    """Remove passwords and query strings from the URIs in a text.

    The user's own URI is matched exactly, as it may be malformed, and others by pattern.
    """
    address = os.environ.get("MLFLOW_TRACKING_URI", "").split("://", 1)[-1]
    for secret in ("".join(address.rpartition("@")[:2]), "".join(address.partition("?")[1:])):
        text = text.replace(secret, "")
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", text)
