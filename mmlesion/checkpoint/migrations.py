"""One migration per stored format, which converts any release's file to the current layout.

No other module handles older formats. ``io/table/predictions.py`` has the lesion table migration.
"""

import json
import sys
from collections.abc import Mapping
from typing import Any

from mmlesion.errors import InputError

MODEL_FORMAT = 1  # of model files, ONNX files and checkpoints
RECORD_FORMAT = 2

_MODEL_ENTRIES = ("config", "classes", "thresholds", "val", "run_id", "expects")


def migrate_model_metadata(metadata: Mapping[str, str], source: object) -> dict[str, Any]:
    """Return the arguments of ``ModelInfo``, from the metadata of a model file or an ONNX file."""
    _validate_version(int(metadata["format_version"]), MODEL_FORMAT, source)
    defaults = {"run_id": "null", "expects": "null"}
    entries = {name: json.loads({**defaults, **metadata}[name]) for name in _MODEL_ENTRIES}
    # If the file does not specify it, val errors are in millimeters when the images had a spacing.
    units = {name[-3:] for name in entries["val"]}
    if "expects" not in metadata:
        entries["expects"] = {"pixel_mm": (0, sys.float_info.max)} if "_mm" in units else {}
    entries["expects"] = {"has_spacing": "_mm" in units or "_px" not in units} | entries["expects"]
    return entries


def migrate_checkpoint_meta(meta: Mapping[str, Any], source: object) -> dict[str, Any]:
    """Return a checkpoint's ``meta``, with None for keys missing from old or third-party files."""
    _validate_version(meta.get("format_version", 0), MODEL_FORMAT, source)
    migrated = {"run": None, "model_file": None, **meta}
    migrated["dataset_meta"] = {"classes": [], **meta.get("dataset_meta", {})}
    migrated.pop("config", None)  # Runner.resume would run it as Python
    return migrated


def migrate_run_record(entries: Mapping[str, Any], source: object) -> dict[str, Any]:
    """Return the arguments of ``RunRecord``. Format 1 has ``config``, ``seed`` and ``fold``."""
    migrated = dict(entries)
    _validate_version(int(migrated.pop("format_version", 1)), RECORD_FORMAT, source)
    if rule := dict(migrated.get("hit_rule") or {}):
        migrated["hit_rule"] = rule | {"max_findings": rule.get("max_findings")}
    return migrated


def _validate_version(version: int, latest_version: int, source: object) -> None:
    if version > latest_version:
        raise InputError(
            f"{source} has format_version {version}, which requires a newer mmlesion; this one "
            f"reads up to {latest_version}"
        )
