"""Loading of local or remote checkpoints, without executing code from them."""

import hashlib
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import torch
from mmengine.runner import CheckpointLoader
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from mmlesion.checkpoint.model_file import parse_model_info
from mmlesion.compat.checkpoints import (
    get_checkpoint_globals,
    replace_url_loader,
    restore_checkpoint_loaders,
)
from mmlesion.errors import InputError
from mmlesion.io.files import StrPath


def is_url(path: StrPath) -> bool:
    """Return whether ``path`` is an HTTP or HTTPS URL."""
    return str(path).startswith(("http://", "https://"))


def download_checkpoint(url: str) -> Path:
    """Return the path of ``url`` in torch's cache, and download it if it is not cached."""
    # Model zoos use one file name in many directories.
    name = (
        f"{hashlib.sha256(url.encode()).hexdigest()[:8]}_{PurePosixPath(urlsplit(url).path).name}"
    )
    path = Path(torch.hub.get_dir(), "checkpoints", name)
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path), progress=False)
        except OSError as error:
            raise InputError(f"{url} could not be downloaded: {error}") from None
    return path


def load_torch_file(path: StrPath) -> Any:
    """Load the ``torch.save`` file ``path``, which may contain only tensors and plain data."""
    try:
        with torch.serialization.safe_globals(get_checkpoint_globals()):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, InputError):
        raise InputError(
            f"{path} is not a checkpoint, or contains objects that weights_only loading rejects; "
            "it was not opened"
        ) from None
    except Exception as error:  # a corrupt archive raises many exception types
        raise InputError(f"{path} is not a valid checkpoint ({type(error).__name__})") from None


def register_checkpoint_loaders() -> None:
    """Register MMEngine loaders that read model files and never unpickle code."""
    CheckpointLoader.register_scheme("", _load_for_mmengine, force=True)
    replace_url_loader(lambda url, **_: _load_for_mmengine(download_checkpoint(url)))


@contextmanager
def use_safe_loaders() -> Iterator[None]:
    """Apply :func:`register_checkpoint_loaders` for the duration of the block."""
    with restore_checkpoint_loaders():
        register_checkpoint_loaders()
        yield


def _load_for_mmengine(filename: StrPath, map_location: Any = None) -> Any:
    """Return a checkpoint on the CPU. The caller copies its tensors to the target device."""
    path = Path(filename).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file")
    if path.suffix == ".safetensors":
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
        except SafetensorError as error:
            raise InputError(f"{path} is not a valid safetensors file ({error})") from None
        checkpoint: Any = {"state_dict": load_file(path), "meta": {}}
    else:
        checkpoint = load_torch_file(path)
        meta = checkpoint.get("meta") if isinstance(checkpoint, dict) else None
        metadata = meta.get("model_file", {}) if isinstance(meta, dict) else {}
    if "classes" in metadata:
        # MMDetection does not support an unnamed class, and would fall back to COCO's 80 classes.
        classes = tuple(parse_model_info(metadata, path).classes) or ("lesion",)
        checkpoint["meta"]["dataset_meta"] = {"classes": classes, "palette": "random"}
    return checkpoint
