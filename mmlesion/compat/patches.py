"""Small fixes that the pinned mm* packages need on current Python and torch."""

import importlib.util
import pkgutil
import warnings
from typing import Any

import mmengine.device.utils as device_module
from mmengine.logging import HistoryBuffer


def restore_find_loader() -> None:
    """Restore ``pkgutil.find_loader``, which Python 3.14 removed.

    MMEngine and MMCV use it to detect compiled operators.
    """

    def find_loader(name: str) -> Any:
        spec = importlib.util.find_spec(name)
        return spec and spec.loader

    vars(pkgutil).setdefault("find_loader", find_loader)


def shorten_log_history() -> None:
    """Limit each log history to 10,000 values.

    MMEngine copies the entire history at every step, by default up to a million values.
    """
    HistoryBuffer.__init__.__defaults__ = ((), (), 10_000)


def disable_mps() -> None:
    """Make MMEngine select the CPU instead of MPS, because the geometry requires float64."""
    if device_module.DEVICE == "mps":
        device_module.DEVICE = "cpu"


def complete_ssd_head() -> None:
    """Define ``SSDHead.loss_cls``, which mmdet 3.3 reads at test time but never sets."""
    from mmdet.models.dense_heads import SSDHead

    SSDHead.loss_cls = None


def filter_deprecation_warnings() -> None:
    """Suppress deprecation warnings about mm* code, which users cannot fix."""
    for message in (
        r"torch\.(cuda\.amp|jit)\.",
        "TorchScript",
        r"torch\.meshgrid",
        "broadcast_buffers",
    ):
        warnings.filterwarnings("ignore", f".*{message}")
