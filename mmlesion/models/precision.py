"""Mixed precision: selection of a device's 16-bit dtype, and per-layer autocast."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only


@cache
def get_half_dtype(device_type: str) -> torch.dtype | None:
    """Return bfloat16 if the hardware supports it, float16 on older GPUs, and otherwise None."""
    if device_type == "cuda":
        has_native_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_native_bfloat16 else torch.float16
    # Emulated bfloat16 is slower than float32.
    if device_type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return None


def enable_mixed_precision(device: torch.device, enabled: bool) -> AbstractContextManager:
    """Return an autocast context, or a no-op if disabled or ``device`` has no 16-bit dtype."""
    dtype = get_half_dtype(device.type) if enabled else None
    return torch.autocast(device.type, dtype) if dtype else nullcontext()


class HalfPrecisionLayers:
    """Hooks that run selected layers of a third-party model under autocast, the rest in float32.

    Attributes:
        enabled: Whether autocast is enabled for those layers.
    """

    def __init__(self, *, enabled: bool) -> None:
        self.enabled = enabled
        self._contexts: list[AbstractContextManager] = []

    def add(self, layer: nn.Module, *, float_output: bool = True) -> None:
        """Run ``layer`` under autocast. Without ``float_output``, add its consumers too."""
        layer.register_forward_pre_hook(self._enter_autocast)
        layer.register_forward_hook(self._exit_autocast, always_call=True)
        if float_output:
            layer.register_forward_hook(_as_float32)

    def _enter_autocast(self, layer: nn.Module, inputs: Any) -> None:
        context = enable_mixed_precision(next(layer.parameters()).device, self.enabled)
        context.__enter__()
        self._contexts.append(context)

    def _exit_autocast(self, layer: nn.Module, inputs: Any, outputs: Any) -> None:
        self._contexts.pop().__exit__(None, None, None)


def _as_float32(layer: nn.Module, inputs: Any, outputs: Any) -> Any:
    return tree_map_only(Tensor, Tensor.float, outputs)
