"""Folding of batch norm into convolutions, for inference only."""

from itertools import pairwise

from mmcv.cnn import ConvModule
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

# Classes that call their children in definition order. MMCV's fuse_conv_bn assumes this of every
# module, which breaks pre-activation networks. Names avoid importing timm, which takes a second.
_SEQUENTIAL_CLASSES = {
    "torch.nn.modules.container.Sequential",
    "timm.models._features.FeatureListNet",
}
_SEQUENTIAL_CLASSES |= {"timm.models.resnet.BasicBlock", "timm.models.resnet.Bottleneck"}


def fold_batch_norm(model: nn.Module) -> None:
    """Switch ``model`` to eval mode, and fold batch norms into the preceding convolutions."""
    for parent in list(model.eval().modules()):
        class_names = {f"{base.__module__}.{base.__name__}" for base in type(parent).__mro__}
        if class_names & _SEQUENTIAL_CLASSES or (
            isinstance(parent, ConvModule) and parent.order[:2] == ("conv", "norm")
        ):
            for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
                if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                    setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                    setattr(parent, norm_name, nn.Identity())
