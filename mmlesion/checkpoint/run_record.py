"""``run.json``: the provenance record of a training run.

It identifies patients, so it stays in the work directory. A checkpoint stores it without the
patients, and a model file stores only its ``id``.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from mmlesion.checkpoint.migrations import RECORD_FORMAT, migrate_run_record
from mmlesion.errors import InputError
from mmlesion.evaluation.leakage import SeenImages
from mmlesion.io.files import write_text
from mmlesion.io.fingerprints import FileFingerprint

RECORD_FILE = "run.json"
MODEL_FILE = "model.safetensors"
BEST_MODEL_FILE = "best.safetensors"
LATEST_CHECKPOINT_FILE = "latest.pth"
TEST_DIRECTORY = "test"
PREDICTIONS_FILE = "predictions.csv"


@dataclass(frozen=True)
class RunRecord:
    """The content of ``run.json``.

    Attributes:
        config: A digest that is equal for runs that differ only in seed and fold.
        seed: The run's seed.
        fold: The cross-validation fold, if any.
        id: A digest of ``config``, ``seed``, ``fold`` and ``data``, by which a model file or
            checkpoint references its record.
        settings: The resolved config.
        labels: The classes, in the order of the model's outputs.
        hit_rule: The arguments of the ``HitRule`` that the config uses for testing.
        ranks: The number of training ranks.
        data: For ``train`` and ``val``, the result of :func:`summarize_split`.
        trained_on: The training files, including those of the ``--init`` model's run if known.
        validated_on: The files on which the best epoch and the thresholds were selected.
        has_unknown_parent: Whether ``--init`` was a lesion model with unknown training patients.
    """

    config: str
    seed: int | None
    fold: int | None
    id: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    hit_rule: dict[str, Any] = field(default_factory=dict)
    ranks: int = 1
    data: dict[str, dict[str, Any]] = field(default_factory=dict)
    trained_on: list[FileFingerprint] = field(default_factory=list)
    validated_on: list[FileFingerprint] = field(default_factory=list)
    has_unknown_parent: bool = False

    @property
    def has_all_patients(self) -> bool:
        """Whether ``trained_on`` covers every patient that the model was trained on."""
        return bool(self.trained_on) and not self.has_unknown_parent

    def count_val_files_among(self, files: Sequence[FileFingerprint]) -> int:
        """Count the run's val files that have the same content as one of ``files``."""
        fingerprints = {file.fingerprint for file in files}
        return sum(file.fingerprint in fingerprints for file in self.validated_on)

    def drop_patients(self) -> "RunRecord":
        """Return a copy without ``trained_on`` and ``validated_on``, which identify patients."""
        return replace(self, trained_on=[], validated_on=[])

    def to_json(self) -> str:
        """Serialize the record as JSON, with its ``format_version``."""
        return json.dumps({"format_version": RECORD_FORMAT} | asdict(self)) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, source: object) -> "RunRecord":
        """Parse and migrate a record from JSON ``text``; ``source`` names it in errors."""
        try:
            entries = migrate_run_record(json.loads(text), source)
            for name in "trained_on", "validated_on":
                entries[name] = [FileFingerprint(**file) for file in entries.get(name, [])]
            for name in "settings", "hit_rule", "data":
                entries[name] = dict(entries.get(name, {}))
            record = cls(**entries)
            if not isinstance(record.seed, int | None) or not isinstance(record.fold, int | None):
                raise ValueError
        except InputError:
            raise
        except (ValueError, TypeError, RecursionError):
            raise InputError(
                f"{source} has a corrupt or modified run record: "
                "expected the fields of run.json as mmlesion wrote them"
            ) from None
        return record


def read_record(directory: Path) -> RunRecord | None:
    """Read ``run.json`` from ``directory``, or return None if it does not exist."""
    path = directory / RECORD_FILE
    return RunRecord.from_json(path.read_bytes(), path) if path.is_file() else None


def write_record(record: RunRecord, directory: Path) -> None:
    """Write ``record`` to ``run.json`` in ``directory``."""
    write_text(directory / RECORD_FILE, record.to_json())


def find_run_record(model_path: Path, run_id: str | None) -> RunRecord | None:
    """Return the record with ``run_id`` in the directory of ``model_path``, or None."""
    if run_id is None:
        return None
    record = read_record(model_path.resolve().parent)
    return record if record is not None and record.id == run_id else None


def find_seen_images(
    record: RunRecord | None, table: pd.DataFrame, rows: pd.DataFrame
) -> SeenImages:
    """Return the images among ``rows`` of ``table`` whose patients are in ``record``."""
    if record is None:
        return SeenImages()
    files = record.trained_on, record.validated_on
    return SeenImages.find(*files, table, rows, is_complete=record.has_all_patients)
