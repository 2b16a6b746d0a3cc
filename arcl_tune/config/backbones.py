"""The registry of backbones, and the settings that choose one."""

from typing import Annotated, NamedTuple

from arcl_tune.config import scalars
from arcl_tune.config.plugins import to_reference
from arcl_tune.config.section import Conflicts, Section, Text


class BackboneFacts(NamedTuple):
    """What is known of a backbone before it is built."""

    implementation: str  # as module:class, within arcl_tune.core.backbones
    gains_from_bfloat16: bool = False  # a small network spends more on casts than it saves
    has_torchvision_weights: bool = False


_FROM_TORCHVISION = {"gains_from_bfloat16": True, "has_torchvision_weights": True}
BACKBONES = {
    "small_cnn": BackboneFacts("small_cnn:SmallCnn"),
    "resnet18": BackboneFacts("resnet18:ResNet18", gains_from_bfloat16=True),
    "resnet50": BackboneFacts("imagenet:ResNet50", **_FROM_TORCHVISION),
    "efficientnet_b2": BackboneFacts("imagenet:EfficientNetB2", **_FROM_TORCHVISION),
}


class BackboneSettings(Section):
    """The network under the head, and its initial weights."""

    name: Annotated[str, Text(tuple(BACKBONES), to_reference)] = "small_cnn"
    weights: Annotated[str, Text(("none", "torchvision"), scalars.to_existing_path)] = "none"

    @property
    def gains_from_bfloat16(self) -> bool:
        return self.name in BACKBONES and BACKBONES[self.name].gains_from_bfloat16


def backbone_conflicts(backbone: BackboneSettings) -> Conflicts:
    """The reasons why this backbone cannot have these weights."""
    pretrained = [name for name, facts in BACKBONES.items() if facts.has_torchvision_weights]
    if backbone.weights == "torchvision" and backbone.name not in pretrained:
        yield (
            ("backbone.weights", "backbone.name"),
            f"torchvision has weights for {' and '.join(pretrained)}, and none that "
            f"fit {backbone.name}; set backbone.weights to none or to a file",
        )
