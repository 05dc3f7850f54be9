"""The reader interface and the reader registry.

The registry is independent of mmengine, so that reading and scoring import no mm* package.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import pandas as pd

from mmlesion.io.table.csv_reader import Note, check_table_file, has_column

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm")


@dataclass(frozen=True)
class Annotations:
    """The output of a reader.

    Attributes:
        table: The lesion table columns that the source provides. Its index gives the row numbers in
            messages.
        source: The path that identifies the data in messages.
        root: The base directory of the table's relative paths.
        notes: Repairs and exclusions, for ``mmlesion check``.
        advice: A dataset-specific hint that is shown if images are missing.
        oddities_excluded: The count of each anomaly that ``check`` reports, among excluded rows.
        mask_labels: The mask values of each label, if the dataset defines them.
        unannotated: Images that the table omits because their lesions are unknown. ``mmlesion
            detect`` also runs on them.
        inventory: The dataset's image and annotation files on disk. Files that the table, ``notes``
            and ``used_files`` do not reference are reported as unused.
        used_files: Files that were read but that no row references.
        instance_labels: The label of each instance value, for each instance mask.
        pairs_by_index: Whether the format matches mask voxels to image voxels by array index.
    """

    table: pd.DataFrame
    source: Path
    root: Path
    notes: list[Note] = field(default_factory=list)
    advice: str = ""
    oddities_excluded: dict[str, int] = field(default_factory=dict)
    mask_labels: dict[str, list[int]] = field(default_factory=dict)
    unannotated: list[str] = field(default_factory=list)
    inventory: list[Path] = field(default_factory=list)
    used_files: list[Path] = field(default_factory=list)
    instance_labels: dict[str, dict[int, str]] = field(default_factory=dict)
    pairs_by_index: bool = False


class Reader(Protocol):
    """A converter from one dataset layout or annotation format to a lesion table.

    A reader may set ``lists_cases = False`` to make ``mmlesion detect`` group the files of its
    directories by their headers instead of using the table's rows. If ``read`` has an ``excluded``
    parameter, ``mmlesion check`` calls it again with the keys of the rejected rows.
    """

    def matches(self, path: Path) -> bool:
        """Return whether ``path``, an existing file or directory, has this format. Must be fast."""

    def read(self, path: Path) -> Annotations | pd.DataFrame:
        """Read the annotations at ``path``, and raise ``InputError`` for invalid input.

        The paths in a plain DataFrame are relative to the directory of ``path``.
        """


class ReaderRegistry:
    """Readers in reverse registration order, so that custom ones precede the built-in ones."""

    def __init__(self) -> None:
        self._readers: dict[str, Reader] = {}

    def register_module[T: type[Reader]](self) -> Callable[[T], T]:
        """Return a decorator that registers a reader class whose constructor has no arguments."""

        def register(reader_class: T) -> T:
            self._readers[f"{reader_class.__module__}.{reader_class.__name__}"] = reader_class()
            return reader_class

        return register

    def __iter__(self) -> Iterator[Reader]:
        return reversed(self._readers.values())


READERS = ReaderRegistry()


def is_dataset_table(path: Path, file_name: str, column: str) -> bool:
    """Return whether ``path`` is a directory with ``file_name``, or a table with ``column``."""
    if path.is_dir():
        return (path / file_name).is_file()
    return has_key_column(path, column)


def has_key_column(path: Path, column: str) -> bool:
    """Return whether ``path`` has a table suffix and a header that contains ``column``."""
    if path.suffix.lower() not in (*TABLE_SUFFIXES, ".txt"):  # Excel's "Unicode Text"
        return False
    check_table_file(path)
    return has_column(path, column)
