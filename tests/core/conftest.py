import pytest

from arcl_tune.core import auto_capture, evaluation, probe
from arcl_tune.core.backbones import resnet18


@pytest.fixture
def training_only(monkeypatch):
    """PGD-20 and the probes, which have tests of their own, would take half of these runs' time."""
    monkeypatch.setattr(evaluation, "EVALUATION_STEPS", 0)
    monkeypatch.setattr(probe, "check_backbone", lambda *arguments: None)
    monkeypatch.setattr(probe, "check_classifier", lambda *arguments: None)


@pytest.fixture
def narrow_resnet(monkeypatch, device):
    """On a CPU, `resnet18` has all its layers at an eighth of their width."""
    conv_and_norm = resnet18._conv_and_norm

    def narrow(inputs, outputs, *shape):
        return conv_and_norm(inputs // 8 or inputs, outputs // 8, *shape)  # colours stay

    if device.type == "cpu":
        monkeypatch.setattr(resnet18, "_conv_and_norm", narrow)
        monkeypatch.setattr(resnet18.ResNet18, "feature_count", 512 // 8)


@pytest.fixture
def auto_captures(monkeypatch, device):
    """`train.capture: auto` records on a CPU too, where a trace stands in for the graph."""
    monkeypatch.setattr(auto_capture, "DEVICES", {device.type})
