"""The native lesion table, as a file or as ``lesions.csv`` in a directory."""

from pathlib import Path

from mmlesion.io.readers.base import READERS, Annotations, is_dataset_table
from mmlesion.io.table.csv_reader import Note
from mmlesion.io.table.row_errors import RowKeys
from mmlesion.io.table.schema import read_table_file

TABLE = "lesions.csv"


@READERS.register_module()
class LesionTableReader:
    """Reader for lesion tables."""

    def matches(self, path: Path) -> bool:
        """Return whether ``path`` is a table with ``image``, or contains ``lesions.csv``."""
        return is_dataset_table(path, TABLE, "image")

    def read(self, path: Path, excluded: RowKeys = ()) -> Annotations:
        """Read the table at ``path``, without the ``excluded`` rows."""
        file = path / TABLE if path.is_dir() else path
        notes: list[Note] = []
        return Annotations(read_table_file(file, notes, excluded), file, file.parent, notes)
