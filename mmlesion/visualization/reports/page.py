"""Rendering of HTML pages from templates, with autoescaping."""

import base64
import hashlib
import io
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from mmlesion import __version__
from mmlesion.visualization.panels import COLORS
from mmlesion.visualization.summary import NOT_REACHED

_TEMPLATES = Path(__file__).parent / "templates"


@cache
def get_template_environment() -> jinja2.Environment:
    """Return the cached Jinja environment with the report filters and globals."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "jpeg": make_jpeg_url,
        "points": format_svg_points,
    }
    environment.globals |= {"colors": COLORS, "not_reached": NOT_REACHED}
    return environment


def render_page(template: str, **context: Any) -> str:
    """Render ``template`` with the variables in ``context``, and embed the scripts."""
    script = "".join((_TEMPLATES / name).read_text("utf-8") for name in ("slider.js", "review.js"))
    # The content security policy allows only the script with this hash.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = get_template_environment().get_template(template)
    return page.render(script=script, script_hash=digest, version=__version__, **context)


def make_data_url(media_type: str, content: bytes) -> str:
    """Return ``content`` as a base64 data URL of ``media_type``."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def format_svg_points(points: np.ndarray) -> str:
    """Format ``points`` ``[N, 2]`` for an SVG ``points`` attribute."""
    return " ".join(f"{value:.1f}" for value in points.flat)


def make_jpeg_url(image: Image.Image) -> str:
    """Return ``image`` as a JPEG data URL."""
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return make_data_url("image/jpeg", file.getvalue())
