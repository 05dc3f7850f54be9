"""A feature pyramid's top-down path, with the finest level as its only output."""

from collections.abc import Sequence

from mmcv.cnn import ConvModule
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.functional import interpolate

from mmlesion.registry import MODELS


@MODELS.register_module()
class TopDownNeck(BaseModule):
    """The top-down path of a feature pyramid, with the finest level as its only output.

    MMDetection's ``FPN`` would also compute the coarser outputs, and leave their weights untrained.

    Args:
        in_channels: The channel count of each backbone feature map, finest first.
        out_channels: The number of output channels.
        norm_cfg: The normalization of the lateral convolutions. Defaults to None.
    """

    def __init__(
        self, *, in_channels: Sequence[int], out_channels: int, norm_cfg: dict | None = None
    ) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(
            ConvModule(channels, out_channels, 1, norm_cfg=norm_cfg, act_cfg=None)
            for channels in in_channels
        )

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor]:
        """Merge ``maps``, ordered finest first, into one map at the finest resolution."""
        *finer, merged = (lateral(x) for lateral, x in zip(self.laterals, maps, strict=True))
        for x in reversed(finer):
            merged = x + interpolate(merged, size=x.shape[-2:])
        return (merged,)
