"""Networks as users write them, which the benchmarks give to arcl-tune as plug-in backbones."""

from torch import nn
from torchvision import models

from arcl_tune.core.backbones.base import ImageShape


def resnet18(shape: ImageShape) -> nn.Module:
    """torchvision's ResNet-18 with a CIFAR stem."""
    network = models.resnet18()
    network.conv1 = nn.Conv2d(shape.channels, 64, 3, padding=1, bias=False)
    network.maxpool, network.fc = nn.Identity(), nn.Identity()
    return network


def mobilenet(shape: ImageShape) -> nn.Module:
    """MobileNetV2 at half its width, with a stem that keeps the images' size."""
    features = models.mobilenet_v2(width_mult=0.5).features
    features[0][0] = nn.Conv2d(shape.channels, 16, 3, padding=1, bias=False)
    return nn.Sequential(features, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def vit(shape: ImageShape) -> nn.Module:
    """A vision transformer of four layers, 128 wide, on patches of 4 × 4 pixels."""
    network = models.VisionTransformer(shape.height, 4, 4, 4, hidden_dim=128, mlp_dim=512)
    network.heads = nn.Identity()
    return network


def mlp(shape: ImageShape) -> nn.Module:
    """Two hidden layers of 512 units."""
    pixels = shape.height * shape.width * shape.channels
    return nn.Sequential(
        nn.Flatten(), nn.Linear(pixels, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU()
    )
