"""Localization of the breast in a mammogram: its bounds, chest wall and nipple."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from mmlesion.geometry.orientation import apply_orientation, make_orientation_matrix
from mmlesion.modalities.mammography.nipple import find_axes

_MARGIN_FRACTION = 0.03  # of the longer side: the skin line is too faint to pass any threshold
_TISSUE_LEVEL = 0.06  # as a fraction of the range from air to bright tissue
_MIN_AIR_FRACTION = 0.08  # of a mammogram
_MIN_LUNG_FRACTION = 0.03  # of each half of a slice
_MIN_FILL_DIFFERENCE = 0.4  # in edge fill fraction, to rotate at any aspect ratio


class Breast(NamedTuple):
    """The bounds of a breast in pixels, its chest wall's side, and its nipple's (x, y)."""

    left: int
    top: int
    right: int
    bottom: int
    wall_on_right: bool
    nipple: tuple[float, float]


def reduce_to_breast(image: np.ndarray, size: int) -> dict[str, np.ndarray]:
    """Scale the longer side to ``size``, crop to the breast, and put the chest wall on the left.

    The scale does not depend on the crop, so a mass is as large in one view as in the other.

    Args:
        image: Brightness ``[H, W]`` from 0 to 1.
        size: The longer side before the crop, in pixels.

    Returns:
        ``pixels`` (uint16), the ``matrix`` from the image's pixels to those, the image's ``shape``,
        the foremost point as ``nipple``, and the ``axes`` of :func:`find_axes`, in the new pixels.
    """
    pixels, scale = _resize_image(image, size)
    tissue = _segment_tissue(pixels)
    orientation = _find_orientation(pixels, tissue)
    pixels = apply_orientation(pixels, orientation)
    tissue = apply_orientation(tissue, orientation)
    breast = find_breast(tissue)
    orientation_matrix = make_orientation_matrix(orientation, pixels.shape[::-1]) @ scale
    crop_slices = np.s_[breast.top : breast.bottom, breast.left : breast.right]
    step_x = -1 if breast.wall_on_right else 1
    pixels = pixels[crop_slices][:, ::step_x]
    tissue = tissue[crop_slices][:, ::step_x]
    shift_x = breast.right if breast.wall_on_right else -breast.left
    crop = np.array([[step_x, 0, shift_x], [0, 1, -breast.top], [0, 0, 1]])
    return {
        "pixels": np.rint(pixels.clip(0, 1) * 65535).astype(np.uint16),
        "matrix": crop @ orientation_matrix,
        "shape": np.array(image.shape),
        "nipple": (crop @ [*breast.nipple, 1])[:2],
        "axes": np.array(find_axes(pixels, tissue)),
    }


def find_breast(mask: np.ndarray) -> Breast:
    """Locate the breast in a tissue ``mask``. The nipple is farthest from the chest wall.

    The side is inferred from the pixels, since film may be scanned flipped regardless of its label.
    """
    height, width = mask.shape
    filter_size = _compute_filter_size(mask)
    if not mask.any():
        return Breast(0, 0, width, height, False, (width, height / 2))
    columns = np.flatnonzero(mask.any(0))
    rows = np.flatnonzero(mask.any(1))
    # A breast tapers toward the nipple, so its area lies nearer the chest wall.
    wall_on_right = bool(np.nonzero(mask)[1].mean() > (columns[0] + columns[-1]) / 2)
    margin = round(_MARGIN_FRACTION * max(height, width))
    left_margin, right_margin = (margin, filter_size) if wall_on_right else (filter_size, margin)
    front = columns[0] if wall_on_right else columns[-1]
    nipple_row = float(np.median(np.flatnonzero(mask[:, front])))
    return Breast(
        left=max(0, int(columns[0]) - left_margin),
        top=max(0, int(rows[0]) - margin),
        right=min(width, int(columns[-1]) + 1 + right_margin),
        bottom=min(height, int(rows[-1]) + 1 + margin),
        wall_on_right=wall_on_right,
        nipple=(front + 0.5, nipple_row + 0.5),
    )


def is_negative(image: np.ndarray) -> bool:
    """Return whether the mammogram ``image`` is inverted, with white air.

    Air is uniform, covers two corners, and surrounds the breast. A dense breast that fills the
    detector may also be uniform and white, but then the darker pixels surround it.
    """
    from scipy import ndimage

    pixels = _make_thumbnail(image)
    is_white = pixels > 0.9
    if not _MIN_AIR_FRACTION < is_white.mean() < 1:
        return False
    is_uniform = ndimage.morphological_gradient(pixels, 3) < 0.04
    white_air = (is_uniform & is_white).mean()
    black_air = (is_uniform & (pixels < 0.1)).mean()
    if white_air < max(_MIN_AIR_FRACTION, 1.5 * black_air):
        return False
    rows, columns = (max(1, side // 4) for side in pixels.shape)
    corners = [is_white[::y, ::x][:rows, :columns].mean() for y in (1, -1) for x in (1, -1)]
    center = np.argwhere(~is_white).mean(0).round().astype(int)
    return bool(sorted(corners)[-2] > 0.4 and not is_white[tuple(center)])


def has_lungs(image: np.ndarray) -> bool:
    """Return whether ``image`` is a chest slice, which unlike a breast encloses air."""
    from scipy import ndimage

    pixels = _make_thumbnail(image)
    body = ndimage.binary_fill_holes(ndimage.binary_opening(pixels > 0.4, np.ones((3, 3))))
    if body[[0, 0, -1, -1], [0, -1, 0, -1]].sum() > 2:  # the bright rim of a film
        return False
    air = body & (pixels < 0.25)
    halves = np.array_split(air, 2, axis=1)
    return min(half.mean() for half in halves) > _MIN_LUNG_FRACTION


def _make_thumbnail(image: np.ndarray) -> np.ndarray:
    """Subsample ``image`` to about 100 px, and normalize it to about 0 to 1."""
    step = max(1, max(image.shape) // 96)
    pixels = image[::step, ::step]
    low, high = np.percentile(pixels, [1, 99])
    return (pixels - low) / (high - low or 1)


def _resize_image(image: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return ``image`` with its longer side at ``size``, and the scaling matrix ``[3, 3]``."""
    height, width = image.shape
    new_width = max(1, round(width * size / max(height, width)))
    new_height = max(1, round(height * size / max(height, width)))
    resized = Image.fromarray(image).resize((new_width, new_height), Image.Resampling.BILINEAR)
    return np.asarray(resized), np.diag([new_width / width, new_height / height, 1])


def _find_orientation(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the orientation ``[2, 2]`` that moves a top or bottom chest wall to a side.

    A breast is longer along the chest wall than across it, and fills that side of its bounds.
    """
    from scipy import ndimage

    if not mask.any():
        return np.eye(2)
    bounds = ndimage.find_objects(mask.view(np.uint8), 1)[0]
    mask = mask[bounds]
    rows, columns = (max(1, side // 10) for side in mask.shape)
    side_fill = max(mask[:, :columns].mean(), mask[:, -columns:].mean())
    end_fill = max(mask[:rows].mean(), mask[-rows:].mean())
    if end_fill - side_fill <= (0 if mask.shape[0] < mask.shape[1] else _MIN_FILL_DIFFERENCE):
        return np.eye(2)
    # The brighter end goes up, where an MLO view has its pectoral muscle.
    tissue = pixels[bounds] * mask
    is_left_brighter = tissue[:, :columns].sum() >= tissue[:, -columns:].sum()
    return np.array([[0, 1], [1 if is_left_brighter else -1, 0]])


def _segment_tissue(pixels: np.ndarray) -> np.ndarray:
    """Return a mask of the largest bright regions."""
    from scipy import ndimage

    filter_size = _compute_filter_size(pixels)
    smooth = ndimage.uniform_filter(pixels, filter_size)
    air, tissue = np.percentile(smooth, [2, 95])
    # Opening removes the labels, and the bright rim of a film.
    opened = ndimage.grey_opening(smooth, 3 * filter_size | 1, mode="constant")
    regions, count = ndimage.label(opened > air + _TISSUE_LEVEL * (tissue - air))
    if not count:
        return regions > 0
    # A dark band can split a breast, so keep all large components.
    areas = np.bincount(regions.ravel())[1:]
    return np.append(False, areas >= areas.max() / 4)[regions]


def _compute_filter_size(pixels: np.ndarray) -> int:
    return max(1, max(pixels.shape) // 100)
