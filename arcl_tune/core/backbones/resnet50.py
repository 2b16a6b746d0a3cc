"""torchvision's ResNet-50, read before each stage's last ReLU."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from arcl_tune.core.backbones.base import Backbone, BatchNorm, ImageShape, as_rgb


class ResNet50(Backbone):
    feature_count = 2048

    def __init__(self, shape: ImageShape) -> None:
        from torchvision.models import resnet50

        super().__init__()
        source = resnet50(norm_layer=BatchNorm)
        self.conv1, self.bn1 = source.conv1, source.bn1
        self.layer1, self.layer2 = source.layer1, source.layer2
        self.layer3, self.layer4 = source.layer3, source.layer4

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = [self.bn1(self.conv1(as_rgb(images)))]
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

    @property
    def _stages(self) -> tuple[Any, ...]:
        return self.layer1, self.layer2, self.layer3, self.layer4
