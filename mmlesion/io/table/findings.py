"""Physical size and 3D grouping of the lesions in a table."""

import numpy as np
import pandas as pd

from mmlesion.io.table.predictions import compute_diameters_mm
from mmlesion.io.table.schema import (
    compute_group_indices,
    get_spacings,
    is_scan_table,
)
from mmlesion.io.table.shapes import get_ellipses


def compute_long_axes(table: pd.DataFrame) -> tuple[pd.Series, str]:
    """Return each row's long diameter, and the unit: ``mm``, or ``px`` if no row has a spacing."""
    if is_scan_table(table):
        return table["diameter_mm"], "mm"
    spacing = get_spacings(table)
    if np.isnan(spacing).all():
        return 2 * table["a"], "px"
    lengths = compute_diameters_mm(get_ellipses(table), spacing)[:, 0]
    sphere_diameters = (
        table["diameter_mm"] if "x_mm" in table and "diameter_mm" in table else np.nan
    )
    return pd.Series(lengths, table.index).where(table["a"].notna(), sphere_diameters), "mm"


def assign_lesion_indices(rows: pd.DataFrame) -> np.ndarray:
    """Return an index per row, equal for ``rows`` with the same ``image`` and ``lesion_id``.

    A row without a ``lesion_id`` gets a unique index.
    """
    return compute_group_indices(rows, ["image", "lesion_id"], needed=["lesion_id"])
