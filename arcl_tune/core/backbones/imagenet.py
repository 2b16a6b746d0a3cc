"""torchvision's networks for ImageNet, which can load its pretrained weights."""

from torch import Tensor, nn
from torch.nn import functional

from arcl_tune.core.backbones.base import Backbone, BatchNorm, ImageShape


class ResNet50(Backbone):
    """ResNet-50. Its feature maps are taken before the last ReLU of each stage."""

    feature_count = 2048

    def __init__(self, shape: ImageShape) -> None:
        from torchvision.models import resnet50

        super().__init__()
        source = resnet50(norm_layer=BatchNorm)
        self.conv1, self.bn1 = source.conv1, source.bn1
        self.layer1, self.layer2 = source.layer1, source.layer2
        self.layer3, self.layer4 = source.layer3, source.layer4
        self._stages = (source.layer1, source.layer2, source.layer3, source.layer4)

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = [self.bn1(self.conv1(_as_rgb(images)))]
        active = functional.max_pool2d(maps[0].relu(), 3, stride=2, padding=1)
        for *earlier, last in self._stages:
            for block in earlier:
                active = block(active)
            inner = last.bn1(last.conv1(active)).relu_()
            inner = last.bn2(last.conv2(inner)).relu_()
            maps.append(last.bn3(last.conv3(inner)).add_(active))
            active = maps[-1].relu()
        return active.mean(dim=(2, 3)), maps

    def dropout_sites(self) -> list[nn.Module]:
        blocks = [block for stage in self._stages for block in stage]
        return [norm for block in blocks for norm in (block.bn1, block.bn2, block.bn3)]


class EfficientNetB2(Backbone):
    """EfficientNet-B2. Its feature maps are taken at the same layers as in LiDER's code."""

    feature_count = 1408

    def __init__(self, shape: ImageShape) -> None:
        from torchvision.models import efficientnet_b2

        super().__init__()
        self.features = efficientnet_b2(norm_layer=BatchNorm).features
        for layer in (self.features[0], self.features[-1]):
            del layer[-1]  # the activation, which `forward` applies once it has the map
        self.dropout = nn.Dropout(0.3)

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        stem, first_stage, *stages, last_stage, widen = self.features
        maps = [stem(_as_rgb(images))]
        maps.append(first_stage(functional.silu(maps[0])))
        for stage in stages:
            maps.append(stage(maps[-1]))
        maps.append(widen(last_stage(maps[-1])))
        return self.dropout(functional.silu(maps[-1]).mean(dim=(2, 3))), maps

    def dropout_sites(self) -> list[nn.Module]:
        blocks = [block for stage in list(self.features)[1:-1] for block in stage]
        layers = (layer for block in blocks if block.use_res_connect for layer in block.modules())
        return [layer for layer in layers if isinstance(layer, BatchNorm)]


def _as_rgb(images: Tensor) -> Tensor:
    """Repeat a grey image's channel, because ImageNet's networks and weights take three."""
    return images.expand(-1, 3, -1, -1)
