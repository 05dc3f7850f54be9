"""The report of ``mmlesion detect``: the run settings, and each case's findings."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import pandas as pd

from mmlesion.io.files import StrPath, write_text
from mmlesion.io.fingerprints import compute_digest
from mmlesion.io.images.patient_names import NameMask, mask_quoted_paths
from mmlesion.io.outputs import REPORT_PAGE
from mmlesion.io.table.shapes import get_boxes, get_ellipses
from mmlesion.modalities import MODALITIES
from mmlesion.modalities.study_list import DONE, FAILED, SKIPPED
from mmlesion.structures.study import Study
from mmlesion.visualization.panels import Mark, Panel, make_outline, read_display_image
from mmlesion.visualization.reports.detection_views import (
    format_attributes,
    format_size,
    make_view_table,
    make_view_tiles,
)
from mmlesion.visualization.reports.detection_volume import (
    VIEW_SIDE,
    crop_to_key_slice,
    make_scan_images,
)
from mmlesion.visualization.reports.gallery import Tile
from mmlesion.visualization.reports.page import get_template_environment, render_page
from mmlesion.visualization.reports.verdicts import HEADER, make_verdict_rows
from mmlesion.visualization.table import Table

_MAX_TILES_PER_CASE = 50
# A page size that browsers can open. Above it, scans show only key slices, and other cases tables.
_MAX_IMAGE_BYTES = 100_000_000
_MAX_OVERVIEWS = 100
_MAX_ROWS = 200
_COLUMNS = ["Lesion", "Where", "Size", "Score", "x, y, z", "File"]


def make_study_view(
    study: Study, findings: pd.DataFrame, names: NameMask, attribute_names: Sequence[str]
) -> dict[str, Any]:
    """Return the report data for the ``findings`` of ``study``, in JSON-serializable form.

    Returns:
        ``table``, a header and a row for each lesion; ``tiles``, crops of the best lesions as
        HTML; and for a breast an ``overview`` of its views.
    """
    if findings.empty:
        return {"table": [[]], "tiles": [], "overview": ""}
    if MODALITIES.get(study.modality).views:
        overview, tiles = make_view_tiles(study, findings, _MAX_TILES_PER_CASE)
        view = {
            "table": make_view_table(study, findings, attribute_names),
            "overview": _render_tile(overview, "breast"),
        }
    else:
        rows = findings.assign(record=study.get_image_indices(findings)).to_dict("records")
        cells = [
            _make_cells(study, study.images[row["record"]], row, names)
            + list(format_attributes(row, attribute_names).values())
            for row in rows
        ]
        titles = list(format_attributes(rows[0], attribute_names))
        tiles = _make_slice_tiles(study, findings[:_MAX_TILES_PER_CASE], cells)
        view = {"table": [_COLUMNS + titles, *cells], "overview": ""}
    return view | {"tiles": list(map(_render_tile, tiles))}


def make_scan_view(
    study: Study,
    findings: pd.DataFrame,
    sections: pd.DataFrame,
    name: str,
    paths: dict[Path, str],
    names: NameMask,
    attribute_names: Sequence[str],
) -> dict[str, Any]:
    """Return the report data for a scan, like :func:`make_study_view`.

    Its ``tiles`` are data instead of HTML, and it has ``findings`` to review. ``name`` is the case
    name, and ``paths`` is from ``link_images``.
    """
    findings = findings[:_MAX_ROWS]
    sections = sections[sections["lesion_id"] <= _MAX_ROWS]
    images = make_scan_images(study, findings, sections)
    verdicts = make_verdict_rows(study, sections, name, paths)
    rows = findings.assign(record=study.get_image_indices(findings)).to_dict("records")
    review_items = []
    for lesion_id, (row, side) in enumerate(zip(rows, images["sides"], strict=True), 1):
        title, *cells = _make_cells(study, study.images[row["record"]], row, names)
        details = [("Side", side), *zip(_COLUMNS[1:], cells, strict=True)]
        details += format_attributes(row, attribute_names).items()
        if "volume_mm3" in row:
            details[3:3] = [
                ("Extent", f"{row['extent_mm']:.1f} mm"),
                ("Volume", f"{row['volume_mm3']:,.0f} mm³"),
            ]
        review_items.append({"title": title, "facts": details, "rows": verdicts[lesion_id]})
    view = {"table": [[]], "tiles": images["close_ups"], "overview": images["overview"]}
    return view | {
        "findings": review_items,
        "person": study.patient and compute_digest(study.patient),
    }


def _make_slice_tiles(study: Study, findings: pd.DataFrame, cells: list[list[str]]) -> list[Tile]:
    """Return a tile for each finding, with a crop and the full slice."""
    get_image = cache(lambda index: read_display_image(study.images[index]))
    shapes = study.get_image_indices(findings), get_ellipses(findings), get_boxes(findings), cells
    tiles = []
    for index, ellipse, box, row in zip(*shapes, strict=False):
        marks = [Mark(make_outline(ellipse, box, "ellipse"), "hit")]
        panels = [Panel.create(get_image(index), marks, 240, crop_box) for crop_box in (box, None)]
        tiles.append(Tile(", ".join(filter(None, row[:4])), panels))
    return tiles


def _render_tile(tile: Tile, css_class: str = "") -> str:
    macros: Any = get_template_environment().get_template("parts.html").module
    return str(macros.render_tile(tile, css_class))


def write_cases_report(
    cases: list[dict[str, Any]],
    views: Iterable[dict[str, Any]],
    inputs: pd.DataFrame,
    names: NameMask,
    output_directory: StrPath,
    **context: Any,
) -> Path:
    """Write the report. ``views`` has the :func:`make_study_view` of each of the ``cases``."""
    bytes_per_case = _MAX_IMAGE_BYTES / max(1, sum(case["lesions"] > 0 for case in cases))
    remaining_overviews = _MAX_OVERVIEWS
    patients: dict[str, str] = {}
    for case, view in zip(cases, views, strict=True):
        case["findings"] = view.get("findings", [])
        case["verdict_keys"] = view.get("keys", [])
        case["patient"] = patients.setdefault(view.get("person") or case["name"], case["name"])
        tiles = view["tiles"]
        total_bytes = accumulate(len(str(tile)) for tile in tiles)
        tile_count = sum(size <= bytes_per_case for size in total_bytes)
        if case["findings"]:  # each finding needs an image for review
            case["tiles"] = [*tiles[:tile_count], *map(crop_to_key_slice, tiles[tile_count:])]
        else:
            case["tiles"] = tiles[: max(1, tile_count)]
        case["table"] = _make_table(*view["table"])
        case["overview"] = view["overview"] if remaining_overviews else ""
        remaining_overviews -= bool(case["overview"])
    counts = inputs["status"].value_counts()
    page = render_page(
        "cases.html",
        title="Findings",
        cases=cases,
        verdict_header=HEADER,
        view_side=VIEW_SIDE,
        counts={status: int(counts.get(status, 0)) for status in (DONE, SKIPPED, FAILED)},
        failed=group_reasons(inputs, FAILED, names),
        skipped=group_reasons(inputs, SKIPPED, names),
        **context,
    )
    write_text(Path(output_directory, REPORT_PAGE), page)
    return Path(output_directory, REPORT_PAGE)


def group_reasons(inputs: pd.DataFrame, status: str, names: NameMask) -> list[tuple[str, int, str]]:
    """Return (reason, file count, first file) for the ``inputs`` with ``status``."""
    by_reason = inputs[inputs["status"] == status].groupby("reason", sort=False)["input"]
    return [
        (
            mask_quoted_paths(names.mask_text(str(reason), files), files[:1]),
            len(files),
            names.mask_path(files.iloc[0]),
        )
        for reason, files in by_reason
    ]


def _make_table(header: list[str], *cells: list[str]) -> Table:
    title = f"The first {_MAX_ROWS} rows of {len(cells):,}" if len(cells) > _MAX_ROWS else ""
    nonempty_columns = [
        column for column in range(len(header)) if any(row[column] for row in cells)
    ]
    return Table(
        title,
        [[row[column] for column in nonempty_columns] for row in [header, *cells[:_MAX_ROWS]]],
    )


def _make_cells(
    study: Study, record: dict[str, Any], row: dict[str, Any], names: NameMask
) -> list[str]:
    values = {name: value for name, value in row.items() if pd.notna(value)}
    lesion = f"#{row['lesion_id'].rpartition('-')[2]} {values.get('label', '')}".strip()
    size = format_size(row)
    position = "{x_mm:.1f}, {y_mm:.1f}, {z_mm:.1f} mm".format(**values) if "x_mm" in values else ""
    file = names.mask_path(Path(record["img_path"]).name)
    return [
        lesion,
        _format_location(study, record, values),
        size,
        f"{row['score']:.2f}",
        position,
        file,
    ]


def _format_location(study: Study, record: dict[str, Any], finding: dict[str, Any]) -> str:
    """Format the image number under which a viewer displays the slice, and the slice range."""
    modality = MODALITIES.get(study.modality)
    image_number = modality.get_image_number(record)
    if image_number is None:
        return ""
    slice_range = finding.get("first_slice"), finding.get("last_slice")
    if slice_range[0] == slice_range[1]:
        return f"image {image_number}"
    slices = [image for image in study.images if image["slice"] in slice_range]
    image_numbers = sorted(modality.get_image_number(image) or 0 for image in slices)
    return f"image {image_number} ({image_numbers[0]} to {image_numbers[-1]})"
