"""Patches to how MMEngine reads and formats configs."""

import importlib.machinery
import importlib.util
import json
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import mmengine.config.config as config_module

from mmlesion import CONFIG_DIR


class _ModelOnlyPath(str):
    """The path of a base config of which only ``model`` is inherited."""


def resolve_config_bases() -> None:
    """Make ``mmdet::`` bases work without pkg_resources, and add ``mmlesion::``.

    If a config also has an ``mmlesion::`` base, it inherits only ``model`` from a complete
    MMDetection config. Otherwise MMEngine would reject the duplicate dataset and schedule keys.
    """

    def get_installed_path(package: str) -> str:
        spec = importlib.util.find_spec(package)
        assert spec is not None and spec.origin is not None
        return str(Path(spec.origin).parent)

    config_module.is_installed = lambda package: importlib.util.find_spec(package) is not None
    config_module.get_installed_path = get_installed_path
    original_get_cfg_path = config_module.Config._get_cfg_path

    def get_base_path(base: str, filename: str) -> tuple[str, str | None]:
        package, _, name = base.partition("::")
        if package == "mmlesion":
            return str(CONFIG_DIR / name), None
        path, scope = original_get_cfg_path(base, filename)
        bases = config_module.Config._get_base_files(filename)
        has_mmlesion_base = any(other.startswith("mmlesion::") for other in bases)
        if package == "mmdet" and not name.startswith("_base_") and has_mmlesion_base:
            return _ModelOnlyPath(path), scope
        return path, scope

    def read_config(filename: str, *arguments: Any, **options: Any) -> tuple:
        settings, *rest = original_file2dict(filename, *arguments, **options)
        if isinstance(filename, _ModelOnlyPath):
            settings = {"model": settings["model"]}
            # Batch augmentations use COCO's sizes, and would pad a 128 px crop to 1024 px.
            (settings["model"].get("data_preprocessor") or {}).pop("batch_augments", None)
        return settings, *rest

    original_file2dict = config_module.Config._file2dict
    config_module.Config._get_cfg_path = staticmethod(get_base_path)
    config_module.Config._file2dict = staticmethod(read_config)


def register_config_hook(hook: Callable[[dict, str], None]) -> None:
    """Call ``hook(settings, source_text)`` on each config file before another file inherits it.

    The hook modifies ``settings`` in place.
    """
    original_file2dict = config_module.Config._file2dict

    def read_config(filename: str, *arguments: Any, **options: Any) -> tuple:
        settings, *rest = original_file2dict(filename, *arguments, **options)
        hook(settings, Path(filename).read_text("utf-8"))
        return settings, *rest

    config_module.Config._file2dict = staticmethod(read_config)


def cache_config_formatting() -> None:
    """Cache yapf's output, because a run formats its config five times at 0.5 s each."""
    import yapf.yapflib.yapf_api as yapf

    @lru_cache(8)
    def format_code(text: str, options: str) -> tuple[str, bool]:
        return yapf.FormatCode(text, **json.loads(options))

    config_module.FormatCode = lambda text, **options: format_code(text, json.dumps(options))
