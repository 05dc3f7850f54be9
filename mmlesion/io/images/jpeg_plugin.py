"""A pydicom plug-in for JPEG lossless and 12-bit JPEG.

pydicom's default plug-ins are GPL-licensed, or abort on a corrupt file.
"""

from typing import Any

import numpy as np

SYNTAXES = ("1.2.840.10008.1.2.4.51", "1.2.840.10008.1.2.4.57", "1.2.840.10008.1.2.4.70")
DECODER_DEPENDENCIES = dict.fromkeys(SYNTAXES, ("imagecodecs",))


def is_available(uid: str) -> bool:
    """Return whether this plug-in decodes the transfer syntax ``uid``."""
    return uid in SYNTAXES


def decode(frame: bytes, runner: Any) -> bytes:
    """Decode one JPEG ``frame`` to little-endian bytes, with the shape that ``runner`` gives."""
    from imagecodecs import jpeg8_decode

    if not frame.rstrip(b"\0\xff").endswith(b"\xff\xd9"):  # libjpeg would fill in the rest
        raise ValueError("the JPEG stream is truncated")
    # A preallocated output prevents a stream from declaring a larger image than the header. The
    # stream's precision may differ from the header's, so try both dtypes.
    shape = runner.rows, runner.columns
    try:
        pixels = jpeg8_decode(frame, out=np.empty(shape, np.uint16))
    except ValueError:
        pixels = jpeg8_decode(frame, out=np.empty(shape, np.uint8))
    return pixels.astype(f"<u{runner.bits_allocated // 8}").tobytes()
