import os

import pytest
import torch

# Ray is only ever started by the product, which guards it. MLflow is also imported directly.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
# Two runs at a time on any machine, so that a search lasts long enough to be interrupted.
os.environ["LOKY_MAX_CPU_COUNT"] = "2"
torch.set_num_threads(1)
# The tests start hundreds of processes, which should neither compile nor spin on idle threads.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["OMP_NUM_THREADS"] = "1"


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the core's training tests run")


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("--device"))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
