"""ResNet-18 in the form that is usual on CIFAR."""

from torch import Tensor, nn

from arcl_tune.core.backbones.base import Backbone, BatchNorm, ImageShape


def _conv_and_norm(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), BatchNorm(outputs)]


class BasicBlock(nn.Module):
    """A residual block. It takes and returns maps before their ReLU, where LiDER reads them."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = _conv_and_norm(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = _conv_and_norm(outputs, outputs, 3)
        projection = _conv_and_norm(inputs, outputs, 1, stride) if stride > 1 else []
        self.downsample = nn.Sequential(*projection)

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps.relu()
        inner = self.bn1(self.conv1(maps)).relu_()
        return self.bn2(self.conv2(inner)).add_(self.downsample(maps))


class ResNet18(Backbone):
    """ResNet-18 with a 3 × 3 stem and no max-pool, under torchvision's layer names."""

    feature_count = 512

    def __init__(self, shape: ImageShape) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv_and_norm(shape.channels, 64, 3)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(BasicBlock(inputs, outputs), BasicBlock(outputs, outputs))
            for inputs, outputs in ((64, 64), (64, 128), (128, 256), (256, 512))
        )

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = [self.bn1(self.conv1(images))]
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            maps.append(stage(maps[-1]))
        return maps[-1].relu().mean(dim=(2, 3)), maps

    def dropout_sites(self) -> list[nn.Module]:
        blocks = [module for module in self.modules() if isinstance(module, BasicBlock)]
        return [norm for block in blocks for norm in (block.bn1, block.bn2)]
