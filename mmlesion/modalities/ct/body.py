"""Localization of the body in a CT slice."""

import numpy as np

_TISSUE_HU = -900  # below lung, which a narrow field of view may leave at the edge


def find_body_bounds(hu: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (x, y) corners around the tissue in ``hu`` ``[H, W, C]``.

    Structures as thin as a couch's shell are excluded. The bounds have a margin for the skin, and
    cover the entire image if there is no tissue.
    """
    step = max(1, max(hu.shape[:2]) // 128)
    is_tissue = hu[::step, ::step, hu.shape[2] // 2] > _TISSUE_HU
    is_thick = is_tissue[:-2] & is_tissue[1:-1] & is_tissue[2:]
    is_thick = is_thick[:, :-2] & is_thick[:, 1:-1] & is_thick[:, 2:]
    spans = [np.flatnonzero(is_thick.any(axis)) for axis in (0, 1)]
    image_size = np.array(hu.shape[1::-1])
    if not len(spans[0]):
        return np.zeros(2), image_size
    low, high = np.array([(span[0] - 2, span[-1] + 5) for span in spans]).T * step
    return low.clip(min=0), high.clip(max=image_size)
