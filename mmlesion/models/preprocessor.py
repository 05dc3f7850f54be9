"""Conversion of a data loader's batch to the network's input."""

from typing import Any

from mmengine.model import BaseDataPreprocessor, stack_batch
from torch import Tensor
from torch.nn.functional import pad

from mmlesion.registry import MODELS


@MODELS.register_module()
class LesionPreprocessor(BaseDataPreprocessor):
    """Zero-pad images in [0, 255] to a multiple of ``pad_size_divisor``, and normalize them.

    Unlike mmdet's preprocessor, it accepts any channel count and the batches of
    ``collate_lesions``, and preserves the ellipse box type.

    Args:
        mean: The value subtracted from every channel.
        std: The divisor of every channel, applied after ``mean``.
        pad_size_divisor: Height and width are padded to a multiple of this. Defaults to 1.
    """

    def __init__(self, *, mean: float, std: float, pad_size_divisor: int = 1) -> None:
        super().__init__(non_blocking=True)
        self.mean = mean
        self.std = std
        self.pad_size_divisor = pad_size_divisor

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        """Move the batch ``data`` to the device, then pad and normalize its ``inputs``."""
        inputs = self.cast_data(data["inputs"])
        samples = data["data_samples"]
        # Testing does not read the annotations, so they are not copied to the device.
        if training and self.device.type != "cpu":
            samples = self.cast_data(samples)
        inputs = (inputs if isinstance(inputs, Tensor) else stack_batch(list(inputs))).float()
        pad_bottom, pad_right = (-side % self.pad_size_divisor for side in inputs.shape[-2:])
        inputs = pad(inputs, (0, pad_right, 0, pad_bottom)).sub_(self.mean).div_(self.std)
        if not isinstance(samples, Tensor):
            shape = tuple(inputs.shape[-2:])
            for sample in samples:
                sample.set_metainfo({"batch_input_shape": shape, "pad_shape": shape})
        return {"inputs": inputs, "data_samples": samples}
