"""Any timm network as an mmdet backbone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmlesion.errors import InputError
from mmlesion.registry import MODELS


def check_channels(images: Tensor, in_channels: int) -> None:
    """Raise ``InputError`` unless ``images`` ``[B, C, H, W]`` has ``in_channels`` channels."""
    if images.shape[1] != in_channels:
        raise InputError(
            f"the pipeline outputs {images.shape[1]} channels (slices times windows), "
            f"but model.backbone.in_channels is {in_channels}"
        )


def _is_timm_model(name: str) -> bool:
    import timm  # slow to import, and most models do not use it

    return timm.is_model(name)


def _get_size_options(network: nn.Module) -> dict[str, bool]:
    """Return the arguments, if any, that make a transformer accept any input size."""
    modules = list(network.modules())
    if not any(getattr(module, "strict_img_size", False) for module in modules):
        return {}
    if any(hasattr(module, "dynamic_img_size") for module in modules):
        return {"dynamic_img_size": True, "dynamic_img_pad": True}
    return {"strict_img_size": False}


@MODELS.register_module()
class TimmBackbone(BaseModule):
    """Feature maps of a timm model. Stages after the last of ``out_indices`` are not built.

    Args:
        name: A timm model, such as ``resnet18.a1_in1k``.
        out_indices: The indices of the timm feature levels to return.
        in_channels: The number of input channels. timm sums or repeats the first layer's pretrained
            RGB weights to match. ``preprocessing`` sets it. Defaults to 3.
        pretrained: True downloads the weights when training starts, a path loads them from that
            file, and False initializes them randomly. Defaults to True.
        keep_pools: The number of max pooling layers to keep; later ones are removed. 3 gives VGG-16
            a stride of 8. Defaults to all.
        output_stride: Dilate the last stages to keep this stride, if the timm model supports it.
            Defaults to the model's stride.
        norm_eval: Freeze the batch norm statistics, for batches too small to estimate them.
            Defaults to False.
        drop_path: The stochastic depth rate: the probability of skipping the last block in
            training. It is lower for earlier blocks. Defaults to 0.
    """

    def __init__(
        self,
        *,
        name: str,
        out_indices: Sequence[int],
        in_channels: int = 3,
        pretrained: bool | str = True,
        keep_pools: int | None = None,
        output_stride: int | None = None,
        norm_eval: bool = False,
        drop_path: float = 0,
    ) -> None:
        super().__init__()
        # A name with a source prefix, such as hf-hub:, would start a download when a model file
        # loads.
        if ":" in name or not _is_timm_model(name):
            raise InputError(f"invalid model.backbone.name: timm has no model '{name}'")
        self.name = name
        self.out_indices = tuple(out_indices)
        self.in_channels = in_channels
        self.pretrained = pretrained
        self.output_stride = output_stride
        self.norm_eval = norm_eval
        self.drop_path = drop_path
        self.size_options: dict[str, Any] = {}
        self.net = self._create_network(pretrained=False)
        if size_options := _get_size_options(self.net):
            self.size_options = size_options
            self.net = self._create_network(pretrained=False)
        self.out_channels: list[int] = self.net.feature_info.channels()
        if keep_pools is not None:
            pool_names = [
                module_name
                for module_name, module in self.net.named_modules()
                if isinstance(module, nn.MaxPool2d)
            ]
            for module_name in pool_names[keep_pools:]:
                self.net.set_submodule(module_name, nn.Identity())

    def init_weights(self) -> None:
        """Load the pretrained weights, if ``pretrained`` is set."""
        if self.pretrained:
            config_overlay = (
                None
                if self.pretrained is True
                else {"file": str(Path(self.pretrained).expanduser())}
            )
            try:
                source = self._create_network(
                    pretrained=True, pretrained_cfg_overlay=config_overlay
                )
            except Exception as error:  # the hub client raises many exception types
                raise InputError(
                    f"the pretrained weights of {self.name} could not be loaded: {error}\n"
                    "Set model.backbone.pretrained to the path of a local copy, or to False"
                ) from error
            self.net.load_state_dict(source.state_dict())
        self._is_init = True

    def freeze_unused_parameters(self) -> None:
        """Freeze parameters that no output depends on, so that DDP does not wait for gradients."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if not parameters:
            return
        was_training = self.training
        with torch.enable_grad():
            maps = self.eval()(parameters[0].new_zeros(1, self.in_channels, 224, 224))
            total = torch.stack([x.sum() for x in maps]).sum()
            gradients = torch.autograd.grad(total, parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is not None)
        self.train(was_training)

    def train(self, mode: bool = True) -> "TimmBackbone":
        """Set the training mode. With ``norm_eval``, batch norm layers stay in eval mode."""
        super().train(mode)
        for module in self.modules():
            if self.norm_eval and isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm):
                module.eval()
        return self

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return the feature maps ``[B, C, H, W]`` of the levels in ``out_indices``."""
        check_channels(images, self.in_channels)
        maps = self.net(images)
        channels_last = getattr(self.net, "output_fmt", None) == "NHWC"  # for example, Swin
        return tuple(x.permute(0, 3, 1, 2) if channels_last else x for x in maps)

    def _create_network(
        self, *, pretrained: bool, pretrained_cfg_overlay: dict | None = None
    ) -> Any:
        import timm

        return timm.create_model(
            self.name,
            pretrained=pretrained,
            pretrained_cfg_overlay=pretrained_cfg_overlay,
            features_only=True,
            out_indices=self.out_indices,
            in_chans=self.in_channels,
            output_stride=self.output_stride,  # timm leaves out an option that is None
            drop_path_rate=self.drop_path or None,
            **self.size_options,
        )
