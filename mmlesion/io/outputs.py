"""Output safety: a command validates its outputs first, and deletes only what it can recompute.

One command writes to a directory at a time, and none replaces another's results.
"""

import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import count, takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from mmlesion.errors import InputError, notify
from mmlesion.io.files import StrPath, get_file_version
from mmlesion.io.table.csv_reader import has_column

LOCK = ".mmlesion.lock"
# Outputs of mmlesion detect.
INPUTS = "inputs.csv"
LESIONS = "lesions.csv"
REPORT_PAGE = "report.html"
REPORTS = "sr"
LABEL_MAPS = "seg"
_TEMPORARY_NAME = re.compile(r"\.(.+)\.\d+\.part")  # the name format of write_atomically


@dataclass(frozen=True)
class _Results:
    """The outputs of one command, as glob patterns relative to its output directory.

    Attributes:
        marker: The command's first output. A directory that contains it has the command's results.
        files: The files that a rerun replaces.
        is_recomputable: Whether a rerun deletes the ``files`` that it did not write again. Other
            commands move their earlier results into a backup directory.
    """

    marker: str
    files: tuple[str, ...]
    is_recomputable: bool = True


_FORMATS = ("md", "tex", "csv")
_PLOT_FORMATS = ("svg", "pdf", "png")
_PLOTS = ("froc", "iou", "angles", "bland_altman", "examples", "shapes")
_REPORT = (
    "report.html",
    "curves.csv",
    "errors.csv",
    *(f"comparison.{extension}" for extension in _FORMATS),
    *(f"figures/{name}.{extension}" for name in _PLOTS for extension in _PLOT_FORMATS),
)
_SHAPES = tuple(f"shapes.{extension}" for extension in _PLOT_FORMATS)
_COHORT = tuple(f"cohort.{extension}" for extension in _FORMATS)
_OVERLAYS = "overlays/[0-9][0-9][0-9][0-9][0-9]_*.jpg"
# If a file matches several commands, it belongs to the first whose marker exists.
_RESULTS = {
    "detect": _Results(
        ".cases",
        ("lesions.csv", "inputs.csv", "report.html", "sr/*.dcm", "seg/*", ".cases/*.json"),
        is_recomputable=False,
    ),
    "compare": _Results("comparison.json", (*_REPORT, "comparison.json")),
    "demo": _Results("phantoms/lesions.csv", (*_REPORT, "scores.json")),
    "test": _Results(_OVERLAYS, (*_REPORT, "scores.json", _OVERLAYS)),
    "eval": _Results("scores.json", (*_REPORT, "scores.json")),
    "check": _Results(
        "check.txt",
        ("check.txt", "problems.csv", "problems.html", "overlays.jpg", *_SHAPES, *_COHORT),
    ),
    "browse": _Results("samples.jpg", ("samples.jpg",)),
    "train": _Results(
        "run.json",
        ("run.json", "latest.pth", "best.safetensors", "model.safetensors"),
        is_recomputable=False,
    ),
}
# Users also use these names, so without a command's marker such a file is treated as user data.
_COMMON_NAMES = ["lesions.csv", "inputs.csv", "problems.csv", "report.html"]
_COMMON_NAMES += ["curves.csv", "comparison.csv", "cohort.csv", "errors.csv"]


@contextmanager
def open_output_directory(directory: StrPath, command: str) -> Iterator[Path]:
    """Lock a directory for a command's results, and remove those of its earlier runs.

    Earlier results stay if the block writes none, as when it rejects its input.
    """
    results = _RESULTS[command]
    with lock_directory(directory) as path:
        for name in results.files:
            if (path / name).exists():
                _validate_ownership(path / name, command)
        remove_temporary_files(path, *results.files)
        has_results = results.is_recomputable and any(path.glob(results.marker))
        previous = _get_versions(path, results.files) if has_results else {}
        try:
            yield path
        finally:
            if previous and (current := _get_versions(path, results.files)) != previous:
                for stale, _ in previous.items() & current.items():
                    stale.unlink()


def _get_versions(directory: Path, patterns: tuple[str, ...]) -> dict[Path, tuple[int, ...]]:
    files = (path for pattern in patterns for path in directory.glob(pattern))
    return {path: get_file_version(path) for path in files if path.is_file()}


@contextmanager
def lock_directory(directory: StrPath) -> Iterator[Path]:
    """Lock ``directory`` against other processes. The OS releases the lock of a killed process.

    A directory that this call creates is removed again if it stays empty.
    """
    directory = Path(directory)
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file; expected an output directory")
    created_directories = list(
        takewhile(lambda path: not path.exists(), [directory, *directory.parents])
    )
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory.resolve() / LOCK, blocking=False, is_singleton=True)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{directory} is in use by another mmlesion command: wait for it to finish, or use "
            "another --out or --work-dir"
        ) from None
    try:
        yield directory
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # Windows removes it on release, and not before
                Path(lock.lock_file).unlink()
        lock.release()
        with suppress(OSError):
            for path in created_directories:
                path.rmdir()


def remove_temporary_files(directory: Path, *patterns: str) -> None:
    """Remove the temporary files that a killed process left for outputs matching ``patterns``."""
    for pattern in map(Path, patterns):
        for path in (directory / pattern.parent).glob(".*.part"):
            match = _TEMPORARY_NAME.fullmatch(path.name)
            if match and fnmatchcase(match[1], pattern.name):
                path.unlink()


def validate_output_file(
    output: StrPath, *inputs: StrPath, is_replaceable: Callable[[Path], bool] | None = None
) -> None:
    """Raise ``InputError`` unless a command may write ``output``. Call it before the work starts.

    Args:
        output: The file to write.
        inputs: The command's input files, which it never overwrites.
        is_replaceable: Whether an existing, non-empty file is an earlier output of this command.
            None leaves that decision to a later call.
    """
    output = Path(output)
    if output.is_dir():
        raise InputError(f"{output} is a directory; expected the path of an output file for --out")
    if output.exists() and not output.is_file():  # a pipe or a device, such as /dev/stdout
        return
    _validate_writable(output)
    if not output.exists():
        return
    if any(Path(path).exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is an input, and will not be overwritten: use another --out")
    if producer := _find_producing_command(output):
        raise InputError(
            f"{output} is a result of mmlesion {producer}, and will not be overwritten"
        )
    if is_replaceable is not None and output.stat().st_size and not is_replaceable(output):
        raise InputError(
            f"{output} exists, and will not be overwritten, as this command cannot recompute it: "
            "remove it, or use another --out"
        )


def has_columns(path: Path, *names: str) -> bool:
    """Return whether ``path`` is a table with all of these columns."""
    with suppress(InputError):
        return all(has_column(path, name) for name in names)
    return False


def make_backup_directory(directory: Path) -> Path:
    """Create and return a new ``before_<time>`` inside ``directory``."""
    name = time.strftime("before_%Y%m%d_%H%M%S")
    candidates = (directory / (name + "_" * length) for length in count())
    backup_directory = next(path for path in candidates if not path.exists())
    backup_directory.mkdir()
    return backup_directory


def back_up_file(path: Path) -> None:
    """Copy ``path`` into a new backup directory in its parent, before it is replaced."""
    backup = shutil.copy2(path, make_backup_directory(path.parent))
    notify(f"{path} had rows that are missing from the new table, and was saved as {backup}")


def _validate_writable(output: Path) -> None:
    ancestor = next(path for path in output.absolute().parents if path.exists())
    try:
        tempfile.TemporaryFile(dir=ancestor).close()
    except OSError as error:
        raise InputError(f"{output} cannot be written: {ancestor}: {error.strerror}") from None


def _validate_ownership(path: Path, command: str) -> None:
    producer = _find_producing_command(path)
    if producer is None and path.name in _COMMON_NAMES:
        raise InputError(f"{path} is not from mmlesion {command}, and will not be overwritten")
    if producer not in (None, command):
        raise InputError(
            f"{path} is a result of mmlesion {producer}, and will not be overwritten: "
            "use another --out or --work-dir"
        )


def _find_producing_command(path: Path) -> str | None:
    for command, results in _RESULTS.items():
        if path.name in results.files and any(path.parent.glob(results.marker)):
            return command
    return None
