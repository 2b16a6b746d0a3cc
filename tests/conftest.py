import os
import runpy
from pathlib import Path

import pytest

STARTUP = Path(__file__).with_name("startup")

# Ray is only ever started by the product, which guards it. MLflow is also imported directly.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
# The same number of cores on any machine.
os.environ["LOKY_MAX_CPU_COUNT"] = "2"
# The tests start hundreds of processes, which should neither compile nor spin on idle threads.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (or the other tests starve Ray's workers)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), os.getenv("PYTHONPATH")]))
runpy.run_path(str(STARTUP / "sitecustomize.py"))


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the core's training tests run")


@pytest.fixture(scope="session")
def device(request):
    import torch

    return torch.device(request.config.getoption("--device"))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
