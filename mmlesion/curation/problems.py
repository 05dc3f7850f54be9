"""Errors and anomalies in a table's rows, based on the inspection of their images."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mmlesion.curation.pixels import SIZE
from mmlesion.errors import format_truncated_list
from mmlesion.io import DIAMETERS
from mmlesion.io.table.row_errors import BadRow, Problem, list_bad_rows
from mmlesion.io.table.schema import POSITION, compute_image_indices, is_target
from mmlesion.io.table.shapes import find_irregular_diameters
from mmlesion.io.table.validation import find_lesions_outside

_SEVERITY_ORDER = ["error", "missing", "note", "repaired", "excluded"]


def find_row_problems(
    table: pd.DataFrame, image_info: pd.DataFrame, excluded_counts: Mapping[str, int] | None = None
) -> list[Problem]:
    """Return the problems with the images and lesions of ``table``.

    Args:
        table: A lesion table.
        image_info: The result of ``inspect_rows`` for ``table``.
        excluded_counts: The count of each anomaly among the rows that the reader excluded.
    """
    return [
        *_find_unusable_images(table, image_info),
        *_find_out_of_bounds_lesions(table, image_info),
        *_find_duplicate_images(table, image_info),
        *_find_image_anomalies(table, image_info),
        *_find_shape_anomalies(table, image_info, excluded_counts or {}),
    ]


def make_problem_table(problems: Sequence[Problem]) -> pd.DataFrame:
    """Return one row per problem and affected annotation row, most severe first."""
    with_rows = (problem for problem in problems if problem.rows)
    ordered = sorted(with_rows, key=lambda problem: _SEVERITY_ORDER.index(problem.kind))
    rows = [(problem.kind, *row) for problem in ordered for row in problem.rows]
    table = pd.DataFrame(rows, columns=["kind", *BadRow._fields]).drop_duplicates(ignore_index=True)
    table["row"] = table["row"].astype("Int64").replace(0, pd.NA)
    table["slice"] = pd.to_numeric(table["slice"], errors="coerce").convert_dtypes()
    has_slices = table["slice"].notna().any()
    return table[["kind", "file", "row", "image", *["slice"] * bool(has_slices), "reason"]]


def _make_problem(
    category: str, table: pd.DataFrame, row_mask: Any, description: str, reasons: Any
) -> Iterator[Problem]:
    """Yield a problem for the rows in ``row_mask``, if there are any.

    ``description`` follows a count, as in "boxes leave the image". ``reasons`` is one string, or
    one string per selected row.
    """
    rows = table[np.asarray(row_mask, dtype=bool)]
    if rows.empty:
        return
    bad_rows = list_bad_rows(rows, [reasons] * len(rows) if isinstance(reasons, str) else reasons)
    examples = format_truncated_list(
        dict.fromkeys(_append_row_number(row.image, row) for row in bad_rows), 2
    )
    count = len(set(compute_image_indices(rows))) if description.startswith("images") else len(rows)
    yield Problem(category, f"{count:,} {description}: {examples}", bad_rows)


def _append_row_number(text: str, row: BadRow) -> str:
    return f"{text} (row {row.row})" if row.row else text


def _find_unusable_images(table: pd.DataFrame, image_info: pd.DataFrame) -> Iterator[Problem]:
    has_error = image_info["error"].notna().to_numpy()
    if has_error.any():
        rows = list_bad_rows(table[has_error], image_info["error"][has_error].tolist())
        count = len(set(compute_image_indices(table[has_error])))
        row_by_reason: dict[str, BadRow] = {}
        for row in rows:
            row_by_reason.setdefault(row.reason, row)
        examples = format_truncated_list(
            (_append_row_number(reason, row) for reason, row in row_by_reason.items()), 2, "; "
        )
        yield Problem("error", f"{count:,} images cannot be used: {examples}", rows)


def _find_out_of_bounds_lesions(table: pd.DataFrame, image_info: pd.DataFrame) -> Iterator[Problem]:
    is_outside, reasons = find_lesions_outside(table, _get_image_sizes(image_info))
    yield from _make_problem("error", table, is_outside, "lesions lie outside their image", reasons)


def _get_image_sizes(image_info: pd.DataFrame) -> np.ndarray:
    return image_info[SIZE[::-1]].to_numpy(float)


def _find_duplicate_images(table: pd.DataFrame, image_info: pd.DataFrame) -> Iterator[Problem]:
    rows = table.reindex(columns=["image", "split", "fold"]).reset_index(drop=True)
    rows = rows.assign(digest=image_info["digest"].replace("", None))
    digest_groups = rows.groupby("digest")
    # Slices of one volume may be identical.
    has_duplicate = digest_groups["image"].transform("nunique") > 1
    is_leak = (digest_groups["split"].transform("nunique") > 1) | (
        digest_groups["fold"].transform("nunique") > 1
    )
    names = (
        rows[has_duplicate]
        .groupby("digest")["image"]
        .agg(lambda group: " = ".join(group.unique()[:3]))
    )
    for category, qualifier, row_mask in (
        ("error", " in different splits", is_leak),
        ("note", "", ~is_leak),
    ):
        if len(duplicate_groups := rows["digest"][has_duplicate & row_mask].map(names)):
            reasons = [
                f"the image has a duplicate{qualifier}: {group}" for group in duplicate_groups
            ]
            bad_rows = list_bad_rows(table[(has_duplicate & row_mask).to_numpy()], reasons)
            count = rows["digest"][has_duplicate & row_mask].nunique()
            summary = (
                f"{count:,} images have duplicates{qualifier}: "
                f"{format_truncated_list(duplicate_groups.unique(), 2)}"
            )
            yield Problem(category, summary, bad_rows)


def _find_image_anomalies(table: pd.DataFrame, image_info: pd.DataFrame) -> Iterator[Problem]:
    is_blank = image_info["digest"].eq("").to_numpy()
    if "slice" in table:  # a volume may be padded with blank slices
        is_blank = is_blank & (table["slice"].isna() | table["cx"].notna()).to_numpy()
    yield from _make_problem("note", table, is_blank, "images are blank", "the image is blank")
    yield from _make_problem(
        "repaired",
        table,
        image_info["was_negative"].eq(True),
        "images have a white background, and are inverted",
        "the image has a white background, and is inverted",
    )


def _find_shape_anomalies(
    table: pd.DataFrame, image_info: pd.DataFrame, excluded_counts: Mapping[str, int]
) -> Iterator[Problem]:
    starts = table[["x1", "y1"]].to_numpy()
    ends = table[["x2", "y2"]].to_numpy()
    is_outside, _ = find_lesions_outside(table, _get_image_sizes(image_info))
    exceeds_image = ((starts < 0) | (ends > _get_image_sizes(image_info))).any(1) & ~is_outside
    # The reader drops exact duplicates. These differ in their label or their box.
    is_repeated = table.reindex(
        columns=["image", "slice", "cx", "cy", "a", "b", *POSITION]
    ).duplicated()
    diameters = table.reindex(columns=DIAMETERS).to_numpy(float)
    is_short, do_not_cross = find_irregular_diameters(diameters).values()
    is_thin = np.where(np.isfinite(diameters[:, 0]), is_short, table["b"] < 1)
    anomalies = [
        ("short axes are under 2 px", "the short axis is under 2 px", is_thin),
        ("boxes leave the image", "the box leaves the image", exceeds_image),
        (
            "lesions repeat an earlier row",
            "the lesion repeats an earlier row",
            is_repeated.to_numpy(),
        ),
        ("pairs of diameters do not cross", "the diameters do not cross", do_not_cross),
    ]
    for description, reason, is_anomalous in anomalies:
        row_mask = is_anomalous & is_target(table).to_numpy()
        if excluded_count := excluded_counts.get(description):
            description += f" ({row_mask.sum() + excluded_count:,} with the excluded rows)"
        yield from _make_problem("note", table, row_mask, description, reason)
