"""Pairing of the mammograms that show the same breast."""

from collections.abc import Sequence

import pandas as pd

from mmlesion.io.images.dicom_header import VIEWS, Header
from mmlesion.io.table.csv_reader import require_columns

BREAST = ["patient", "study", "side"]


def group_breast_views(images: pd.DataFrame) -> list[tuple[int, ...]]:
    """Group the rows of ``get_unique_images(table)`` as indices of (CC, MLO) pairs and singles.

    A pair shares its patient, study and side. Of several images of one view, the first by name is
    paired. The rest are unpaired, as are other views and images with no patient or side.
    """
    if images["view"].isin(VIEWS).any():
        require_columns(images, ["patient", "side"], ", which pairing the views needs")
    rows = images.reset_index(drop=True).reindex(columns=["image", "view", *BREAST])
    candidates = (
        rows[rows["view"].isin(VIEWS)].dropna(subset=["patient", "side"]).sort_values("image")
    )
    candidates = (
        candidates.drop_duplicates([*BREAST, "view"])
        .reset_index()
        .astype(dict.fromkeys(BREAST, object))
    )
    pairs = candidates[candidates["view"] == "CC"].merge(
        candidates[candidates["view"] == "MLO"], on=BREAST
    )
    paired = list(zip(pairs["index_x"].tolist(), pairs["index_y"].tolist(), strict=True))
    unpaired = set(rows.index).difference(*paired)
    return sorted([*paired, *((image,) for image in unpaired)])


def group_header_views(headers: Sequence[Header]) -> list[tuple[int, ...]]:
    """Group ``headers`` as :func:`group_breast_views` does, within a confirmed examination."""
    rows = pd.DataFrame(
        {
            "image": header.path.as_posix(),
            "patient": header.person if header.study else None,
            # Without a PatientID, an anonymizer may have given everyone this study's UID.
            "study": repr((header.study, header.variant, header.patient or header.path.parent)),
            "side": header.side,
            "view": header.view,
        }
        for header in headers
    )
    has_no_patient_id = pd.Series([not header.patient for header in headers])
    is_duplicate = rows.duplicated([*BREAST, "view"], keep=False) & rows["view"].isin(VIEWS)
    rows.loc[has_no_patient_id & rows["study"].isin(rows["study"][is_duplicate]), "patient"] = None
    return group_breast_views(rows)
