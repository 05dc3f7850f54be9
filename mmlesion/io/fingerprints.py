"""Content fingerprints of image files."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmlesion.errors import InputError
from mmlesion.io.cache import make_file_cache
from mmlesion.io.images.volume_files import list_volume_files

_BLOCK_BYTES = 4096
_BLOCK_COUNT = 256


@make_file_cache(65_536)
def compute_file_fingerprint(path: Path) -> str:
    """Hash a file of up to 1 MiB, or 1 MiB of evenly spaced blocks of a larger file."""
    with suppress(InputError):  # a MetaImage or NRRD header may have a separate data file
        path = list_volume_files(path)[-1]
    size = path.stat().st_size
    if size <= _BLOCK_COUNT * _BLOCK_BYTES:
        return hashlib.sha256(path.read_bytes()).hexdigest()[:32]
    hasher = hashlib.sha256(str(size).encode())
    with path.open("rb", buffering=0) as file:
        for block_index in range(_BLOCK_COUNT):
            file.seek(block_index * (size - _BLOCK_BYTES) // (_BLOCK_COUNT - 1))
            hasher.update(file.read(_BLOCK_BYTES))
    return hasher.hexdigest()[:32]


@dataclass(frozen=True)
class FileFingerprint:
    """An image file that a run trained or validated on.

    Attributes:
        patient: The patient ID, or None if the table has none.
        path: The file's path at the time of the run.
        size: The file size in bytes.
        fingerprint: A content hash, which identifies the file after a move or a copy.
        shapes: A digest of the lesion shapes, which identifies the image if the file is
            unavailable. None for an image without lesions.
        data_set: The dataset identifier. It is equal for the files of one table, within which
            patient IDs are unique.
    """

    patient: str | None
    path: str
    size: int
    fingerprint: str
    shapes: str | None
    data_set: str


def compute_digest(value: Any) -> str:
    """Return a 16-character hash of the JSON representation of ``value``."""
    text = json.dumps(value, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
