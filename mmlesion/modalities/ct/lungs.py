"""Lung segmentation of a full or partial CT scan."""

import cv2
import numpy as np

MASK_PIXEL_MM = 2.8

_AIR_HU = -400
_PADDING_HU = -1020  # outside the scanner's circle
_ROOM_AIR_HU = -950
_EMPHYSEMA_HU = -985
_MIN_CHEST_MM = 200
_FULL_CHEST_MM = 290  # a narrower field of view, such as a cardiac scan's, truncates the lungs
_MAX_COUCH_FRACTION = 0.1  # of the edge of the field of view
_MIN_VOLUME_FRACTION = 0.04  # of the largest air component; excludes most bowel gas
_MIN_AREA_FRACTION = 0.1  # of the largest tissue component
_KERNEL = np.ones((3, 3), np.uint8)


def compute_lung_mask(hu: np.ndarray, pixel_mm: float = MASK_PIXEL_MM) -> np.ndarray:
    """Return the aerated lung mask ``[Z, H, W]`` of ``hu``, averaged to ``pixel_mm`` of about 3.

    Pleural nodules and large tumors are not aerated: use :func:`compute_mask_distances` to include
    them. In a field of view too small for a chest, all air counts as lung.
    """
    if min(hu.shape[1:]) * pixel_mm < _MIN_CHEST_MM:
        return hu < _AIR_HU
    is_padding = _find_padding(hu)
    field_mm = min((~is_padding).any(axis).sum() for axis in (0, 1)) * pixel_mm
    if (
        field_mm < _FULL_CHEST_MM
        and _is_body_truncated(hu, is_padding)
        and any(map(_has_parenchyma, hu))
    ):
        return (hu < _AIR_HU) & ~(is_padding & (hu < _PADDING_HU))
    # Averaging with the padding leaves a ring of air, which would connect a lung to room air.
    is_padding = cv2.dilate(is_padding.view(np.uint8), _KERNEL).view(bool)
    regions = np.stack(
        [_label_lung_regions(plane, is_padding | (plane < _PADDING_HU)) for plane in hu]
    )
    label_offsets = np.cumsum([0, *regions.max((1, 2))])
    regions += label_offsets[:-1, None, None].astype(np.int32) * (regions > 0)
    components = _merge_labels_across_slices(regions, label_offsets[-1] + 1)
    sizes = np.bincount(components, np.bincount(regions.ravel(), minlength=len(components)))
    sizes[0] = 0
    return (sizes > _MIN_VOLUME_FRACTION * sizes.max())[components][regions]


def compute_mask_distances(mask: np.ndarray, pixel_mm: float = MASK_PIXEL_MM) -> np.ndarray:
    """Return each pixel's in-plane distance from ``mask`` in mm; very large on empty slices.

    A lesion touches the lung if the distance at its center is at most its radius.
    """
    planes = [cv2.distanceTransform((~plane).view(np.uint8), cv2.DIST_L2, 3) for plane in mask]
    return np.stack(planes).clip(max=1e6) * np.float32(pixel_mm)


def _merge_labels_across_slices(regions: np.ndarray, count: int) -> np.ndarray:
    """Return each region's minimum label among the regions connected to it across slices.

    SciPy's ``label`` would do this, but takes longer to import than a scan takes to mask.
    """
    overlap = (regions[:-1] > 0) & (regions[1:] > 0)
    pairs = np.unique(regions[:-1][overlap].astype(np.int64) * count + regions[1:][overlap])
    upper, lower = np.divmod(pairs, count)
    min_labels = np.arange(count)
    while (min_labels[upper] != min_labels[lower]).any():
        np.minimum.at(min_labels, upper, min_labels[lower])
        np.minimum.at(min_labels, lower, min_labels[upper])
        min_labels = min_labels[min_labels]
    return min_labels


def _is_body_truncated(hu: np.ndarray, is_padding: np.ndarray) -> bool:
    """Return whether the body reaches the edge of the field of view on any slice."""
    inside = (~is_padding).view(np.uint8)
    # The outermost pixels are averaged with the padding.
    outer, inner = (cv2.erode(inside, np.ones((n, n)), borderValue=0) for n in (3, 5))
    is_body = hu[:, outer > inner] > _ROOM_AIR_HU
    return bool((is_body.sum(1) > _MAX_COUCH_FRACTION * is_body.shape[1]).any())


def _has_parenchyma(hu: np.ndarray) -> bool:
    """Return whether a slice has lung's density over more than the thin edge of the skin."""
    is_lung_density = (hu > _ROOM_AIR_HU) & (hu < _AIR_HU)
    return bool(cv2.erode(is_lung_density.view(np.uint8), _KERNEL, borderValue=0).any())


def _find_padding(hu: np.ndarray) -> np.ndarray:
    """Return the pixels ``[H, W]`` outside the scanner's circle, even if they hold air's value."""
    corner = hu[0, 0, 0]
    return (np.abs(hu - corner) < 0.01).all(0) & (corner < _ROOM_AIR_HU)


def _label_lung_regions(hu: np.ndarray, is_padding: np.ndarray) -> np.ndarray:
    """Label one slice's air regions that may be lung, with 0 elsewhere."""
    hull = _compute_body_hull(hu)
    air = ((hu < _AIR_HU) & ~is_padding).view(np.uint8)
    count, label_image = cv2.connectedComponents(air, connectivity=4)
    regions = label_image.astype(np.intp)

    def compute_region_fractions(values: np.ndarray) -> np.ndarray:
        return np.bincount(regions[values > 0], minlength=count) / areas

    areas = np.bincount(regions.ravel(), minlength=count).clip(min=1)
    edge = cv2.dilate(is_padding.view(np.uint8), _KERNEL, borderValue=1)
    touches_edge = compute_region_fractions(edge) > 0
    hull_fractions = compute_region_fractions(hull)
    # A narrow field of view truncates the lungs, but they are still denser than the room's air.
    is_truncated_lung = (compute_region_fractions(hu < _ROOM_AIR_HU) < 0.5) & (hull_fractions > 0.3)
    is_truncated_lung |= (compute_region_fractions(hu < _EMPHYSEMA_HU) < 0.5) & (
        hull_fractions > 0.6
    )
    is_lung = np.where(
        touches_edge, is_truncated_lung | (hull_fractions > 0.95), hull_fractions > 0.5
    )
    is_lung[0] = False
    return (np.cumsum(is_lung, dtype=np.int32) * is_lung).take(regions)


def _compute_body_hull(hu: np.ndarray) -> np.ndarray:
    """Return the convex hull of a slice's large tissue components, which excludes the couch."""
    tissue = cv2.morphologyEx((hu >= _AIR_HU).view(np.uint8), cv2.MORPH_OPEN, _KERNEL)
    contours, _ = cv2.findContours(tissue, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    areas = list(map(cv2.contourArea, contours))
    hull = np.zeros_like(tissue)
    if contours:
        min_area = _MIN_AREA_FRACTION * max(areas)
        large_contours = [
            contour for contour, area in zip(contours, areas, strict=True) if area >= min_area
        ]
        cv2.fillConvexPoly(hull, cv2.convexHull(np.concatenate(large_contours)), 1)
    return hull
