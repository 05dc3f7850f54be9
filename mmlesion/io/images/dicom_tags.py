"""Tolerant tag access for anonymized files: empty or invalid values are treated as missing."""

from contextlib import suppress
from typing import Any

import numpy as np

_MAX_ABSOLUTE_VALUE = 2**31
# Enhanced files store these tags in functional groups, each in the named sequence.
_MACROS = {
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "SpacingBetweenSlices": "PixelMeasuresSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "ImagePositionPatient": "PlanePositionSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
    "RescaleType": "PixelValueTransformationSequence",
    "WindowCenter": "FrameVOILUTSequence",
    "WindowWidth": "FrameVOILUTSequence",
    "VOILUTFunction": "FrameVOILUTSequence",
    "VOILUTSequence": "FrameVOILUTSequence",
    "FrameLaterality": "FrameAnatomySequence",
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
    "SourceImageSequence": "DerivationImageSequence",
}


class Tags:
    """The tags of a DICOM dataset, or of one of its frames."""

    def __init__(self, dataset: Any, frame: int = 0) -> None:
        self.dataset = dataset
        per_frame = dataset.get("PerFrameFunctionalGroupsSequence") or ()
        shared = dataset.get("SharedFunctionalGroupsSequence") or ()
        self._groups = [*([per_frame[frame]] if frame < len(per_frame) else []), *shared]

    def get(self, name: str) -> Any:
        """Return the value of tag ``name`` from the functional groups or the dataset, or None."""
        macro = _MACROS.get(name)
        items = (group[macro][0] for group in self._groups if macro and group.get(macro))
        with suppress(ValueError, TypeError, OverflowError):  # such as text in a numeric tag
            return next(items, self.dataset).get(name)
        return None

    def get_text(self, name: str) -> str:
        """Return tag ``name`` as stripped text, which is empty if the tag is missing."""
        value = self.get(name)
        return "" if value is None else str(value).strip()

    def get_words(self, name: str) -> list[str]:
        """Return the values of the multi-valued tag ``name`` in uppercase."""
        value = self.get(name) or ()
        return [
            str(word).strip().upper() for word in ([value] if isinstance(value, str) else value)
        ]

    def get_numbers(self, name: str, count: int | None = None) -> np.ndarray | None:
        """Return tag ``name`` as a float array, or None if it is invalid or not ``count`` long."""
        with suppress(ValueError, TypeError):
            values = np.array(self.get(name), dtype=float).ravel()
            if (
                len(values)
                and count in (None, len(values))
                and (np.abs(values) < _MAX_ABSOLUTE_VALUE).all()
            ):
                return values
        return None

    def get_number(self, name: str) -> float | None:
        """Return the first numeric value of tag ``name``, or None."""
        values = self.get_numbers(name)
        return None if values is None else float(values[0])

    def get_spacing(self, name: str = "PixelSpacing") -> np.ndarray | None:
        """Return the pixel (width, height), or None. DICOM stores the row spacing first."""
        values = self.get_numbers(name)
        if values is None or len(values) > 2 or (values <= 0).any():
            return None
        return values[[-1, 0]]

    def get_steps(self) -> np.ndarray | None:
        """Return the patient-space vectors ``[2, 3]`` between pixels along x and y, or None."""
        spacing = self.get_spacing()
        axes = self.get_numbers("ImageOrientationPatient", 6)
        if spacing is None or axes is None:
            return None
        axes = axes.reshape(2, 3)
        is_orthonormal = np.abs(axes @ axes.T - np.eye(2)).max() < 0.01
        return axes * spacing[:, None] if is_orthonormal else None

    def count_frames(self) -> int:
        """Return NumberOfFrames, with a minimum of 1."""
        return max(1, int(self.get_number("NumberOfFrames") or 1))

    def get_padding(self) -> tuple[int, int] | None:
        """Return the minimum and maximum stored value of padding pixels, or None."""
        value = self.get_number("PixelPaddingValue")
        if value is None:
            return None
        limit = self.get_number("PixelPaddingRangeLimit")
        # Files often store these as unsigned for signed pixels, or the reverse.
        dtype = np.int16 if self.get_number("PixelRepresentation") else np.uint16
        bounds = np.array([value, value if limit is None else limit], int).astype(dtype)
        return int(bounds.min()), int(bounds.max())
