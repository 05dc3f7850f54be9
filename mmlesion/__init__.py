"""Lesion detection on MMDetection. Importing this package imports no large dependency."""

from pathlib import Path

__version__ = "0.2.0"

# The configs are inside the package in a wheel, and in the repository root in a checkout.
_PACKAGE_DIR = Path(__file__).resolve().parent
CONFIG_DIR = (
    _PACKAGE_DIR / "configs"
    if (_PACKAGE_DIR / "configs").is_dir()
    else _PACKAGE_DIR.parent / "configs"
)
