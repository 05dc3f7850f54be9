"""Calibration of DDSM's film scanners to a common grayscale, through optical density."""

import numpy as np

# The scanner calibrations published by DDSM. HOWTEK_D applies to the cases named D.
_DENSITY = {
    "DBA": lambda gray: (4.80662 - np.log10(gray.clip(min=1))) / 1.07553,
    "HOWTEK": lambda gray: 3.789 - 0.00094568 * gray,
    "HOWTEK_D": lambda gray: 3.96604 - 0.00099056 * gray,
    "LUMISYS": lambda gray: (4096.99 - gray) / 1009.01,
}
_BLACK_DENSITY = 3.0
_WHITE_DENSITY = 0.05


def calibrate_film(pixels: np.ndarray, digitizer: str) -> np.ndarray | None:
    """Return brightness from 0 to 1, or None if ``pixels`` are not raw ``digitizer`` values."""
    if digitizer not in _DENSITY or pixels.dtype != np.uint16 or not _is_raw(pixels, digitizer):
        return None
    density = _DENSITY[digitizer](np.arange(2**16))
    lut = (_BLACK_DENSITY - density) / (_BLACK_DENSITY - _WHITE_DENSITY)
    return lut.clip(0, 1).astype(np.float32)[pixels]


def _is_raw(pixels: np.ndarray, digitizer: str) -> bool:
    """Detect raw values. Some LJPEG converters calibrate, and then stretch to all 16 bits."""
    if digitizer != "DBA":
        return bool(pixels.max() < 2**12)
    sample = pixels[::8, ::8]
    tissue = sample[sample > 2**8]
    return bool(len(tissue) and np.median(tissue) < 2**14)
