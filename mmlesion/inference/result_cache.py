"""The cache of completed studies in a ``detect`` directory, which lets a rerun skip them.

A result is deleted only to be replaced by one from the same images. Any other moves to a backup
directory, since its images may be gone. ``links/`` is never cleaned: saved verdicts refer to it.
"""

import json
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmlesion.io.files import write_text
from mmlesion.io.outputs import (
    INPUTS,
    LABEL_MAPS,
    LESIONS,
    REPORT_PAGE,
    REPORTS,
    make_backup_directory,
)

_STUDY_NAME_PATTERN = re.compile(r"[0-9a-f]{12}")


class ResultCache:
    """One file per study in ``.cases/``, which also marks its outputs as written by mmlesion.

    Attributes:
        backup_directory: The destination of previous results, or None if this run moved none.
    """

    def __init__(self, output_directory: Path) -> None:
        self.directory = output_directory / ".cases"
        self.output_directory = output_directory
        self.links_directory = output_directory / "links"
        self.backup_directory: Path | None = None
        self.directory.mkdir(parents=True, exist_ok=True)

    def list_names(self) -> list[str]:
        """Return the names of the cached studies."""
        stems = (path.stem for path in self.directory.glob("*.json"))
        return list(filter(_STUDY_NAME_PATTERN.fullmatch, stems))

    def read_result(self, name: str) -> dict[str, Any]:
        """Return the cached result of study ``name``."""
        return json.loads(self._get_path(name).read_bytes())

    def find_result(self, name: str, version: str) -> dict[str, Any] | None:
        """Return the result of study ``name`` if it has this ``version`` and its files exist."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            result = self.read_result(name)
            has_files = all((self.output_directory / file).is_file() for file in result["files"])
            if result["version"] == version and has_files:
                return result
        return None

    def begin_study(self, name: str, fingerprint: str) -> None:
        """Claim the outputs of study ``name`` before writing. ``fingerprint`` is of its images."""
        self.remove_study(name, fingerprint)
        self._get_path(name).touch()

    def finish_study(self, name: str, result: dict[str, Any]) -> None:
        """Store the ``result`` of study ``name``."""
        write_text(self._get_path(name), json.dumps(result))

    def remove_study(self, name: str, fingerprint: str | None = None) -> None:
        """Remove the files of study ``name``, with a backup unless ``fingerprint`` matches."""
        try:
            stored_fingerprint = self.read_result(name).get("fingerprint", "")
        except FileNotFoundError:
            return
        except (ValueError, AttributeError):  # the study was never completed
            stored_fingerprint = fingerprint
        files = [
            path
            for directory in (REPORTS, LABEL_MAPS)
            for path in (self.output_directory / directory).glob(f"{name}*")
            if re.fullmatch(rf"{name}(_\d+)?\.(dcm|nii\.gz)", path.name)
        ]
        for path in [*files, self._get_path(name)]:
            if stored_fingerprint == fingerprint:
                path.unlink()
            else:
                self._move_to_backup(path)

    def remove_other_studies(self, names: Collection[str]) -> None:
        """Remove every cached study that is not in ``names``."""
        for name in set(self.list_names()).difference(names):
            self.remove_study(name)

    def _move_to_backup(self, path: Path) -> None:
        if self.backup_directory is None:
            self.backup_directory = make_backup_directory(self.output_directory)
            for name in LESIONS, INPUTS, REPORT_PAGE:  # not yet overwritten by this run
                with suppress(FileNotFoundError):
                    shutil.copy2(self.output_directory / name, self.backup_directory)
        target = self.backup_directory / path.relative_to(self.output_directory)
        target.parent.mkdir(exist_ok=True)
        path.replace(target)

    def _get_path(self, name: str) -> Path:
        return self.directory / f"{name}.json"
