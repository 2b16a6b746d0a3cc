from functools import cache

import pytest

from arcl_tune.tracking import store
from tests.study.helpers import without_mlflow


@pytest.fixture(scope="module", autouse=True)
def one_slot():
    """Each Ray worker takes seconds to start, so a test that needs two asks with `TWO_SLOTS`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        yield


@pytest.fixture(scope="session", autouse=True)
def migrated_once(tmp_path_factory):
    """In this process, a new MLflow store is a copy of the first. Commands make their own."""
    migrate = store.migrate

    @cache
    def empty_store():
        migrate(path := tmp_path_factory.mktemp("mlflow") / "empty.db")
        return path.read_bytes()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "migrate", lambda path: path.write_bytes(empty_store()))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_export():
    """Exporting a confirmation's winner takes seconds, so only test_mlflow_models.py does it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("arcl_tune.api.launch.export_winners", lambda folder: None)
        yield


@pytest.fixture(scope="module")
def unmirrored():
    """For a file whose tests never read MLflow, where the mirror would cost more than the runs."""
    with without_mlflow():
        yield
