"""Export of findings as a DICOM Structured Report (TID 1500), one group per lesion and image."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pydicom
from highdicom import sr
from pydicom.sr.coding import Code

from mmlesion import __version__
from mmlesion.geometry import ellipse_to_diameters
from mmlesion.io.table.shapes import ELLIPSE, get_ellipses
from mmlesion.io.writers.evidence import LESION, make_evidence, make_uid_factory, save_derived
from mmlesion.structures.volume import SliceLocation

_AXES = {
    "long_mm": Code("103339001", "SCT", "Long Axis"),
    "short_mm": Code("103340004", "SCT", "Short Axis"),
}
_MM = Code("mm", "UCUM", "millimeter")
_PERCENT = Code("%", "UCUM", "Percent")
_CERTAINTY = Code("111012", "DCM", "Certainty of Finding")
_ANY_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
_PROCEDURES = {
    "CT": Code("25045-6", "LN", "CT unspecified body region"),
    "MG": Code("71651007", "SCT", "Mammography"),
}


def write_sr(
    path: Path,
    sources: Sequence[Path],
    findings: pd.DataFrame,
    locations: Sequence[SliceLocation],
    model: str,
) -> None:
    """Write ``findings`` as an SR. ``sources`` are the study's image files that were read.

    ``locations`` has the file and frame of each finding.
    """
    save_derived(path, "SR", lambda: _build_report(sources, findings, locations, model))


def _build_report(
    sources: Sequence[Path], findings: pd.DataFrame, locations: Sequence[SliceLocation], model: str
) -> Any:
    images = dict(zip(sources, make_evidence(sources), strict=True))
    first_image = images[sources[0]]
    shapes = findings[["score", *ELLIPSE]].to_numpy(float).round(4).tolist()
    make_uid = make_uid_factory(list(images.values()), model, shapes)
    algorithm = sr.AlgorithmIdentification(name=f"mmlesion {model}", version=__version__)
    tracking_uids = {
        name: make_uid(index) for index, name in enumerate(findings["lesion_id"].unique())
    }
    sizes = [(images[file].Columns, images[file].Rows) for file, _ in locations]
    endpoints = _compute_axis_endpoints(
        get_ellipses(findings), np.array(sizes, float).reshape(-1, 2)
    )
    groups = [
        sr.PlanarROIMeasurementsAndQualitativeEvaluations(
            tracking_identifier=sr.TrackingIdentifier(
                tracking_uids[row["lesion_id"]], row["lesion_id"]
            ),
            referenced_region=sr.ImageRegion(
                sr.GraphicTypeValues.ELLIPSE,
                points,
                sr.SourceImageForRegion(
                    images[file].SOPClassUID,
                    images[file].SOPInstanceUID,
                    None if frame is None else [frame + 1],
                ),
            ),
            finding_type=LESION,
            algorithm_id=algorithm,
            measurements=[
                *(
                    sr.Measurement(code, row[name], _MM)
                    for name, code in _AXES.items()
                    if math.isfinite(row[name])
                ),
                sr.Measurement(_CERTAINTY, round(100 * row["score"], 4), _PERCENT),
            ],
        )
        for row, points, (file, frame) in zip(
            findings.to_dict("records"), endpoints, locations, strict=True
        )
    ]
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=pydicom.uid.generate_uid(entropy_srcs=["mmlesion", model]), name=f"mmlesion {model}"
    )
    report = sr.MeasurementReport(
        observation_context=sr.ObservationContext(
            observer_device_context=sr.ObserverContext(
                sr.CodedConcept("121007", "DCM", "Device"), device
            )
        ),
        procedure_reported=_PROCEDURES.get(first_image.Modality, _ANY_PROCEDURE),
        # highdicom requires a group, although the template allows an empty heading.
        imaging_measurements=groups
        or [
            sr.MeasurementsAndQualitativeEvaluations(
                sr.TrackingIdentifier(make_uid("none"), "none")
            )
        ],
    )
    if not groups:
        del report[0].ContentSequence[-1].ContentSequence
    return sr.ComprehensiveSR(
        evidence=list(images.values()),
        content=report[0],
        series_instance_uid=make_uid("series"),
        series_number=9001,
        series_description="mmlesion: for research only",
        sop_instance_uid=make_uid("report"),
        instance_number=1,
        manufacturer="mmlesion",
        software_versions=__version__,
        specific_character_set="ISO_IR 192",
        is_complete=True,
    )


def _compute_axis_endpoints(ellipses: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the major and minor axis endpoints ``[N, 4, 2]`` within ``sizes`` (width, height).

    Points must lie inside the image, so an axis that crosses the edge is shortened symmetrically.
    """
    endpoints: np.ndarray = ellipse_to_diameters(ellipses).reshape(-1, 2, 2, 2)
    centers = ellipses[:, :2].clip(0.5, sizes - 0.5)[:, None]
    semi_axes = (endpoints[:, :, 1] - endpoints[:, :, 0]) / 2
    edge_distances = np.minimum(centers, sizes[:, None] - centers)
    semi_axes *= (
        (edge_distances / np.abs(semi_axes).clip(min=1e-9)).min(2, keepdims=True).clip(max=1)
    )
    is_swapped = np.diff(np.linalg.norm(semi_axes, axis=2))[:, 0] > 1e-9
    semi_axes[is_swapped] = semi_axes[is_swapped, ::-1]
    endpoints = np.stack([centers - semi_axes, centers + semi_axes], 2).reshape(-1, 4, 2)
    return endpoints.clip(0, sizes[:, None])
