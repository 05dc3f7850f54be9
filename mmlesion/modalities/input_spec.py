"""A model's input requirements, derived from its training images."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io.images.body_parts import parse_body_regions

_MAX_SPACING_RATIO = 4.5  # small enough to detect centimeters in place of millimeters


@dataclass(frozen=True)
class InputSpec:
    """The properties shared by a model's training images, and required of new images.

    Attributes:
        pixel_mm: The minimum and maximum pixel size, if every image had one.
        in_hu: Whether the values of every image were known in HU.
        body_parts: The regions that were scanned, if every image named one.
        has_spacing: Whether any image had a pixel size. If none did, none was resampled.
    """

    pixel_mm: tuple[float, float] | None = None
    in_hu: bool = False
    body_parts: tuple[str, ...] = ()
    has_spacing: bool = True

    @classmethod
    def from_json(cls, entries: Mapping[str, Any]) -> "InputSpec":
        """Parse ``entries`` from ``asdict``. Raise ``TypeError`` or ``ValueError`` if invalid."""
        raw_spec = cls(**entries)
        pixel_mm = None
        if raw_spec.pixel_mm is not None:
            smallest, largest = map(float, raw_spec.pixel_mm)
            pixel_mm = smallest, largest
        body_parts = tuple(map(str, raw_spec.body_parts))
        return cls(
            pixel_mm, bool(raw_spec.in_hu), body_parts, bool(raw_spec.has_spacing or pixel_mm)
        )

    @classmethod
    def from_images(cls, images: pd.DataFrame) -> "InputSpec":
        """Return the properties shared by ``images``, the result of ``inspect_rows``."""
        spacings = images[["spacing_mm", "spacing_y_mm"]].to_numpy(float)
        is_finite = np.isfinite(spacings)
        regions = list(map(parse_body_regions, images["body_part"].unique()))
        return cls(
            pixel_mm=(float(spacings.min()), float(spacings.max())) if is_finite.all() else None,
            in_hu=bool(images["in_hu"].all()),
            body_parts=tuple(sorted(set().union(*regions))) if all(regions) else (),
            has_spacing=bool(is_finite.any()),
        )

    def check(self, name: object, spacing: Any, in_hu: bool, body_part: str) -> None:
        """Raise ``InputError`` if ``spacing``, ``in_hu`` or ``body_part`` violates this spec."""
        if reason := self.get_region_mismatch(body_part):
            raise InputError(f"{name}: {reason}")
        missing = []
        if self.pixel_mm and math.isnan(spacing[0]):
            missing.append(("pixel size", "spacing_mm", "--spacing-mm"))
        if self.in_hu and not in_hu:
            missing.append(("HU range", "hu_min, hu_max", "--hu-range"))
        if missing:
            quantities, columns, options = zip(*missing, strict=True)
            raise InputError(
                f"{name} has no {' and no '.join(quantities)}, unlike the images that this "
                f"model was trained on. Set {', '.join(columns)} in the table, "
                "or run detect with "
                f"{' and '.join(options)}"
            )
        if self.pixel_mm is None:
            return
        smallest, largest = self.pixel_mm
        if (
            min(spacing) * _MAX_SPACING_RATIO < smallest
            or max(spacing) / _MAX_SPACING_RATIO > largest
        ):
            raise InputError(
                f"{name} has pixels of {spacing[0]:.3g} mm, and this model was trained on "
                f"{smallest:.3g} to {largest:.3g} mm. If the unit is wrong, "
                "specify spacing_mm in millimeters"
            )

    def get_region_mismatch(self, body_part: str) -> str | None:
        """Return why ``body_part`` (BodyPartExamined) does not match the model, or None."""
        regions = parse_body_regions(body_part)
        if not regions or not self.body_parts or not regions.isdisjoint(self.body_parts):
            return None
        expected_region = self.body_parts[0]
        return (
            f"its body part is the {' and '.join(sorted(regions))}, and this model is for the "
            f"{' or '.join(self.body_parts)}. If BodyPartExamined is wrong, run detect with "
            f"--body-part {expected_region}, "
            f"or set the table's body_part column to {expected_region}"
        )
