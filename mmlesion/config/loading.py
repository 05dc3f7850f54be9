"""Finding and reading configs."""

import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

from mmlesion import CONFIG_DIR
from mmlesion.compat.configs import register_config_hook
from mmlesion.config.preprocessing import (
    PIPELINES,
    apply_inherited_preprocessing,
    apply_preprocessing,
    set_step_option,
)
from mmlesion.config.validation import check_config
from mmlesion.errors import InputError
from mmlesion.io.files import StrPath
from mmlesion.models.options import EllipseRCNNTestOptions, MatchingOptions, NMSOptions, ScanOptions

# These packages take no config values, so an exception in them is a bug in mmlesion.
_CONFIG_FREE_PACKAGES = ("mmlesion.io.", "mmlesion.modalities.", "mmlesion.evaluation.")

register_config_hook(apply_inherited_preprocessing)


def list_shipped_configs() -> dict[str, Path]:
    """Return the paths of the shipped configs, keyed by name."""
    return {path.stem: path for path in sorted(CONFIG_DIR.glob("[!_]*/[!_]*.py"))}


def load_config(config: StrPath, options: Mapping[str, Any] | None = None) -> Config:
    """Load a config, and validate its keys and values.

    Args:
        config: A file path, or the name of a shipped config.
        options: Overrides by dotted key, as in ``--cfg-options``. A key such as
            ``train_pipeline.LoadCT.cache`` selects a pipeline step by its type.
    """
    path = _find_config(config)
    options = dict(options or {})
    with translate_config_errors(str(path)):
        cfg = Config.fromfile(path)
        step_keys = [key for key in options if "." in key and key.partition(".")[0] in PIPELINES]
        step_options = {key: options.pop(key) for key in step_keys}
        cfg.merge_from_dict(options)
        for key, value in step_options.items():
            set_step_option(cfg._cfg_dict, key, value)
        if cfg.get("custom_imports"):  # options may have set it
            import_modules_from_strings(**cfg.custom_imports)
    expand_config(cfg, options, repr(step_options))
    return cfg


def expand_config(
    cfg: Config, options: Mapping[str, Any] | None = None, step_options_text: str = ""
) -> None:
    """Validate ``cfg``, which may have changed since loading, and apply its ``preprocessing``."""
    with translate_config_errors(cfg.filename or "the config"):
        check_config(cfg.to_dict(), list(options or {}))
        apply_preprocessing(cfg._cfg_dict, repr(options) + step_options_text)


@contextmanager
def translate_config_errors(description: str) -> Iterator[None]:
    """Convert exceptions in the block to an ``InputError`` that starts with ``description``.

    Configs are code and can raise any exception, which is thus reported without a traceback.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(_CONFIG_FREE_PACKAGES):
            raise
        cause = str(error).partition(" Please check whether")[0].strip("'\"")
        raise InputError(f"{description}: {type(error).__name__}: {cause}") from error


def _find_config(config: StrPath) -> Path:
    path = Path(config)
    if path.is_file():
        for directory in path.resolve().parent, Path.cwd():  # for its custom_imports
            if str(directory) not in sys.path:
                sys.path.append(str(directory))
        return path
    shipped_configs = list_shipped_configs()
    relative_path = Path(str(config).removeprefix("mmlesion::"))
    shipped_path = shipped_configs.get(relative_path.stem)
    # Any directory other than the shipped config's indicates a missing user file.
    if shipped_path is None or relative_path.parent.name not in ("", shipped_path.parent.name):
        raise InputError(
            f"{config} is neither a file nor a shipped config: {', '.join(shipped_configs)}"
        )
    return shipped_path


@contextmanager
def report_missing_keys(description: str) -> Iterator[None]:
    """Convert a ``KeyError`` for a model option to ``InputError``; some are read at run time."""
    try:
        yield
    except KeyError as error:
        option_types = NMSOptions, MatchingOptions, ScanOptions, EllipseRCNNTestOptions
        if not any(error.args[0] in options.__annotations__ for options in option_types):
            raise
        raise InputError(f"{description} is missing the config key {error}") from error
