"""``mmlesion detect``: batch inference that caches each study's result on completion."""

import hashlib
import json
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mmlesion import __version__
from mmlesion.errors import InputError, format_truncated_list
from mmlesion.inference.detector import LesionDetector
from mmlesion.inference.input_discovery import find_studies
from mmlesion.inference.outputs import iterate_writers
from mmlesion.inference.result_cache import ResultCache
from mmlesion.io import BOX, ELLIPSE, write_table
from mmlesion.io.files import StrPath, as_text, get_file_version, get_relative_name
from mmlesion.io.fingerprints import compute_file_fingerprint
from mmlesion.io.images.patient_names import NameMask
from mmlesion.io.outputs import INPUTS, LESIONS, open_output_directory
from mmlesion.io.table.schema import SCORE_THRESHOLD
from mmlesion.modalities import Modality
from mmlesion.modalities.study_list import DONE, FAILED, StudyList
from mmlesion.structures.study import ImageRecord, Study
from mmlesion.visualization.reports.detection import (
    make_scan_view,
    make_study_view,
    write_cases_report,
)
from mmlesion.visualization.reports.verdicts import link_images, make_verdict_keys

_FINGERPRINT_FILE_COUNT = 16
_REPORT_REVISION = 5  # increment when the content of a cached result changes
_LEADING_COLUMNS = [
    "case",
    "lesion_id",
    "image",
    "slice",
    "side",
    "view",
    "score",
    "malignancy",
    "label",
    "long_mm",
    "short_mm",
    "diameter_mm",
    "extent_mm",
    "volume_mm3",
]

_REQUIRED_COLUMNS = [
    "case",
    "lesion_id",
    "image",
    "score",
    "long_mm",
    "short_mm",
    *ELLIPSE,
    *BOX,
    SCORE_THRESHOLD,
]


@dataclass(frozen=True)
class DetectionResult:
    """The outcome of :func:`detect`.

    Attributes:
        lesions: The rows of ``lesions.csv``.
        inputs: Each file's ``input``, ``status``, ``case`` and ``reason``.
        report: The path of ``report.html``.
        names: Masks patient names in displayed paths.
        backup_directory: The destination of previous results that this run no longer lists.
    """

    lesions: pd.DataFrame
    inputs: pd.DataFrame
    report: Path
    names: NameMask
    backup_directory: Path | None = None


def detect(
    detector: LesionDetector,
    inputs: Sequence[StrPath],
    out: StrPath,
    *,
    metadata: ImageRecord | None = None,
    report_progress: Callable[[str], None] = lambda line: None,
) -> DetectionResult:
    """Write ``lesions.csv``, ``inputs.csv``, ``report.html``, ``sr/`` and ``seg/`` into ``out``.

    A failed study has no lesion rows and does not stop the others. A study that a previous run
    completed with the same files, model and options is not run again. Previous outputs of any other
    study move to ``before_<time>/``. A missing input raises ``InputError`` before anything is
    changed.

    Args:
        detector: The model and its threshold.
        inputs: Directories, files and lesion tables.
        out: The output directory.
        metadata: The result of ``make_image_metadata``, for values that files and tables omit.
        report_progress: A callback that receives one line per study, with patient names masked.
    """
    out = Path(out)
    _validate_inputs(inputs, out)
    with open_output_directory(out, "detect"):
        study_list = find_studies(
            inputs, detector.modality, metadata or {}, out, detector.info.expects
        )
        return _detect_studies(detector, study_list, out, report_progress)


def _detect_studies(
    detector: LesionDetector,
    study_list: StudyList,
    output_directory: Path,
    report_progress: Callable[[str], None],
) -> DetectionResult:
    cache = ResultCache(output_directory)
    if cache.list_names():
        _require_runnable_study(study_list, output_directory)
    study_names = [_compute_study_name(study) for study in study_list.studies]
    # All slices of a volume belong to one patient.
    files = [
        path
        for study in study_list.studies
        for path in study.files[: 1 if study.is_volume else None]
    ]
    name_mask = NameMask.from_files([*files, *(path for path, _, _ in study_list.unused)])
    model_digest = hashlib.sha256(detector.path.read_bytes()).hexdigest()
    input_rows: list[tuple] = [
        (path, status, None, reason) for path, status, reason in study_list.unused
    ]
    rows = []
    summaries: list[dict[str, Any]] = []
    for ordinal, (study, name) in enumerate(zip(study_list.studies, study_names, strict=True), 1):
        source = as_text(name_mask.mask_text(study.source, study.files))
        try:
            result = _get_or_compute_result(detector, study, name, cache, model_digest, name_mask)
        except Exception as error:  # no error may stop the remaining studies
            logging.getLogger("mmlesion").debug("A case failed", exc_info=True)
            cache.remove_study(name)
            status = FAILED
            reason = f"inference failed ({type(error).__name__})"
            if isinstance(error, InputError | OSError):
                reason = str(error)
            outcome = f"FAILED: {name_mask.mask_text(reason, study.files)}"
        else:
            status = DONE
            reason = "; ".join(result["notes"])
            rows += result["rows"]
            lesion_count = len({row["lesion_id"] for row in result["rows"]} - {None})
            outcome = "1 lesion" if lesion_count == 1 else f"{lesion_count} lesions"
            outcome += f" ({name_mask.mask_text(reason, study.files)})" if reason else ""
            identity = {"name": name, "source": source, "notes": reason}
            summaries.append(identity | {"images": len(study.images), "lesions": lesion_count})
        input_rows += [(path, status, name, reason) for path in (*study.files, *study.data_files)]
        report_progress(f"{ordinal}/{len(study_list.studies)} {source}: {outcome}")

    cache.remove_other_studies(study_names)
    lesions = _make_lesion_table(rows)
    input_rows = [
        (as_text(path), status, name, as_text(reason)) for path, status, name, reason in input_rows
    ]
    table = pd.DataFrame(
        input_rows, columns=["input", "status", "case", "reason"]
    ).drop_duplicates()
    table = table.sort_values("input", kind="stable", ignore_index=True)
    write_table(table, output_directory / INPUTS)
    write_table(lesions, output_directory / LESIONS)
    # Read back one at a time, so that memory does not grow with the batch.
    views = (cache.read_result(summary["name"]) for summary in summaries)
    thresholds = sorted(set(lesions[SCORE_THRESHOLD])) or [detector.threshold]
    report = write_cases_report(
        summaries,
        views,
        table,
        name_mask,
        output_directory,
        model=detector.path.stem,
        thresholds=thresholds,
    )
    return DetectionResult(lesions, table, report, name_mask, cache.backup_directory)


def _make_lesion_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    lesions = pd.DataFrame(rows, columns=None if rows else _REQUIRED_COLUMNS)
    leading_columns = [name for name in _LEADING_COLUMNS if name in lesions]
    lesions = lesions[
        [
            *leading_columns,
            *lesions.columns.drop([*leading_columns, SCORE_THRESHOLD]),
            SCORE_THRESHOLD,
        ]
    ]
    return lesions.astype({name: "Int64" for name in lesions if name.endswith("slice")})


def _validate_inputs(inputs: Sequence[StrPath], output_directory: Path) -> None:
    paths = [Path(input_path).expanduser() for input_path in inputs]
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(
            f"the input {format_truncated_list(missing)} does not exist, so nothing was run: "
            "correct the paths in `inputs`"
        )
    for path in map(Path.resolve, paths):
        if output_directory.resolve() == (path.parent if path.name in (LESIONS, INPUTS) else path):
            raise InputError(
                f"{output_directory} is an input, or contains an input with an output's name: "
                "pass a different --out"
            )


def _require_runnable_study(study_list: StudyList, output_directory: Path) -> None:
    """Raise if no study has all its files, as happens when a network drive is unmounted."""
    if any(all(path.is_file() for path in study.files) for study in study_list.studies):
        return
    reasons = [f"{study.files[0]} does not exist" for study in study_list.studies[:1]]
    reasons += [f"{path}: {reason}" for path, _, reason in study_list.unused[:1]]
    raise InputError(
        f"nothing was run, and --out {output_directory} is unchanged. "
        f"{format_truncated_list(reasons, 1)}"
    )


def _compute_study_name(study: Study) -> str:
    """Return a stable identifier that contains no patient information."""
    sources = sorted(str(path.resolve()) for path in study.files), study.images[0].get("slice")
    return hashlib.sha256(repr(sources).encode()).hexdigest()[:12]


def _get_or_compute_result(
    detector: LesionDetector,
    study: Study,
    name: str,
    cache: ResultCache,
    model_digest: str,
    name_mask: NameMask,
) -> dict[str, Any]:
    records = [record | {"volume": None} for record in study.images]
    threshold = detector.get_threshold(study)
    settings = __version__, _REPORT_REVISION, model_digest, threshold, detector.model.amp
    state = settings, records, study.notes, list(map(get_file_version, detector.list_files(study)))
    version = hashlib.sha256(repr(state).encode()).hexdigest()
    if result := cache.find_result(name, version):
        return result
    lesions, sections, attribute_names = detector.predict_study(study)
    cache.begin_study(name, fingerprint := _compute_fingerprint(study))
    table = _add_study_columns(lesions, detector.modality, study, name)
    findings = table.dropna(subset="score")
    notes = list(study.notes)
    if findings["long_mm"].isna().any():
        notes.append("no pixel size is known, so sizes in millimeters are unavailable")
    files = []
    for file, write in iterate_writers(study, findings, sections, name, detector.path.stem):
        try:
            write(cache.output_directory / file)
            files.append(file)
        except InputError as error:  # the findings are valid without this file
            notes.append(str(error))
    if len(sections):
        paths, links = link_images(study, cache.links_directory / fingerprint, name_mask)
        files += [get_relative_name(link, cache.output_directory) for link in links]
        view = make_scan_view(study, findings, sections, name, paths, name_mask, attribute_names)
        view["keys"] = make_verdict_keys(study, findings, fingerprint, model_digest)
    else:
        view = make_study_view(study, findings, name_mask, attribute_names)
    rows = json.loads(table.to_json(orient="records", double_precision=6))
    rows = [row | {SCORE_THRESHOLD: threshold} for row in rows]
    result = {"version": version, "fingerprint": fingerprint, "rows": rows, "notes": notes}
    cache.finish_study(name, result := result | view | {"files": files})
    return result


def _add_study_columns(
    table: pd.DataFrame, modality: Modality, study: Study, name: str
) -> pd.DataFrame:
    """Add ``case``, a ``lesion_id`` ranked by score, and each mammogram's side and view."""
    table = table.sort_values("score", ascending=False, kind="stable", ignore_index=True)
    lesion_indices = pd.factorize(table["lesion_id"])[0] if "lesion_id" in table else table.index
    ids = pd.Series([f"{name}-{index + 1}" for index in lesion_indices], dtype=object).where(
        table["score"].notna()
    )
    table = table.assign(
        case=name,
        lesion_id=ids,
        **{column: table.get(column, float("nan")) for column in ("long_mm", "short_mm")},
    )
    if modality.views:
        views = study.images
        for key in "side", "view":
            table[key] = table["image"].map(
                {view["image"]: view.get(key) or None for view in views}
            )
        table["paired"] = int(len(views) == 2)
    return table.drop(columns=[column for column in table if column.startswith("atten")])


def _compute_fingerprint(study: Study) -> str:
    """Return a digest of the image content, independent of paths and timestamps."""
    step = math.ceil(len(study.files) / _FINGERPRINT_FILE_COUNT)
    content = [compute_file_fingerprint(path) for path in study.files[::step]], len(study.batches)
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]
