"""The registry of backbones, and the settings that choose one."""

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from arcl_tune.config import scalars
from arcl_tune.config.plugins import to_reference
from arcl_tune.config.section import Conflicts, ReadIf, Section, Text

TIMM = "timm:"
_TIMM_NAME = re.compile(
    r"timm:(?:(?:hf[-_]hub:|https://huggingface\.co/)?timm/)?(\w[\w-]*(?:\.[\w.-]+)?)"
)


class BackboneFacts(NamedTuple):
    """What is known of a backbone before it is built."""

    implementation: str  # as module:class, within arcl_tune.core.backbones
    multiply_adds_per_pixel: int = 0  # as counted on 32 × 32 RGB images
    has_torchvision_weights: bool = False


BACKBONES = {
    "small_cnn": BackboneFacts("small_cnn:SmallCnn", 2_096),
    "resnet18": BackboneFacts("resnet18:ResNet18", 542_400),
    "preact_resnet18": BackboneFacts("preactivated:PreActResNet18", 542_400),
    "wrn_28_10": BackboneFacts("preactivated:WideResNet", 5_120_432),
    "resnet50": BackboneFacts("imagenet:ResNet50", 81_456, has_torchvision_weights=True),
    "efficientnet_b2": BackboneFacts(
        "imagenet:EfficientNetB2", 14_362, has_torchvision_weights=True
    ),
}
_OF_TIMM = BackboneFacts("timm_model:TimmBackbone")


def is_timm(name: str) -> bool:
    return name.startswith(TIMM)


def backbone_facts(name: str) -> BackboneFacts | None:
    """The facts of a built-in backbone or a timm model. A plug-in has none."""
    return _OF_TIMM if is_timm(name) else BACKBONES.get(name)


def to_backbone(text: str) -> str:
    """Read timm:NAME, also as the Hugging Face hub spells NAME, or module:callable."""
    if not is_timm(text):
        return to_reference(text)
    if not (match := _TIMM_NAME.fullmatch(text)):
        raise ValueError(
            f"{text!r} is not one of timm's own models; write timm:NAME, as in timm:resnet18, and "
            "give any other weights as a file in backbone.weights"
        )
    return TIMM + match[1]


def implied_weights(name: str) -> dict[str, str]:
    """The default `backbone.weights` of a timm name with a pretrained tag, by its key."""
    return {"backbone.weights": "timm"} if is_timm(name) and "." in name else {}


_IF_TIMM = ReadIf("backbone.name", is_timm, "backbone.name: timm:NAME")
_IF_PRETRAINED = ReadIf("backbone.weights", lambda weights: weights != "none", "backbone.weights")


class BackboneSettings(Section):
    """The network under the head, its initial weights, and the input that those expect."""

    name: Annotated[str, Text(tuple(BACKBONES), to_backbone)] = Field("small_cnn", title="backbone")
    weights: Annotated[str, Text(("none", "torchvision", "timm"), scalars.to_existing_path)] = (
        Field(
            default_factory=lambda given: "timm" if implied_weights(given["name"]) else "none",
            title="pretrained weights",
        )
    )
    raw_pixels: Annotated[bool, _IF_PRETRAINED] = Field(False, title="raw pixels")
    resize: Annotated[Literal["always", "if_needed"], _IF_TIMM] = Field(
        default_factory=lambda given: "if_needed" if given["weights"] == "none" else "always",
        title="resizing",
    )


def backbone_conflicts(backbone: BackboneSettings) -> Conflicts:
    """The reasons why this backbone cannot have these weights."""
    keys = ("backbone.weights", "backbone.name")
    pretrained = [name for name, facts in BACKBONES.items() if facts.has_torchvision_weights]
    if backbone.weights == "torchvision" and backbone.name not in pretrained:
        others = "timm, to none" if is_timm(backbone.name) else "none"
        yield (
            keys,
            f"torchvision has weights for {' and '.join(pretrained)}, and none that "
            f"fit {backbone.name}; set backbone.weights to {others} or to a file",
        )
    if backbone.weights == "timm" and not is_timm(backbone.name):
        yield (
            keys,
            f"timm's weights are for a backbone.name of the form timm:NAME, not {backbone.name}",
        )
