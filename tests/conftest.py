import gc
import os
import runpy
import sys
from pathlib import Path

import pytest

STARTUP = Path(__file__).with_name("startup")
# These run first, so that the short files fill the cores at the end.
SLOWEST_FIRST = [
    "study/test_disruptions.py",
    "study/test_search.py",
    "study/test_sweep.py",
    "study/test_ui.py",  # xdist queues the fourth file behind the first, so it is a short one
    "study/test_cluster.py",
    "study/test_wheel_and_privacy.py",
    "study/test_stock_tuner.py",
    "study/test_own_defense.py",
    "core/test_contract.py",
    "study/test_plugins.py",
]

# Ray is only ever started by the product, which guards it. MLflow is also imported directly.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
# The same number of cores on any machine.
os.environ["LOKY_MAX_CPU_COUNT"] = "2"
# The tests start hundreds of processes, which should neither compile nor spin on idle threads.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (or the other tests starve Ray's workers)
os.environ["TESTS_DEFER_COMPILER"] = "1"  # see startup/sitecustomize.py
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), os.getenv("PYTHONPATH")]))
sys.path.insert(0, str(STARTUP))  # which a command hands to Ray in place of PYTHONPATH
runpy.run_path(str(STARTUP / "sitecustomize.py"))


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the core's training tests run")


def pytest_collection_modifyitems(items):
    places = {Path(__file__).parent / file: place for place, file in enumerate(SLOWEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path, len(places)))


def pytest_sessionfinish():
    gc.freeze()  # or pytest's last collections would take seconds to scan the imported libraries


@pytest.fixture(scope="session")
def device(request):
    import torch

    return torch.device(request.config.getoption("--device"))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    """The plug-ins that a test writes there are forgotten afterwards, since names recur."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    for name in sys.modules.keys() - before:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if str(file).startswith(str(tmp_path)):
            del sys.modules[name]
