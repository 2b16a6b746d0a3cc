"""Backbones as people write them. Each runs, or is refused before training with the cause."""

import pytest
import torch
from torch import nn
from torchvision.models import resnet18  # noqa: F401 (a user's module may name it too)

from arcl_tune.core.evaluation import evaluation_batch_size
from arcl_tune.core.network import FrozenNetwork
from arcl_tune.errors import InputError
from tests.core.helpers import TWO_TASKS, evaluation_steps, same_run, start, trained

SHORT = TWO_TASKS | {"train.epochs": 1, "threat.train_steps": 1}
BFLOAT16 = {"train.precision": "bfloat16"}


class Plain(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.trunk, self.top = nn.Linear(64, 32), nn.Linear(32, 32)

    def forward(self, images):
        return self.top(self.trunk(images.flatten(1)))


class TrunkWithoutGrad(Plain):
    def forward(self, images):
        with torch.no_grad():
            hidden = self.trunk(images.flatten(1))
        return self.top(hidden + images.flatten(1)[:, :32])


class ChoosesWithoutGrad(Plain):
    def forward(self, images):
        with torch.no_grad():
            choice = self.trunk(images.flatten(1)).argmax(dim=1, keepdim=True)
        return super().forward(images) + 0 * choice


class HookIsAMethod(Plain):
    def __init__(self, shape):
        super().__init__(shape)
        self.hook()

    def hook(self):
        self.top.register_forward_hook(self.keep)

    def keep(self, layer, inputs, output):
        self.kept = output

    def forward(self, images):
        super().forward(images)
        return self.kept


class HookIsALambda(HookIsAMethod):
    def hook(self):
        self.top.register_forward_hook(lambda *arguments: self.keep(*arguments))


class ReachesTheOriginal(Plain):
    def __init__(self, shape):
        super().__init__(shape)
        self.norm = nn.BatchNorm1d(32)
        self.finish = lambda features: self.norm(features)

    def forward(self, images):
        return self.finish(super().forward(images))


class Squeezes(Plain):
    def forward(self, images):
        return super().forward(images)[:, :, None, None].squeeze()


class PlainConstant(Plain):
    def __init__(self, shape):
        super().__init__(shape)
        self.scale = torch.ones(1, 8, 8)

    def forward(self, images):
        return super().forward(images * self.scale)


class ConstantInForward(Plain):
    def forward(self, images):
        return super().forward(images * torch.ones(1, 8, 8))


class TakesPixels(Plain):
    raw_pixels = True


class Enlarges(Plain):
    working_size = (224, 224)


def scripted(shape):
    return torch.jit.script(Plain(shape))


def traced_trunk(shape):
    return nn.Sequential(torch.jit.trace(Plain(shape), torch.ones(2, 1, 8, 8)), nn.Linear(32, 8))


def without_statistics(shape):
    return nn.Sequential(Plain(shape), nn.BatchNorm1d(32, track_running_stats=False))


def zoo(pretrained=False):
    raise AssertionError("this would download")


def on(name):
    return SHORT | {"backbone.name": name if ":" in name else f"{__name__}:{name}"}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("TrunkWithoutGrad", "no gradient through trunk, which runs under no_grad"),
        ("HookIsALambda", "works differently as a copy.*make it a method"),
        ("ReachesTheOriginal", "works differently as a copy"),
        ("scripted", "TorchScript"),
        ("traced_trunk", "TorchScript"),
        ("without_statistics", "one image.*track_running_stats=True"),
        ("ConstantInForward", r"(?s)fails on cpu in bfloat16.*register_buffer"),
        ("torchvision.models:resnet18", "takes no image shape. Write timm:NAME"),
        ("timm.models.resnet:resnet18", "takes no image shape"),
        ("resnet18", "takes no image shape"),
        ("zoo", "takes no image shape"),
    ],
)
def test_a_backbone_that_cannot_run_is_refused_with_the_cause(name, cause):
    with pytest.raises(InputError, match=cause):
        start(on(name) | BFLOAT16)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("HookIsAMethod", {"learner.name": "icarl"}),
        ("ChoosesWithoutGrad", {}),
        ("Squeezes", {"train.batch_size": 1}),
        ("PlainConstant", BFLOAT16),
    ],
)
@evaluation_steps(2)
def test_another_way_to_write_a_backbone_gives_the_same_run(name, values):
    assert same_run(trained(on(name) | values), trained(on("Plain") | values))


def test_a_plain_constant_follows_the_device():
    assert start(on("PlainConstant")).network.to("meta").backbone.layers.scale.is_meta


def test_a_backbone_can_ask_for_raw_pixels():
    network, images = start(on("TakesPixels")).network, torch.rand(3, 1, 8, 8)
    for model in (network, FrozenNetwork(network, torch.float32)):
        assert torch.equal(model.features(images), network.backbone.layers(images))


def test_a_backbone_that_enlarges_its_images_is_attacked_in_small_batches():
    sizes = [evaluation_batch_size(start(on(name)).scored) for name in ("Plain", "Enlarges")]
    assert sizes == [2048, 16]
