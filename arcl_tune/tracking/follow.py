"""Keep the mirror current while a study runs, without ever holding the study up."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from arcl_tune.errors import InputError
from arcl_tune.tracking.client_settings import client_settings
from arcl_tune.tracking.mirror import Mirror
from arcl_tune.tracking.store import Store, cause_of

SYNC_SECONDS, LONGEST_PAUSE_SECONDS = 3, 30
_SHARE_OF_A_CORE = 0.01  # the runs need the rest
LAST_SYNC_SECONDS = 60
LAST_SYNC_SECONDS_IF_INTERRUPTED = 5

_BEHIND = "No result is lost. To update MLflow, run 'arcl-tune ui' or the same command again."

logger = logging.getLogger(__name__)


@contextmanager
def mirrored(study_path: Path, store: Store, with_answer: bool = True) -> Iterator[None]:
    """Mirror the study from a background thread while the block runs. Faults only warn."""
    mirror = Mirror(study_path, store)
    stopping = threading.Event()

    @client_settings()  # the thread may outlive the block
    def follow() -> None:
        is_failing = False
        while True:
            is_last, before = stopping.is_set(), time.thread_time()
            try:
                mirror.sync(is_live=not is_last)
                is_failing = False
            except Exception as error:
                if is_last or not is_failing:
                    logger.warning("MLflow is behind: %s\n%s", cause_of(error), _BEHIND)
                is_failing = True
            if is_last:
                return
            pause = (time.thread_time() - before) / _SHARE_OF_A_CORE
            stopping.wait(min(max(SYNC_SECONDS, pause), LONGEST_PAUSE_SECONDS))

    thread = threading.Thread(target=follow, name="mlflow-mirror", daemon=True)
    patience = LAST_SYNC_SECONDS_IF_INTERRUPTED
    with client_settings():  # here, so that the environment does not change under other threads
        thread.start()
        try:
            yield
            patience = LAST_SYNC_SECONDS
        except InputError:  # it usually comes before any training, with nothing to wait for
            patience = patience if (study_path / "runs").exists() else 0
            raise
        finally:
            mirror.computes_answer = with_answer and patience == LAST_SYNC_SECONDS
            stopping.set()
            thread.join(patience)
            if thread.is_alive() and patience:
                logger.warning("MLflow is behind: it did not catch up in time.\n%s", _BEHIND)
