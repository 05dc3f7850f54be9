"""1,000 seeded corruptions. Each gives a result or an InputError."""

import json
import re
from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pytest
import SimpleITK
from formats import (
    ELLIPSES,
    make_hu_volume,
    make_itk_image,
    make_label_map,
    to_patient_coordinates,
    write_dicom_series,
    write_nnunet,
    write_png_slices,
    write_rtstruct,
    write_seg,
)
from hospital import make_ct_series, save_series, to_enhanced_ct, to_nifti, transcode_series
from pydicom import uid

from mmlesion import apis
from mmlesion.checkpoint.pretrained import resolve_model_path
from mmlesion.errors import InputError
from mmlesion.evaluation import score_tables
from mmlesion.io import read_lesions, read_predictions
from mmlesion.io.table.splits import select_existing_images

TABLE = """image,patient,split,side,view,ignore,spacing_mm,x1,y1,x2,y2,outline,score
a/1.png,007,test,L,CC,0,0.5,1,2,30.5,40,,0.5
a/2.png,007,test,L,MLO,1,0.5,,,,,1 1 9 1 9 9,0.25
"""
OVERLAY = """TOTAL_ABNORMALITIES 1
ABNORMALITY 1
LESION_TYPE MASS SHAPE OVAL MARGINS OBSCURED
ASSESSMENT 4
SUBTLETY 3
PATHOLOGY BENIGN
TOTAL_OUTLINES 1
BOUNDARY
10 20 2 2 4 4 6 6 0 0 #
"""
ICS = "ics_version 1.0\nfilename B-3024-1\nDENSITY 2\n"
ICS += "LEFT_CC LINES 100 PIXELS_PER_LINE 80 BITS_PER_PIXEL 12 RESOLUTION 50 OVERLAY\n"
COCO = {
    "images": [{"id": 1, "file_name": "a.png", "width": 9}],
    "categories": [{"id": 1, "name": "a"}],
}
COCO["annotations"] = [
    {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "segmentation": [[1, 1, 9, 1, 9, 9]]}
]


def assert_corruptions_handled(path, count, read, header_size=None):
    """Read ``count`` corruptions of ``path``, mostly within its first ``header_size`` bytes."""
    original, rng, rejected_count = path.read_bytes(), np.random.default_rng(len(path.name)), 0
    read()
    for _ in range(count):
        data, max_offset = (
            bytearray(original),
            min(
                len(original), header_size if header_size and rng.random() < 0.8 else len(original)
            ),
        )
        start, mutation = int(rng.integers(max_offset)), rng.integers(5)
        if mutation == 0:
            del data[start:]
        elif mutation == 1:
            del data[start : start + rng.integers(1, 20)]
        elif mutation == 2:
            data[start:start] = rng.choice([b"\n", b'"', b",", b"-", b"9" * 12, b"1e999", b"\0"])
        else:
            for offset in rng.integers(max_offset, size=rng.integers(1, 4)):
                data[offset] = rng.integers(256) if mutation == 3 else rng.integers(48, 58)
        path.write_bytes(data)
        rejected_count += 1
        with suppress(InputError):
            read()
            rejected_count -= 1
    assert rejected_count > count / 10


def write_workbook(path, rows):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    worksheet = workbook.create_sheet()
    for row in rows:
        worksheet.append(row)
    workbook.save(path)
    return workbook, worksheet


def test_workbook_reads_like_csv(write_csv, tmp_path):
    typed = [
        [float(cell) if re.fullmatch(r"[\d.]+", cell) else cell or None for cell in line.split(",")]
        for line in TABLE.splitlines()
    ]
    typed[2][5] = True
    workbook, worksheet = write_workbook(path := tmp_path / "t.xlsx", [["My lesions"], [], *typed])
    worksheet["B4"].number_format = worksheet["B5"].number_format = "000"
    workbook.save(path)
    pd.testing.assert_frame_equal(read_lesions(path), read_lesions(write_csv(TABLE)))
    worksheet["H4"] = "=1+1"
    workbook.save(path)
    with pytest.raises(InputError, match="row 4: a formula has no saved value"):
        read_lesions(path)


def test_corrupted_tables_load_or_raise_input_error(write_csv, tmp_path):
    path = write_csv(TABLE)
    assert_corruptions_handled(
        path, 200, lambda: score_tables(read_lesions(path), read_predictions(path)).froc
    )
    assert_corruptions_handled(
        coco := write_csv(json.dumps(COCO), "c.json"), 100, lambda: read_lesions(coco)
    )
    write_workbook(
        workbook := tmp_path / "t.xlsx", [line.split(",") for line in TABLE.splitlines()]
    )
    assert_corruptions_handled(workbook, 50, lambda: read_lesions(workbook))


def test_corrupted_overlays_load_or_raise_input_error(write_csv, tmp_path):
    files = write_csv(ICS, "B-3024-1.ics"), write_csv(OVERLAY, "B_3024_1.LEFT_CC.OVERLAY")
    write_csv("", "B_3024_1.LEFT_CC.png")
    write_csv("", "B_3024_1.LEFT_MLO.png")
    assert_corruptions_handled(
        files[1], 120, lambda: select_existing_images(read_lesions(tmp_path), skip_missing=False)
    )
    files[1].write_text(OVERLAY)
    assert_corruptions_handled(files[0], 30, lambda: read_lesions(tmp_path))


@pytest.mark.parametrize(
    "file_format",
    [
        "plain",
        "enhanced",
        "nifti",
        uid.RLELossless,
        uid.JPEGLosslessSV1,
        uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
    ],
)
def test_corrupted_scans_load_or_raise_input_error(file_format, tmp_path):
    detector = apis.LesionDetector("lung-nodule")
    series = make_ct_series(np.random.default_rng(0).normal(-800, 50, (2, 40, 32)))
    if file_format == "nifti":
        to_nifti(series).to_filename(path := tmp_path / "v.nii")
    else:
        series = (
            series
            if file_format == "plain"
            else to_enhanced_ct(series)
            if file_format == "enhanced"
            else transcode_series(series, file_format)
        )
        path = save_series(series, tmp_path) / "0"
    assert_corruptions_handled(
        path, 60, lambda: detector(tmp_path), 350 if file_format == "nifti" else 1200
    )


def test_corrupted_model_files_load_or_raise_input_error(tmp_path):
    (path := tmp_path / "m.safetensors").write_bytes(resolve_model_path("lung-nodule").read_bytes())
    assert_corruptions_handled(
        path, 80, lambda: apis.LesionDetector(path)(np.zeros((40, 40)), spacing_mm=0.7), 3500
    )


@pytest.mark.parametrize("name", ["m.mha", "m.nrrd", "m.nii"])
def test_corrupted_volume_masks_load_or_raise_input_error(write_csv, tmp_path, name):
    SimpleITK.WriteImage(make_itk_image(make_hu_volume()), tmp_path / "ct.nii")
    SimpleITK.WriteImage(make_itk_image(make_label_map()), tmp_path / name, useCompression=True)
    data = write_csv(f"image,mask\nct.nii,{name}")
    assert_corruptions_handled(tmp_path / name, 80, lambda: read_lesions(data), 400)


@pytest.mark.parametrize("file_format", ["SEG", "RTSTRUCT"])
def test_corrupted_dicom_annotations_load_or_raise_input_error(tmp_path, file_format):
    series = write_dicom_series(grid := make_itk_image(make_hu_volume()), tmp_path / "ct")
    if file_format == "SEG":
        write_seg(tmp_path / "a", series, (make_label_map() > 0).astype(np.uint8))
    else:
        write_rtstruct(
            tmp_path / "a",
            series,
            {"GTV": [to_patient_coordinates(grid, 1, ELLIPSES[0].get_corners())]},
        )
    assert_corruptions_handled(tmp_path / "a", 60, lambda: read_lesions(tmp_path), 6000)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("1.txt", "0 .5 .5 .2 .3\n0 .1 .1 .3 .1 .3 .3 .2 .4 .1 .2\n"),
        ("data.yaml", "path: .\ntrain: [.]\nnames:\n  0: mass\n"),
        (
            "1.json",
            '{"shapes": [{"label": "a", "points": [[1, 2], [9, 9]], "shape_type": "circle"}]}',
        ),
        (
            "dataset.json",
            '{"labels": {"background": 0, "mass": [1, 2, 3]}, "modality": {"0": "CT"}}',
        ),
    ],
)
def test_corrupted_annotation_directories_load_or_raise_input_error(
    write_csv, tmp_path, name, text
):
    write_png_slices(tmp_path)
    if name == "data.yaml":
        write_csv("0 .5 .5 .2 .3", "1.txt")
    if name == "dataset.json":
        write_nnunet(tmp_path, {}, {"a": make_label_map()})
    assert_corruptions_handled(write_csv(text, name), 80, lambda: read_lesions(tmp_path))
