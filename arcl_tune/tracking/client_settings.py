"""MLflow's settings, which it takes only from the environment. They last while we use MLflow."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ALLOW_FILE_STORE": "true",  # one is used only if MLFLOW_TRACKING_URI names it
    # A pooled connection would go on writing to a store that was deleted between two searches.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
    # By default one call to a dead server blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # it would print the URI's password too
}
# The stores log each error that they also raise, and the other advises on a model's format.
_SILENCED = ("mlflow.store", "mlflow.pytorch")

_lock, _undo, _holders = threading.Lock(), ExitStack(), 0


@contextmanager
def client_settings() -> Iterator[None]:
    """Apply the settings that the user has not made, until the last thread leaves such a block."""
    global _holders
    with _lock:
        if not _holders:
            _apply()
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _undo.close()


def _apply() -> None:
    for name, value in _DEFAULTS.items():
        if name not in os.environ:
            os.environ[name] = value
            _undo.callback(os.environ.pop, name, None)
    for logger in map(logging.getLogger, _SILENCED):
        _undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
