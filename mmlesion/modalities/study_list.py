"""The studies found in the inputs, and the files that belong to no study."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mmlesion.structures.study import Study

DONE = "done"
SKIPPED = "skipped"
FAILED = "failed"


class UnusedFile(NamedTuple):
    """An input file that was skipped or failed, with the reason."""

    path: Path
    status: str  # SKIPPED or FAILED
    reason: str


@dataclass
class StudyList:
    """The result of input discovery: ``studies``, and the ``unused`` files."""

    studies: list[Study] = field(default_factory=list)
    unused: list[UnusedFile] = field(default_factory=list)

    def skip(self, path: Path, reason: str) -> None:
        """Record ``path`` as skipped for ``reason``."""
        self.unused.append(UnusedFile(path, SKIPPED, reason))

    def fail(self, paths: Sequence[Path], error: Exception) -> None:
        """Record each of ``paths`` as failed with ``error``."""
        self.unused += [UnusedFile(path, FAILED, str(error)) for path in paths]
