"""timm's models as backbones. The hub is replaced by a small model with random weights."""

import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.nn.utils import get_total_norm

from arcl_tune.config.backbones import BackboneSettings
from arcl_tune.config.keys import KEYS
from arcl_tune.config.resolve import resolve
from arcl_tune.core.backbones import build_backbone
from arcl_tune.core.backbones.base import ImageShape
from arcl_tune.core.batches import Batch
from arcl_tune.core.gradients import batch_gradient, example_gradients
from arcl_tune.core.network import FrozenNetwork, Network
from arcl_tune.errors import InputError
from tests.core.helpers import TINY_RESNET, fitted, start

VIT, RESNET = "test_vit.r160_in1k", "test_resnet.r160_in1k"


def on_the_hub(name, monkeypatch):
    """Make up a pretrained model, and have timm download it."""
    model = timm.create_model(name).eval()
    monkeypatch.setattr(
        "timm.models._builder.load_state_dict_from_hf", lambda *_, **__: model.state_dict()
    )
    return model


def network(name, shape=(32, 32, 3), **settings):
    backbone = build_backbone(BackboneSettings(name=f"timm:{name}", **settings), ImageShape(*shape))
    return Network(backbone, torch.nn.Identity(), ([0.1], [0.9])).eval()


@pytest.mark.parametrize(("name", "shape"), [(VIT, (32, 24, 3)), (RESNET, (8, 8, 1))])
@torch.no_grad()
def test_a_pretrained_model_gives_timms_features_of_the_same_images(name, shape, monkeypatch):
    theirs = on_the_hub(name, monkeypatch)
    pixels = np.random.default_rng(0).integers(64, 192, (2, *shape), dtype=np.uint8)
    config = timm.data.resolve_model_data_config(theirs) | {"crop_pct": 1, "crop_mode": "squash"}
    prepare = timm.data.create_transform(**config)
    inputs = torch.stack([prepare(Image.fromarray(p.squeeze()).convert("RGB")) for p in pixels])
    expected = theirs.forward_head(theirs.forward_features(inputs), pre_logits=True)
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    save_file(theirs.state_dict(), "model.safetensors")
    ours = network(name, shape)
    from_file = network(name, shape, weights="model.safetensors")
    for model in (ours, FrozenNetwork(ours, torch.float32), from_file):
        assert (model(images) - expected).norm() < 0.01 * expected.norm()  # Pillow rounds
    assert ours.backbone.working_pixels == 160 * 160


@pytest.mark.filterwarnings("error:There is a performance drop")
def test_a_vits_per_example_gradients_average_to_its_batch_gradient():
    vit, batch = network("test_vit"), Batch(torch.rand(2, 3, 32, 32), torch.arange(2), np.arange(2))
    [(_, blocks)] = example_gradients(vit, batch)
    expected = batch_gradient(vit, batch)
    errors = [block.gradients.mean(dim=0) - expected[block.weight] for block in blocks]
    assert len(errors) == len(expected)
    assert get_total_norm(errors) < 1e-4 * get_total_norm(expected.values())


def test_without_weights_a_model_keeps_the_datas_size_if_it_can():
    sizes = [network(n).backbone.working_pixels for n in ("test_resnet", "test_vit")]
    assert sizes == [32 * 32, 160 * 160]


@pytest.mark.parametrize("prefix", ["", "timm/", "hf-hub:timm/", "https://huggingface.co/timm/"])
def test_a_name_as_people_paste_it(prefix):
    assert KEYS["backbone.name"].parse(f"timm:{prefix}{VIT}") == f"timm:{VIT}"


@pytest.mark.parametrize("preset", ["quick", "cub200"])
def test_a_pretrained_tag_loads_its_weights_unless_told_otherwise(preset):
    def weights(name, **given):
        return resolve(preset, {"backbone.name": f"timm:{name}"} | given)["backbone.weights"]

    assert weights(VIT) == "timm"
    assert weights(VIT, **{"backbone.weights": "none"}) == "none"
    assert weights("test_vit") != "timm"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("resnet-18", r"did you mean resnet18\?"),
        ("qqqq", r"timm.list_models\(\) lists them"),
        ("resnet18.a1_in1", "did you mean resnet18.a1_in1k"),
        ("test_convnext", r"(?s)fails on images of 8 × 8.*backbone.resize: always"),
    ],
)
def test_a_model_that_cannot_be_built_is_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        network(name, (8, 8, 1))


def test_a_missing_timm_and_a_failed_download_say_what_to_do(monkeypatch):
    def offline(*arguments, **options):
        raise OSError("no route")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", offline)
    with pytest.raises(InputError, match=r"(?s)no route.*set backbone.weights to that file"):
        network(VIT)
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match=r"pip install 'arcl-tune\[timm\]'"):
        network(VIT)


def test_a_run_with_lider_pretrains_another_only_at_its_own_size():
    values = TINY_RESNET | {"backbone.name": "timm:test_resnet"}
    first = fitted(values | {"lider.enabled": True})
    assert len(first.regularisers["lider"].targets) == 4  # between the stem and four stages
    torch.save(first.final_state(), "final.pt")
    with pytest.raises(InputError, match=r"set backbone\.resize: if_needed"):
        start(values | {"backbone.weights": "final.pt"})
    second = start(values | {"backbone.weights": "final.pt", "backbone.resize": "if_needed"})
    ours, theirs = (run.network.backbone.layers.layer1[0].conv1.weight for run in (first, second))
    assert torch.equal(ours, theirs)
