"""Interpolation weights for resampling a scan's slices at arbitrary depths."""

import numpy as np

COARSE_SCALE = 2  # the downsampling factor at which large masses resemble nodules
# A depth within this distance of the first or last slice counts as inside the scan.
_END_TOLERANCE_MM = 0.7


def compute_slice_weights(depths: np.ndarray, target_depths: np.ndarray) -> np.ndarray:
    """Compute the weights ``[..., Z]`` that interpolate linearly at ``target_depths`` ``[...]``.

    ``depths`` ``[Z]`` must be ascending. Outside their range all weights are 0, so that a model can
    distinguish missing context from real slices.
    """
    indices = np.arange(len(depths))
    weights = 1 - np.abs(np.interp(target_depths, depths, indices)[..., None] - indices)
    is_within = (target_depths >= depths[0] - _END_TOLERANCE_MM) & (
        target_depths <= depths[-1] + _END_TOLERANCE_MM
    )
    return (weights.clip(min=0) * is_within[..., None]).astype(np.float32)


def compute_thick_slice_weights(
    depths: np.ndarray, target_depths: np.ndarray, thickness: float
) -> np.ndarray:
    """Compute :func:`compute_slice_weights` for a simulated scan with slices of ``thickness`` mm.

    One of the simulated slices is centered at depth 0.
    """
    first_index = np.ceil(depths[0] / thickness)
    centers = np.arange(first_index, np.floor(depths[-1] / thickness) + 1) * thickness
    offsets = np.linspace(-0.4, 0.4, 5) * thickness
    sample_depths = (centers[:, None] + offsets).clip(depths[0], depths[-1])
    return compute_slice_weights(centers, target_depths) @ compute_slice_weights(
        depths, sample_depths
    ).mean(1)
