"""A narrow ResNet for CPU training, where higher sample throughput outweighs network width."""

import math
from collections.abc import Sequence

import torch
from mmcv.cnn import ConvModule
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmlesion.errors import InputError
from mmlesion.models.backbones.timm_backbone import check_channels
from mmlesion.registry import MODELS


def make_conv_block(
    in_channels: int, out_channels: int, stride: int = 1, *, relu: bool = True
) -> ConvModule:
    """Build a convolution with batch norm and an optional ReLU.

    A strided kernel has an even size, so that each output cell is centered on its input pixels.
    """
    kernel_size = 3 if stride == 1 else 2 * stride
    return ConvModule(
        in_channels,
        out_channels,
        kernel_size,
        stride,
        padding=(kernel_size - stride) // 2,
        norm_cfg={"type": "BN"},
        act_cfg={"type": "ReLU"} if relu else None,
    )


@torch.no_grad()
def initialize_dct_filters(weight: Tensor) -> None:
    """Set ``weight`` to the lowest-frequency DCT basis functions, each with both signs.

    Neighboring pixels are so correlated that random first-layer filters all respond mostly to
    brightness.
    """
    filter_count, channels, kernel_size, _ = weight.shape
    phase = (torch.arange(kernel_size) + 0.5) * (math.pi / kernel_size)
    window = phase.sin().sqrt()
    basis_1d = (torch.arange(kernel_size)[:, None] * phase).cos() * window
    order = (
        torch.cartesian_prod(*[torch.arange(kernel_size)] * 2).square().sum(1).argsort(stable=True)
    )
    basis = torch.einsum("uy,vx->uvyx", basis_1d, basis_1d).flatten(0, 1)[order]
    basis[1:] -= basis[0] * basis[1:].sum((1, 2), keepdim=True) / basis[0].sum()
    indices = torch.arange(filter_count)
    channel_weights = (
        torch.randn(filter_count, channels)[indices // 2] * (1 - 2 * (indices % 2))[:, None]
    )
    filters = channel_weights[..., None, None] * basis[indices // 2 % len(basis), None]
    weight.copy_(filters * (math.sqrt(2) / filters.flatten(1).norm(dim=1))[:, None, None, None])


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = make_conv_block(width, width)
        self.second = make_conv_block(width, width, relu=False)
        nn.init.constant_(self.second.bn.weight, 0.25)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x)).add_(x).relu_()


@MODELS.register_module()
class SlimResNet(BaseModule):
    """Stages of one strided convolution followed by residual blocks, trained from scratch.

    Args:
        widths: The channel count of each stage.
        blocks: The number of residual blocks in each stage.
        first_stride: The stride of the first stage. Later stages have stride 2. Defaults to 4.
        out_indices: The stages to return. Defaults to the last.
        in_channels: The number of input channels. ``preprocessing`` sets it. Defaults to 1.
        waves: DCT initialization: initialize the first layer's filters with the lowest-frequency
            cosines. Defaults to True.
        pretrained: Must be False, because there are no pretrained weights. Defaults to False.
    """

    def __init__(
        self,
        *,
        widths: Sequence[int],
        blocks: Sequence[int],
        first_stride: int = 4,
        out_indices: Sequence[int] = (-1,),
        in_channels: int = 1,
        waves: bool = True,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        if pretrained:
            raise InputError(
                "model.backbone.pretrained must be False, because SlimResNet has no pretrained "
                "weights: use --init with a pretrained model"
            )
        self.in_channels = in_channels
        self.out_indices = out_indices
        self.out_channels = [widths[index] for index in out_indices]
        strides = [first_stride] + [2] * len(widths)
        self.stages = nn.ModuleList(
            nn.Sequential(
                make_conv_block(in_width, width, stride),
                *(_ResidualBlock(width) for _ in range(block_count)),
            )
            for in_width, width, stride, block_count in zip(
                [in_channels, *widths], widths, strides, blocks, strict=False
            )
        )
        if waves:
            initialize_dct_filters(next(self.stages.parameters()))

    def init_weights(self) -> None:
        """Skip MMEngine's initialization, which would reset the blocks' small batch norm scale."""
        self._is_init = True

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return the feature maps of the stages in ``out_indices``."""
        check_channels(images, self.in_channels)
        maps = [images]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return tuple(maps[1:][index] for index in self.out_indices)
