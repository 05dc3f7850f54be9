"""DICOM RT Structure Sets. Contours stay polygons, so their shapes are exact."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mmlesion.errors import InputError
from mmlesion.io.images.dicom import open_dicom
from mmlesion.io.images.dicom_tags import Tags
from mmlesion.io.masks.references import validate_references
from mmlesion.io.masks.segments import (
    Lesion,
    Mask,
    Segment,
    Target,
    check_lesion_count,
    make_outside_error,
)
from mmlesion.io.masks.shapes import fit_polygon_shape, make_polygon
from mmlesion.structures.volume import Volume

ISOCENTER = "the structure set has an isocenter, which is no lesion"
_MAX_CONTACT_DISTANCE_PX = 0.5


def read_rtstruct(path: Path, target: Target) -> Mask:
    """Read the RTSTRUCT at ``path`` as a mask on ``target``, excluding isocenters."""
    with open_dicom(path) as dataset:
        validate_references(path, dataset, target)
        if target.volume is None:
            raise InputError(
                f"{path} is an RTSTRUCT, which requires `image` to be a CT series or a volume"
            )
        names = {
            int(item.ROINumber): Tags(item).get_text("ROIName")
            for item in dataset.StructureSetROISequence
        }
        isocenters = {
            roi_number for roi_number, name in names.items() if name.lower().startswith("isocent")
        }
        isocenters |= {
            int(item.ReferencedROINumber)
            for item in dataset.get("RTROIObservationsSequence") or ()
            if Tags(item).get_text("RTROIInterpretedType") == "ISOCENTER"
        }
        contours = defaultdict(list)
        for roi in dataset.get("ROIContourSequence") or ():
            for contour in roi.get("ContourSequence") or ():
                contours[int(roi.ReferencedROINumber)].append(contour)
    segments = [
        _make_segment(names.get(roi_number, ""), roi_number, roi_contours, target.volume, path)
        for roi_number, roi_contours in sorted(contours.items())
        if roi_number not in isocenters
    ]
    return Mask(segments, [ISOCENTER] * (len(segments) < len(contours)), len(target.locations))


def _make_segment(
    name: str, roi_number: int, contours: list[Any], volume: Volume, path: Path
) -> Segment:
    closed_contours = []
    area_mm2 = 0.0
    unusable = ""
    for contour in contours:
        if (geometric_type := Tags(contour).get_text("ContourGeometricType")).startswith(
            ("POINT", "OPEN")
        ):
            unusable = geometric_type
            continue
        closed_contours.append(contour)
        coordinates = Tags(contour).get_numbers("ContourData")
        if coordinates is not None and len(coordinates) % 3 == 0 and len(coordinates) >= 9:
            area_mm2 += shapely.Polygon(coordinates.reshape(-1, 3)).area
    if unusable or not area_mm2:
        unusable = (
            f"its ROI {name or roi_number} has {unusable or 'empty'} contours, which enclose no "
            "region; if it is not a lesion, exclude it with --labels"
        )
    extract_lesions = (
        partial(_extract_lesions, closed_contours, volume, path) if closed_contours else list
    )
    return Segment(
        name, (roi_number,), extract_lesions, area_mm2 * (volume.interval or 0) / 1000, unusable
    )


def _extract_lesions(contours: list[Any], volume: Volume, path: Path) -> list[Lesion]:
    from scipy.sparse import coo_array, csgraph

    check_lesion_count(len(contours), path)
    outlines = defaultdict(list)
    for contour in contours:
        slice_index, points = _project_contour(contour, volume, path)
        outlines[slice_index].append(make_polygon(points))
    regions = {
        slice_index: shapely.get_parts(_fill_outlines(slice_outlines))
        for slice_index, slice_outlines in outlines.items()
    }
    polygons = np.concatenate(list(regions.values()))
    slice_indices = np.repeat(
        list(regions), [len(slice_polygons) for slice_polygons in regions.values()]
    )
    slice_indices = slice_indices[shapely.area(polygons) > 0]
    polygons = polygons[shapely.area(polygons) > 0]
    if not len(polygons):
        return []
    first, second = shapely.STRtree(polygons).query(
        polygons, "dwithin", distance=_MAX_CONTACT_DISTANCE_PX
    )
    is_adjacent = np.abs(slice_indices[first] - slice_indices[second]) <= 1
    graph = coo_array(
        (np.ones(is_adjacent.sum()), (first[is_adjacent], second[is_adjacent])),
        (len(polygons),) * 2,
    )
    component_count, component_labels = csgraph.connected_components(graph, directed=False)
    return [
        {
            slice_index: fit_polygon_shape(
                shapely.union_all(
                    polygons[(component_labels == label) & (slice_indices == slice_index)]
                )
            )
            for slice_index in np.unique(slice_indices[component_labels == label]).tolist()
        }
        for label in range(component_count)
    ]


def _project_contour(contour: Any, volume: Volume, path: Path) -> tuple[int, np.ndarray]:
    """Return the slice index of ``contour``, and its points in that slice's pixel coordinates."""
    coordinates = Tags(contour).get_numbers("ContourData")
    if coordinates is None or len(coordinates) % 3:
        raise InputError(f"{path} has a contour without valid ContourData")
    slice_indices, points, is_inside = volume.locate_points(coordinates.reshape(-1, 3))
    if is_inside.mean() < 0.5:
        raise make_outside_error(path)
    if np.ptp(coordinates.reshape(-1, 3) @ volume.normal) > (volume.interval or 1) / 2:
        raise InputError(
            f"{path} has contours that cross its image's slices (ContourData), and cannot be placed"
        )
    return int(slice_indices[0]), points


def _fill_outlines(outlines: list[Any]) -> Any:
    """Combine ``outlines`` into a region. Nested contours alternate as holes and islands."""
    region = shapely.Polygon()
    previous = None
    for outline in sorted(outlines, key=lambda outline: -outline.area):
        if previous is None or not outline.equals(previous):  # some exports repeat a contour
            is_hole = outline.intersection(region).area > 0.99 * outline.area
            region = region.difference(outline) if is_hole else region.union(outline)
        previous = outline
    return region
