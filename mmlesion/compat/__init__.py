"""Patches to third-party packages, applied on import. Import this before ``mmdet``."""

from mmlesion.errors import InputError

try:
    import cv2  # noqa: F401
except ImportError as error:
    raise InputError(
        f"cannot import OpenCV (`cv2`): {error}. On a headless machine, run: "
        "pip install --force-reinstall --no-deps opencv-python-headless"
    ) from None

from mmlesion.compat import configs, ops, patches

patches.filter_deprecation_warnings()
patches.restore_find_loader()
patches.disable_mps()
patches.shorten_log_history()
ops.provide_ops()
configs.resolve_config_bases()
configs.cache_config_formatting()
