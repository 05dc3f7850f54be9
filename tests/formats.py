"""One set of lesions, written in each format by its library or to its specification."""

import json
from dataclasses import dataclass

import highdicom as hd
import numpy as np
import pydicom
import SimpleITK
from hospital import make_ct_series
from PIL import Image
from pydicom.sr.codedict import codes
from scipy.spatial.transform import Rotation

SHAPE = 8, 72, 96
SPACING = 0.8, 0.8, 2.0
# Per lesion: first slice, last slice, and cx, cy, a, b and angle on the first slice.
LESIONS = [
    (1, 3, 30.3, 25.6, 11, 6, 30),
    (2, 5, 68.0, 45.2, 9, 5, -55),
    (7, 7, 30.0, 50.0, 8, 4, 0),
]
OBLIQUE_DIRECTION = Rotation.from_euler("xyz", [12, -9, 25], degrees=True).as_matrix()


@dataclass(frozen=True)
class Ellipse:
    lesion: int
    slice: int
    cx: float
    cy: float
    a: float
    b: float
    degrees: float

    def sample_outline(self, count=64):
        t = np.arange(count) * 2 * np.pi / count
        return self._to_image_coordinates(self.a * np.cos(t) + 1j * self.b * np.sin(t))

    def get_corners(self):
        return self._to_image_coordinates(
            self.a * np.array([-1, 1, 1, -1]) + 1j * self.b * np.array([-1, -1, 1, 1])
        )

    def get_box(self):
        return np.concatenate([self.sample_outline(720).min(0), self.sample_outline(720).max(0)])

    def make_mask(self):
        y, x = np.mgrid[: SHAPE[1], : SHAPE[2]] + 0.5
        z = (x - self.cx + 1j * (y - self.cy)) * np.exp(-1j * np.radians(self.degrees))
        return np.hypot(z.real / self.a, z.imag / self.b) <= 1

    def _to_image_coordinates(self, z):
        z = z * np.exp(1j * np.radians(self.degrees))
        return np.column_stack([z.real + self.cx, z.imag + self.cy])


ELLIPSES = [
    Ellipse(number, z, cx + z - first, cy, a + (z - first) / 2, b, degrees)
    for number, (first, last, cx, cy, a, b, degrees) in enumerate(LESIONS, 1)
    for z in range(first, last + 1)
]


def make_label_map():
    """Return a ``[Z, H, W]`` array of lesion IDs."""
    labels = np.zeros(SHAPE, np.uint8)
    for ellipse in ELLIPSES:
        labels[ellipse.slice][ellipse.make_mask()] = ellipse.lesion
    return labels


def make_hu_volume(seed=0):
    return (
        np.random.default_rng(seed).normal(-800, 20, SHAPE) + 800 * (make_label_map() > 0)
    ).astype("i2")


def make_itk_image(voxels, direction=None):
    image = SimpleITK.GetImageFromArray(voxels)
    image.SetSpacing(SPACING)
    image.SetOrigin((-30, 12, -100))
    image.SetDirection((np.eye(3) if direction is None else direction).ravel().tolist())
    return image


def to_patient_coordinates(grid, z, points):
    return np.array(
        [grid.TransformContinuousIndexToPhysicalPoint([x - 0.5, y - 0.5, z]) for x, y in points]
    )


def write_dicom_series(image, directory, patient="P1"):
    """Write the slices of the ITK ``image`` with file names that do not sort in slice order."""
    series = make_ct_series(SimpleITK.GetArrayFromImage(image), image.GetSpacing()[1::-1])
    directory.mkdir(parents=True, exist_ok=True)
    for z, dataset in enumerate(series):
        dataset.ImagePositionPatient = np.round(
            image.TransformIndexToPhysicalPoint([0, 0, z]), 5
        ).tolist()
        axes = np.reshape(image.GetDirection(), (3, 3)).T[:2]
        dataset.ImageOrientationPatient = axes.ravel().round(8).tolist()
        dataset.update({"PatientID": patient, "PatientSex": "F", "PatientBirthDate": ""})
        dataset.update({"AccessionNumber": "", "ReferringPhysicianName": "", "InstanceNumber": z})
        dataset.save_as(directory / f"{z * 5 % len(series)}_{z}.dcm", enforce_file_format=True)
    return series


def write_seg(path, series, labels, names=("Nodule",), segmentation_type="BINARY", **options):
    segments = [
        hd.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Nodule, "MANUAL")
        for number, name in enumerate(names, 1)
    ]
    seg = hd.seg.Segmentation(
        series,
        labels,
        segmentation_type,
        segments,
        hd.UID(),
        9,
        hd.UID(),
        1,
        "m",
        "m",
        "1",
        "1",
        **options,
    )
    seg.save_as(path)
    return path


def make_dicom_item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def write_rtstruct(path, series, rois):
    """Write an RTSTRUCT whose ROI and contour sequences are in opposite orders.

    ``rois`` maps each name to its contours in patient coordinates.
    """
    first = series[0]
    images = [make_dicom_item(ReferencedSOPInstanceUID=image.SOPInstanceUID) for image in series]
    in_series = make_dicom_item(
        SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=images
    )
    frame = make_dicom_item(
        FrameOfReferenceUID=first.FrameOfReferenceUID,
        RTReferencedStudySequence=[make_dicom_item(RTReferencedSeriesSequence=[in_series])],
    )
    dataset = make_dicom_item(
        SOPClassUID=pydicom.uid.RTStructureSetStorage,
        SOPInstanceUID=pydicom.uid.generate_uid(),
        Modality="RTSTRUCT",
        PatientID=first.PatientID,
        ReferencedFrameOfReferenceSequence=[frame],
        StructureSetROISequence=[
            make_dicom_item(ROINumber=n, ROIName=name) for n, name in enumerate(rois, 5)
        ],
        ROIContourSequence=[
            make_dicom_item(
                ReferencedROINumber=number,
                ContourSequence=[
                    make_dicom_item(
                        ContourGeometricType="CLOSED_PLANAR",
                        ContourData=points.round(4).ravel().tolist(),
                    )
                    for points in contours
                ],
            )
            for number, contours in enumerate(rois.values(), 5)
        ][::-1],
    )
    dataset.save_as(path, implicit_vr=True, little_endian=True, enforce_file_format=True)
    return path


def write_nnunet(root, labels, cases, suffix=".nii.gz", channel="_0000", **entries):
    for directory in "imagesTr", "labelsTr":
        (root / directory).mkdir(parents=True, exist_ok=True)
    for seed, (name, mask) in enumerate(cases.items()):
        SimpleITK.WriteImage(
            make_itk_image(make_hu_volume(seed)), root / f"imagesTr/{name}{channel}{suffix}"
        )
        SimpleITK.WriteImage(make_itk_image(mask), root / f"labelsTr/{name}{suffix}")
    (root / "dataset.json").write_text(json.dumps({"labels": labels} | entries))
    return root


def write_png_slices(directory):
    """Write each slice as ``{z}.png``."""
    directory.mkdir(parents=True, exist_ok=True)
    for z, plane in enumerate(make_hu_volume()):
        Image.fromarray(((plane + 1000) / 5).clip(0, 255).astype(np.uint8)).save(
            directory / f"{z}.png"
        )


def write_json(path, entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(entries))
    return path


def make_coco_entries(make_annotation, ellipses=ELLIPSES, slices=range(SHAPE[0])):
    def get_bbox(ellipse):
        x1, y1, x2, y2 = ellipse.get_box()
        return [x1, y1, x2 - x1, y2 - y1]

    return {
        "categories": [{"id": 1, "name": "nodule"}],
        "images": [
            {"id": z + 1, "file_name": f"{z}.png", "width": SHAPE[2], "height": SHAPE[1]}
            for z in slices
        ],
        "annotations": [
            {
                "id": n,
                "image_id": ellipse.slice + 1,
                "category_id": 1,
                "iscrowd": 0,
                "bbox": get_bbox(ellipse),
            }
            | make_annotation(ellipse)
            for n, ellipse in enumerate(ellipses, 1)
            if ellipse.slice in slices
        ],
    }
