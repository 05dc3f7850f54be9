"""Atomic writes, directory traversal and file change detection."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

StrPath = str | os.PathLike[str]


@contextmanager
def write_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` only if the block raises no exception."""
    path = Path(path)
    if path.exists() and not path.is_file() and not path.is_dir():
        yield path  # a pipe or device, such as /dev/stdout, must not be replaced
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def track_progress(items: Iterable[Any], description: str, total: int) -> Iterable[Any]:
    """Iterate over ``items``, with a progress bar if stderr is a terminal."""
    console = Console(stderr=True)
    return track(
        items, description, total, console=console, transient=True, disable=not console.is_terminal
    )


def get_file_version(path: Path) -> tuple[int, ...]:
    """Return a tuple that changes with the file, even if a copy preserves its size and mtime."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def write_text(path: StrPath, text: str) -> None:
    """Write ``text`` to ``path`` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def as_text(name: StrPath) -> str:
    """Return a file name, or a message that quotes one, with its non-UTF-8 bytes escaped."""
    return str(name).encode(errors="surrogateescape").decode(errors="backslashreplace")


def iterate_files(directory: Path) -> Iterator[Path]:
    """Yield the non-hidden files under ``directory``, sorted, following each symlink once."""
    visited = set()
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        real_path = Path(parent).resolve()
        if real_path in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith((".", "__MACOSX"))
        )
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def get_relative_name(path: Path, directory: Path) -> str:
    """Return ``path`` relative to ``directory`` in POSIX form, as tables store it."""
    return Path(os.path.relpath(path, directory)).as_posix()
