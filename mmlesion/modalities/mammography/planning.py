"""The planning rules for mammograms."""

from collections.abc import Iterator

import numpy as np

from mmlesion.modalities.planning import (
    SETTING_TOLERANCE,
    STRIDE,
    PlanEntry,
    Survey,
    format_base,
    warn_of_small_lesions,
)

_MASS_PX = 24
_MAMMOGRAM_PX = 416


def plan_mammography(survey: Survey) -> Iterator[PlanEntry]:
    """Yield the config statements for the masses in ``survey``."""
    yield PlanEntry(
        "The images are mammograms, so the two views are paired.", format_base("slim_mammo")
    )
    size_fractions = survey.diameter_px / survey.image_px
    median = np.median(size_fractions)
    size = _MASS_PX / median
    is_near_default = 1 / SETTING_TOLERANCE < size / _MAMMOGRAM_PX < SETTING_TOLERANCE
    size = _MAMMOGRAM_PX if is_near_default else 32 * round(np.clip(size, 256, 768) / 32)
    yield PlanEntry(
        f"The median mass spans {median:.1%} of its image, which makes {median * size:.0f} px.",
        f"preprocessing = dict(size={size})",
    )
    yield from warn_of_small_lesions(size_fractions * size)
    largest = np.quantile(size_fractions, 0.95) * size
    scales = [1.75, 3.2, 6, 12, *([24] if largest > 1.4 * 12 * STRIDE else [])]
    yield PlanEntry(
        f"95% of the masses are under {largest:.0f} px, which these anchors cover.",
        f"model = dict(bbox_head=dict(anchor_generator=dict(scales={scales})))",
    )
