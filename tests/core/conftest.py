import pytest

from arcl_tune.core import evaluation, probe


@pytest.fixture
def training_only(monkeypatch):
    """PGD-20 and the probes, which have tests of their own, would take half of these runs' time."""
    monkeypatch.setattr(evaluation, "EVALUATION_STEPS", 0)
    monkeypatch.setattr(probe, "check_backbone", lambda *arguments: None)
    monkeypatch.setattr(probe, "check_classifier", lambda *arguments: None)
