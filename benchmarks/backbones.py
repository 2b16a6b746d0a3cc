"""The ER+AT step on many backbones, by default settings, against a plain float32 PyTorch loop.

Both loops train the same architecture on images of 32 × 32 pixels. arcl-tune chooses its precision
as `train.precision: auto` does. The times are CPU times on one thread.
"""

import argparse
import math
import pkgutil
import statistics
import time
from dataclasses import replace
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from arcl_tune.config.backbones import BACKBONES, TIMM, is_timm
from arcl_tune.core.backbones.base import Backbone, ImageShape
from benchmarks import loops

SHAPE = ImageShape(32, 32, 3)
NETWORKS = {
    "benchmarks.plugin_backbones:resnet18": "ResNet-18, as a plug-in",
    "timm:resnet18": "`timm:resnet18`",
    "preact_resnet18": "`preact_resnet18`",
    "wrn_28_10": "`wrn_28_10`",
    "benchmarks.narrow_resnet:resnet10": "a narrow ResNet-10, as a plug-in",
    "benchmarks.plugin_backbones:mobilenet": "MobileNetV2, as a plug-in",
    "benchmarks.plugin_backbones:vit": "a small ViT, as a plug-in",
    "benchmarks.plugin_backbones:mlp": "an MLP, as a plug-in",
    "small_cnn": "`small_cnn`",
}
BATCHES = {"wrn_28_10": 4}  # a round on 32 new images would take minutes


class Features(nn.Module):
    """A built-in backbone without its feature maps."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone(images)[0]


def plain_classifier(name: str) -> nn.Module:
    """The architecture as its own code builds it, with a linear head."""
    if is_timm(name):
        import timm

        return timm.create_model(name.removeprefix(TIMM), num_classes=loops.CLASSES)
    if facts := BACKBONES.get(name):
        build = pkgutil.resolve_name(f"arcl_tune.core.backbones.{facts.implementation}")
        body = Features(build(SHAPE))
    else:
        body = pkgutil.resolve_name(name)(SHAPE)
    width = body(torch.zeros(2, SHAPE.channels, SHAPE.height, SHAPE.width)).shape[1]
    return nn.Sequential(body, nn.Linear(width, loops.CLASSES))


def row(name: str, size: loops.StepOptions, seconds: float) -> list[object]:
    """Time both loops on one backbone, for two rounds or for so many seconds."""
    ours = loops.TrainerLoop(size, {"backbone.name": name})
    plain = loops.PlainLoop(replace(size, attack_steps=1), plain_classifier(name))
    plain()  # to warm it up, as the other's first task has
    plain.size, work = size, {"plain": plain, "ours": ours}
    rounds = loops.alternate(work, 2, loops.CPU, time.process_time)
    more = math.floor(seconds / sum(rounds[-1].values())) - len(rounds)
    rounds += loops.alternate(work, more, loops.CPU, time.process_time)
    times = [statistics.median(each[loop] for each in rounds) for loop in work]
    ratios = [each["plain"] / each["ours"] for each in rounds]
    low, median, high = statistics.quantiles(ratios, method="inclusive")
    setting = [NETWORKS.get(name, f"`{name}`"), size.batch, ours.trainer.settings.train.precision]
    return [*setting, *(f"{t:.3g}" for t in times), f"{median:.2f}×", f"{low:.2f} to {high:.2f}"]


def main() -> None:
    installed = [name for name in NETWORKS if find_spec("timm") or not is_timm(name)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=installed, help="values of backbone.name")
    parser.add_argument("--batch", type=int, help="new images in a step; 32, or 4 for wrn_28_10")
    parser.add_argument("--attack-steps", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=4, help="of timing, for each backbone")
    options = parser.parse_args()
    torch.set_num_threads(1)

    print(loops.machine(loops.CPU), end="\n\n")
    print("| backbone | batch | `auto` | plain, s | arcl-tune, s | speed-up | quartiles |")
    print("|---|---|---|---|---|---|---|")
    for name in options.names:
        batch = options.batch or BATCHES.get(name, 32)
        size = loops.StepOptions(loops.CPU, batch, options.attack_steps)
        print("|", " | ".join(map(str, row(name, size, options.seconds))), "|", flush=True)


if __name__ == "__main__":
    main()
