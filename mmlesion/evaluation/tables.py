"""Evaluation of a prediction table against an annotation table."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from mmlesion.errors import InputError, format_truncated_list, notify
from mmlesion.evaluation.leakage import SeenImages
from mmlesion.evaluation.luna16 import has_scan_table
from mmlesion.evaluation.matching import Lesions, ScoredRegions
from mmlesion.evaluation.protocols import HitRule, make_scan_rule
from mmlesion.evaluation.scores import Scans, Scores, Tables
from mmlesion.evaluation.slice_merging import assign_finding_indices
from mmlesion.io import DIAMETERS, select_split
from mmlesion.io.table.csv_reader import require_columns, transform_text
from mmlesion.io.table.findings import assign_lesion_indices
from mmlesion.io.table.headers import fill_spacings
from mmlesion.io.table.predictions import get_score_cutoff
from mmlesion.io.table.schema import (
    IMAGE_COLUMNS,
    OMITS_EMPTY,
    PATH,
    SPHERE,
    TRAINED_ON,
    compute_image_indices,
    get_spacings,
    get_unique_images,
    get_unusable_reasons,
    has_finding,
    normalize_patient_id,
)
from mmlesion.io.table.shapes import get_boxes, get_ellipses

Missing = Literal["error", "empty", "skip"]


def evaluate_predictions(
    annotations: pd.DataFrame,
    predictions: pd.DataFrame,
    *,
    split: str = "test",
    rule: HitRule | None = None,
    missing: Missing = "error",
    per: Literal["image", "scan"] = "image",
    seen: SeenImages | None = None,
) -> Scores:
    """Evaluate ``predictions`` (``read_predictions``) against ``annotations`` (``read_lesions``).

    ``missing`` sets how an image of ``split`` without a row in ``predictions`` is handled: raise an
    error, treat it as having no detections, or skip it. With ``per="scan"`` each volume is assumed
    to be fully annotated, and a lesion or finding counts once across its slices. The ``luna16``
    protocol is always per scan, and is the default ``rule`` if a table lists full scans.

    Training patients are rejected in any split but ``train`` and ``all``. They are identified by
    ``seen``, and by the column ``trained_on`` that ``test`` writes.
    """
    if rule is None:
        rule = (
            make_scan_rule(annotations) if has_scan_table(annotations, predictions) else HitRule()
        )
    protocol = rule.get_protocol()
    annotations, predictions = protocol.prepare_tables(annotations, predictions, rule)
    if protocol.is_3d:
        rule = replace(rule, centre=True)
        per = "image"  # each image is a scan now
        seen = seen and seen.add_directories()
    if per == "scan":
        annotations = _add_empty_slices(annotations, predictions)
    all_images = get_unique_images(annotations)
    for table, other in (all_images, predictions), (predictions, all_images):
        if (
            "slice" in table
            and "slice" not in other
            and get_unique_images(table)["image"].duplicated().any()
        ):
            raise InputError("the annotations and the predictions both need the column `slice`")
    image_rows = _find_image_rows(predictions, all_images)
    if (image_rows < 0).any():
        unknown = get_unique_images(predictions[image_rows < 0])
        has_only_new_slices = unknown["image"].isin(all_images["image"]).all()
        hint = ". For full volumes, add --per scan" if has_only_new_slices else ""
        raise InputError(
            "the `image` column of the predictions names images that are not in the annotations: "
            f"{_format_image_names(unknown)}{hint}"
        )

    _check_patient_ids(all_images, predictions, image_rows)

    unit = pd.factorize(all_images["image"])[0] if per == "scan" else np.arange(len(all_images))
    unusable_units = unit[
        compute_image_indices(annotations)[get_unusable_reasons(annotations).notna()]
    ]
    split_images = select_split(all_images, split)
    if OMITS_EMPTY in predictions and missing == "error":
        missing = "empty"
        if missing_count := len(set(split_images["image"]) - set(predictions["image"])):
            notify(
                f"{missing_count:,} of the {len(split_images):,} scans have no finding "
                "in the submission"
            )
    images = _select_images(split_images, unit, unit[image_rows], unusable_units, missing)
    is_trained = predictions.reindex(columns=[TRAINED_ON])[TRAINED_ON].astype(float)
    trained_images = predictions["image"][is_trained == 1]
    seen = seen or SeenImages()
    seen = replace(seen, trained=seen.trained | frozenset(trained_images))
    trained_on, validated_on = seen.count_seen_patients(images, split)
    image_indices = np.full(len(all_images), -1)
    image_indices[images.index] = np.arange(len(images))

    labels = _get_labels(annotations, predictions)
    image = image_indices[_find_image_rows(annotations, all_images)]
    scored_rows = annotations[image >= 0].reset_index(drop=True)
    scored_rows = scored_rows if protocol.is_3d else fill_spacings(scored_rows)
    image = image[image >= 0]
    rows, region_fields = _extract_regions(scored_rows, image, labels)
    diameters = scored_rows.reindex(columns=DIAMETERS).to_numpy(float)[rows]
    lesions = Lesions(
        *region_fields,
        scored_rows["ignore"].to_numpy(bool)[rows],
        get_spacings(scored_rows)[rows],
        diameters,
    )
    is_detection, region_fields = _extract_regions(predictions, image_indices[image_rows], labels)
    detections = ScoredRegions(*region_fields, predictions["score"].to_numpy()[is_detection])

    skipped_count = len(set(unit[split_images.index]) - set(unit[images.index]))
    images = images.reset_index(drop=True)
    tables = Tables(
        images,
        skipped_count,
        scored_rows,
        image,
        np.flatnonzero(rows),
        predictions,
        np.flatnonzero(is_detection),
    )
    scans = None
    if per == "scan":
        findings = predictions[is_detection]
        finding_indices = (
            assign_lesion_indices(findings)
            if "lesion_id" in findings
            else _merge_findings(findings, images)
        )
        scans = Scans(
            pd.factorize(images["image"])[0],
            assign_lesion_indices(scored_rows[rows]),
            finding_indices,
        )
    if protocol.is_3d:
        scans = Scans(*map(np.arange, (len(images), len(lesions.image), len(detections.image))))
    return Scores(
        rule,
        lesions,
        detections,
        len(images),
        scans,
        tables,
        cut_at=get_score_cutoff(predictions),
        patients_trained_on=trained_on,
        patients_validated_on=validated_on,
        is_leak_checked=seen.is_complete or bool(len(is_trained) and is_trained.notna().all()),
    )


def _check_patient_ids(
    all_images: pd.DataFrame, predictions: pd.DataFrame, image_rows: np.ndarray
) -> None:
    """Raise if patient IDs differ. ``image_rows`` is each prediction's row in ``all_images``."""
    if "patient" not in all_images or "patient" not in predictions:
        return
    annotated = transform_text(
        all_images["patient"], lambda name: normalize_patient_id(str(name))
    ).to_numpy()[image_rows]
    predicted = transform_text(
        predictions["patient"], lambda name: normalize_patient_id(str(name))
    ).to_numpy()
    differs = pd.notna(annotated) & pd.notna(predicted) & (annotated != predicted)
    if differs.any():
        first = differs.argmax()
        row = all_images.iloc[image_rows[first]]
        raise InputError(
            f"the predictions are of another dataset: they differ from the annotations in the "
            f"`patient` of {len(set(image_rows[differs])):,} images, such as {row['image']} "
            f"({predictions['patient'].iloc[first]}, not {row['patient']})"
        )


def _select_images(
    images: pd.DataFrame,
    unit: np.ndarray,
    covered: np.ndarray,
    unusable_units: np.ndarray,
    missing: Missing,
) -> pd.DataFrame:
    """Return the ``images`` to evaluate under the ``missing`` policy.

    ``unit`` is the image or scan index of each annotated image. ``covered`` and ``unusable_units``
    hold such indices.
    """
    is_unusable = np.isin(unit[images.index], unusable_units)
    is_missing = ~np.isin(unit[images.index], covered)
    if is_unusable.any() and (missing != "skip" or is_unusable.all()):
        raise InputError(
            f"the lesions of {is_unusable.sum():,} images are not known, such as "
            f"{images['image'][is_unusable].iloc[0]} (see the column unusable). "
            "To score the rest, add --missing skip"
        )
    if is_missing.any() and (
        missing == "error" or (missing == "skip" and (is_missing | is_unusable).all())
    ):
        raise InputError(
            f"the predictions cover {(~is_missing).sum():,} of the {len(images):,} images "
            f"to score; missing: {_format_image_names(images[is_missing])}. "
            "If nothing was detected there, add "
            "--missing empty; to score only the images covered, add --missing skip"
        )
    return images[~(is_missing | is_unusable)] if missing == "skip" else images


def _add_empty_slices(annotations: pd.DataFrame, predictions: pd.DataFrame) -> pd.DataFrame:
    """Add an empty row for each slice of an annotated volume that only ``predictions`` has."""
    require_columns(annotations, ["slice"], ", which scoring by scan needs")
    if "slice" not in predictions:
        raise InputError("scoring by scan (--per scan) needs the column slice in the predictions")
    slices = get_unique_images(predictions)[["image", "slice"]]
    slices = slices[_find_image_rows(slices, get_unique_images(annotations)) < 0]
    image_columns = annotations.columns.intersection(["image", "image_file", PATH, *IMAGE_COLUMNS])
    added = slices.merge(annotations.drop_duplicates("image")[image_columns], on="image").assign(
        ignore=0
    )
    combined = pd.concat([annotations, added], ignore_index=True)
    return combined


def _find_image_rows(table: pd.DataFrame, images: pd.DataFrame) -> np.ndarray:
    """Return the index of each row of ``table`` in ``images``, or -1."""
    if "slice" not in table or "slice" not in images:
        return pd.Index(images["image"]).get_indexer(table["image"])
    image_keys, row_keys = (
        pd.MultiIndex.from_arrays([rows["image"], rows["slice"].fillna(-1)])
        for rows in (images, table)
    )
    return image_keys.get_indexer(row_keys)


def _format_image_names(images: pd.DataFrame) -> str:
    if "slice" not in images:
        return format_truncated_list(images["image"])
    return format_truncated_list(
        f"{name} slice {slice_index}"
        for name, slice_index in zip(images["image"], images["slice"], strict=True)
    )


def _get_labels(annotations: pd.DataFrame, predictions: pd.DataFrame) -> pd.Index | None:
    """Return the class labels, or None unless both tables have a ``label`` column."""
    if "label" not in annotations or "label" not in predictions:
        return None
    labels = annotations["label"].astype("category").cat.categories
    predicted_labels = predictions.loc[predictions["score"].notna(), "label"].unique()
    if unknown := [label for label in predicted_labels if label not in labels]:
        raise InputError(
            f"the predictions have the labels {format_truncated_list(unknown)}, "
            f"but the annotations' `label` column has {format_truncated_list(labels)}"
        )
    return labels


def _extract_regions(
    table: pd.DataFrame, image: np.ndarray, labels: pd.Index | None
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Return the mask of rows with a shape on an evaluated image, and their ``Regions`` fields."""
    rows = (image >= 0) & has_finding(table).to_numpy()
    label = np.zeros(len(table), int) if labels is None else labels.get_indexer(table["label"])
    spheres = (
        table.reindex(columns=SPHERE)[rows].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    )
    return rows, (
        image[rows],
        label[rows],
        get_ellipses(table)[rows],
        get_boxes(table)[rows],
        spheres,
    )


def _merge_findings(detections: pd.DataFrame, images: pd.DataFrame) -> np.ndarray:
    """Return each detection's finding index, as ``detect`` would merge them."""
    intervals = images.reindex(columns=["image", "slice_interval_mm"]).dropna()
    interval_by_image = dict(intervals.to_numpy().tolist())
    finding_indices = np.zeros(len(detections), int)
    for image, rows in detections.groupby("image").indices.items():
        findings, _ = assign_finding_indices(detections.iloc[rows], interval_by_image.get(image))
        finding_indices[rows] = rows[findings]  # distinct between volumes
    return finding_indices
