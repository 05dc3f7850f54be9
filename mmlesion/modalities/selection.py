"""The modality registry, and detection of a lesion table's modality.

The registry is not MMEngine's, so that checking and scoring import no mm* package.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import pandas as pd

from mmlesion.errors import InputError, format_truncated_list, notify
from mmlesion.io.images.dicom import is_dicom
from mmlesion.io.images.series import get_header
from mmlesion.io.table.row_errors import get_source
from mmlesion.io.table.schema import get_image_paths, is_target
from mmlesion.modalities.base import Modality
from mmlesion.modalities.validation import describe_wrong_modality
from mmlesion.structures.study import ImageRecord

DEFAULT_MODALITY = "CT"


class ModalityRegistry:
    """Holds one instance of each registered ``Modality``."""

    def __init__(self) -> None:
        self._modalities: dict[str, Modality] = {}

    def register_module[T: type[Modality]](self) -> Callable[[T], T]:
        """Return a decorator for a modality's class, which takes no arguments."""

        def register_class(modality: T) -> T:
            self._modalities[modality.name] = modality()
            return modality

        return register_class

    def find(self, name: str) -> Modality | None:
        """Return the modality with this name, title or DICOM code, in any letter case."""
        for modality in self:
            names = modality.name, modality.title, *modality.aliases
            if name.strip().casefold() in map(str.casefold, names):
                return modality
        return None

    def get(self, name: str) -> Modality:
        """Return the result of :meth:`find`, and raise ``InputError`` if there is none."""
        if (modality := self.find(name)) is None:
            raise InputError(self.describe_unknown(name))
        return modality

    def describe_unknown(self, name: str) -> str:
        """Return the error message for the unregistered modality ``name``."""
        return (
            f"the modality '{name[:32]}' is not one of "
            f"{format_truncated_list(self._modalities, 20)}. "
            "For a custom modality, add --import MODULE"
        )

    def __iter__(self) -> Iterator[Modality]:
        return iter(self._modalities.values())


MODALITIES = ModalityRegistry()


def get_modality(table: pd.DataFrame) -> Modality:
    """Return the modality from a table's ``modality`` column, views or files, or else CT."""
    return next(iter(_find_modalities(table)), None) or MODALITIES.get(DEFAULT_MODALITY)


def get_common_modality(tables: Sequence[pd.DataFrame]) -> Modality:
    """Return the modality of all ``tables``, and raise ``InputError`` if they have several."""
    modalities = [
        modality
        for table in tables
        for modality in _find_modalities(table) or [get_modality(table)]
    ]
    if len(titles := sorted({modality.title for modality in modalities})) > 1:
        raise InputError(f"--data must have a single modality, got both {' and '.join(titles)}")
    return modalities[0]


def apply_modality(table: pd.DataFrame, modality: Modality) -> pd.DataFrame:
    """Return a table for a model of ``modality``, and raise ``InputError`` if it is of another.

    Formats such as YOLO state no modality, and so suit any model.
    """
    evidence_by_modality = _find_modalities(table)
    for table_modality, evidence in evidence_by_modality.items():
        if table_modality is not modality:
            problem = describe_wrong_modality(table_modality.title, modality.title)
            raise InputError(f"{get_source(table)}: {evidence}, so {problem}")
    return modality.complete_table(table, is_stated=bool(evidence_by_modality)).assign(
        modality=modality.name
    )


def make_image_records(table: pd.DataFrame) -> list[ImageRecord]:
    """Return a record for each image of a table, with the name of its ``modality``."""
    return get_modality(table).make_records(table)


def count_lesions(table: pd.DataFrame) -> int:
    """Count a table's targets. A lesion on several slices, or in several views, counts once."""
    return len(set(get_modality(table).assign_lesion_indices(table[is_target(table)])))


def _find_modalities(table: pd.DataFrame) -> dict[Modality, str]:
    """Return each modality that the table indicates, with the evidence for it."""
    evidence_by_modality = {}
    for name in map(str, table["modality"].dropna().unique() if "modality" in table else ()):
        if modality := MODALITIES.find(name):
            evidence_by_modality[modality] = f"its column modality has {name}"
        else:
            notify(f"The column modality is not used: {MODALITIES.describe_unknown(name)}")
    if evidence_by_modality:
        return evidence_by_modality
    for modality in MODALITIES:
        if modality.has_matching_views(table):
            return {modality: "it has a view column"}
    for path in get_image_paths(table[:1]):
        with suppress(InputError, OSError):  # the check of the images reports it
            code = get_header(path).modality_code if path.is_file() and is_dicom(path) else ""
            if code and (modality := MODALITIES.find(code)):
                return {modality: f"its DICOM files have the Modality {code}"}
    return {}
