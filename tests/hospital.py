"""Helpers that store one scan in the formats that hospitals and tools use."""

import copy
import shutil

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from helpers import run_subprocess
from pydicom import uid
from pydicom.encaps import encapsulate

PATIENT_NAME = "Müller^Erika"


def make_ct_series(hu, spacing=(1.25, 1.25), heights=None):
    """Return axial DICOM slices, head first. ``spacing`` is (row, column) spacing in mm."""
    common_uids = {
        key: uid.generate_uid()
        for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    }
    series = []
    for index, plane in enumerate(hu):
        dataset = pydicom.Dataset()
        dataset.update(
            common_uids
            | {
                "SpecificCharacterSet": "ISO_IR 100",
                "PatientName": PATIENT_NAME,
                "PatientID": "Erika1",
            }
        )
        dataset.update(
            {"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "InstanceNumber": index * 7 % 5}
        )
        dataset.update(
            {"StudyDate": "20200102", "StudyTime": "120000", "StudyID": "1", "SeriesNumber": 1}
        )
        dataset.set_pixel_data(
            (np.round(plane) + 1024 + index).astype(np.uint16), "MONOCHROME2", 16
        )
        dataset.RescaleSlope, dataset.RescaleIntercept = 1, -1024 - index
        dataset.ImageType, dataset.SliceThickness = ["ORIGINAL", "PRIMARY", "AXIAL"], 5
        dataset.PixelSpacing, dataset.ImageOrientationPatient = list(spacing), [1, 0, 0, 0, 1, 0]
        dataset.ImagePositionPatient = [
            -180,
            -170,
            -2.5 * index if heights is None else heights[index],
        ]
        series.append(dataset)
    return series


def save_series(series, directory, name="{}"):
    directory.mkdir(parents=True, exist_ok=True)
    for index, dataset in enumerate(series):
        dataset.save_as(directory / name.format(index * 37 % 101), enforce_file_format=True)
    return directory


def copy_with_tags(series, **tags):
    series = copy.deepcopy(series)
    for dataset in series:
        dataset.update(tags | {"SOPInstanceUID": uid.generate_uid()})
    return series


def transcode_series(series, syntax):
    series = copy.deepcopy(series)
    for dataset in series:
        if syntax == uid.JPEGLosslessSV1:
            stream = imagecodecs.jpeg8_encode(
                dataset.pixel_array, lossless=True, bitspersample=dataset.BitsStored
            )
            dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate([stream]), syntax
            dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
        elif syntax.is_compressed:
            dataset.compress(syntax)
        else:
            dataset.file_meta.TransferSyntaxUID = syntax
    return series


def flip_series(series, x, y):
    """Flip the axes whose sign ``x`` or ``y`` is -1, as in prone or feet-first scans."""
    series = copy.deepcopy(series)
    for dataset in series:
        pixels, (row_spacing, column_spacing) = dataset.pixel_array, dataset.PixelSpacing
        origin_offset = [
            (x < 0) * (pixels.shape[1] - 1) * column_spacing,
            (y < 0) * (pixels.shape[0] - 1) * row_spacing,
            0,
        ]
        dataset.ImagePositionPatient = (
            np.add(dataset.ImagePositionPatient, origin_offset).round(6).tolist()
        )
        dataset.ImageOrientationPatient = [x, 0, 0, 0, y, 0]
        dataset.PixelData = pixels[::y, ::x].tobytes()
    return series


def to_enhanced_ct(series):
    def make_sequence(**tags):
        item = pydicom.Dataset()
        item.update(tags)
        return [item]

    series = series[1::2] + series[::2]
    multiframe = copy.deepcopy(series[0])
    multiframe.set_pixel_data(
        np.stack([dataset.pixel_array for dataset in series]), "MONOCHROME2", multiframe.BitsStored
    )
    multiframe.SOPClassUID = multiframe.file_meta.MediaStorageSOPClassUID = (
        uid.EnhancedCTImageStorage
    )
    multiframe.SharedFunctionalGroupsSequence = make_sequence(
        PixelMeasuresSequence=make_sequence(PixelSpacing=multiframe.PixelSpacing),
        PlaneOrientationSequence=make_sequence(
            ImageOrientationPatient=multiframe.ImageOrientationPatient
        ),
    )
    multiframe.PerFrameFunctionalGroupsSequence = [
        make_sequence(
            PlanePositionSequence=make_sequence(ImagePositionPatient=dataset.ImagePositionPatient),
            PixelValueTransformationSequence=make_sequence(
                RescaleSlope=dataset.RescaleSlope, RescaleIntercept=dataset.RescaleIntercept
            ),
        )[0]
        for dataset in series
    ]
    del multiframe.PixelSpacing, multiframe.ImageOrientationPatient, multiframe.ImagePositionPatient
    del multiframe.RescaleSlope, multiframe.RescaleIntercept
    return [multiframe]


def to_nifti(series, axes="LPI"):
    hu = np.stack(
        [dataset.pixel_array.astype(int) + int(dataset.RescaleIntercept) for dataset in series]
    )
    first, second = (np.array(dataset.ImagePositionPatient, float) for dataset in series[:2])
    row_spacing, column_spacing = series[0].PixelSpacing
    affine = np.diag([-column_spacing, -row_spacing, (second - first)[2], 1])
    affine[:3, 3] = first * [-1, -1, 1]
    image = nibabel.Nifti1Image(hu.T.astype(np.int16), affine)
    order = nibabel.orientations
    return image.as_reoriented(
        order.ornt_transform(order.io_orientation(affine), order.axcodes2ornt(axes))
    )


def assert_valid_sr(path, group_count):
    if not (shutil.which("dsrdump") and shutil.which("dciodvfy")):
        pytest.skip("needs dcmtk and dicom3tools")
    assert run_subprocess("dsrdump", path, errors="replace").count("ELLIPSE") == group_count
    validator_output = run_subprocess(
        "sh", "-c", 'dciodvfy "$0" 2>&1 || true', path, errors="replace"
    )
    assert ("ComprehensiveSR" in validator_output, "Error" in validator_output) == (True, False), (
        validator_output
    )
