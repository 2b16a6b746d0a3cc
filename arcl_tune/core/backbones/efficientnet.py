"""torchvision's EfficientNet-B2, read where LiDER's code reads its own."""

from torch import Tensor, nn
from torch.nn import functional

from arcl_tune.core.backbones.base import Backbone, BatchNorm, ImageShape, as_rgb


class EfficientNetB2(Backbone):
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
        maps = [stem(as_rgb(images))]
        maps.append(first_stage(functional.silu(maps[0])))
        for stage in stages:
            maps.append(stage(maps[-1]))
        maps.append(widen(last_stage(maps[-1])))
        return self.dropout(functional.silu(maps[-1]).mean(dim=(2, 3))), maps

    def dropout_sites(self) -> list[nn.Module]:
        blocks = [block for stage in list(self.features)[1:-1] for block in stage]
        layers = (layer for block in blocks if block.use_res_connect for layer in block.modules())
        return [layer for layer in layers if isinstance(layer, BatchNorm)]
