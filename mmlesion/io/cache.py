"""Memory and disk caches that are invalidated when a source file changes."""

import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from mmlesion import __version__
from mmlesion.errors import notify
from mmlesion.io.files import get_file_version, write_atomically

Arrays = dict[str, np.ndarray]

_REVISION = 3  # increment when the computation of any cached value changes
_MIN_FREE_BYTES = 2 * 2**30


def make_file_cache[T](max_size: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Return an LRU cache decorator for ``read(path, ...)`` with up to ``max_size`` results.

    A result is invalidated when its file changes.
    """

    def decorate(read: Callable[..., T]) -> Callable[..., T]:
        @lru_cache(max_size)
        def read_version(_: tuple[int, ...], path: Path, *options: Any) -> T:
            return read(path, *options)

        return wraps(read)(
            lambda path, *options: read_version(get_file_version(path), path, *options)
        )

    return decorate


def load_cached_arrays(key: str, files: Sequence[Path], derive: Callable[[], Arrays]) -> Arrays:
    """Return the cached result of ``derive()`` for ``key``; recompute it if ``files`` changed."""
    entry = _get_entry_path(key, files).with_suffix(".npz")
    version = _compute_version(files)
    if (arrays := _load_entry(entry, version)) is not None:
        return arrays
    with _lock_entry(entry):
        if (arrays := _load_entry(entry, version)) is not None:  # another rank has just written it
            return arrays
        arrays = derive()
        # Caching is optional, so ignore a full or read-only disk.
        with (
            suppress(OSError),
            write_atomically(entry) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            np.savez(file, allow_pickle=False, version=version, **arrays)
    return arrays


def load_cached_json(key: str, files: Sequence[Path], derive: Callable[[], Any]) -> Any:
    """Cache a JSON-serializable result, as :func:`load_cached_arrays` does for arrays."""
    arrays = load_cached_arrays(
        key, files, lambda: {"json": np.array(json.dumps(derive()).encode())}
    )
    return json.loads(arrays["json"].item())


def get_mapped_file(key: str, files: Sequence[Path]) -> Path:
    """Return the :func:`store_mapped` path for ``key`` and the current version of ``files``."""
    return _get_entry_path(key, files).with_suffix(f".{_compute_version(files)[:16]}.npy")


def store_mapped(path: Path, byte_count: int, derive: Callable[[], np.ndarray]) -> None:
    """Save ``derive()`` to ``path`` for memory mapping, if ``byte_count`` fits on the disk."""
    with _lock_entry(path), suppress(OSError):
        if path.exists():
            return
        for stale_file in path.parent.glob(f"{path.name.partition('.')[0]}.*.npy"):
            stale_file.unlink()
        if shutil.disk_usage(path.parent).free - byte_count < _MIN_FREE_BYTES:
            notify(f"{path.parent} is nearly full, so volumes load slowly: set MMLESION_CACHE")
            return
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.save(file, np.ascontiguousarray(derive()), allow_pickle=False)


def _get_entry_path(key: str, files: Sequence[Path]) -> Path:
    cache_directory = Path(os.environ.get("MMLESION_CACHE") or user_cache_path("mmlesion"))
    return cache_directory / _hash_values(key, [str(file.absolute()) for file in files])[:32]


def _compute_version(files: Sequence[Path]) -> str:
    return _hash_values(__version__, _REVISION, [get_file_version(file) for file in files])


def _hash_values(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


def _load_entry(entry: Path, version: str) -> Arrays | None:
    with (
        suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
        np.load(entry) as archive,
    ):
        if archive["version"] == version:
            return {key: archive[key] for key in archive.files if key != "version"}
    return None


@contextmanager
def _lock_entry(entry: Path) -> Iterator[None]:
    """Lock ``entry``, so that only one rank or data loader worker computes it."""
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # contains patient images
            stack.enter_context(FileLock(entry.with_suffix(".lock")))
        yield
