"""Every reader input is used, reported or rejected, by the same rules in each format."""

import shutil

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK
from formats import (
    ELLIPSES,
    SHAPE,
    make_coco_entries,
    make_hu_volume,
    make_itk_image,
    make_label_map,
    to_patient_coordinates,
    write_dicom_series,
    write_json,
    write_nnunet,
    write_png_slices,
    write_rtstruct,
    write_seg,
)
from helpers import save_hu
from hospital import make_ct_series, save_series, to_enhanced_ct
from hypothesis import given
from hypothesis import strategies as st

from mmlesion.curation import check
from mmlesion.errors import InputError
from mmlesion.io import read_lesions, read_predictions
from mmlesion.io.images.volume_files import open_volume

IMAGE_SIZE = 100
BOX = (10, 20, 30, 50)


def write_boxes(root, data_format, boxes):
    """Write one image with ``boxes`` (x1, y1, x2, y2) in ``data_format``, and return ``root``."""
    save_hu(
        root / "images/a.png", np.random.default_rng(0).normal(-800, 30, (IMAGE_SIZE, IMAGE_SIZE))
    )
    if data_format == "table":
        rows = pd.DataFrame(boxes, columns=["x1", "y1", "x2", "y2"])
        rows.assign(image="images/a.png").to_csv(root / "lesions.csv", index=False)
    elif data_format == "yolo":
        (root / "labels").mkdir(exist_ok=True)
        rows = [[(a + c) / 2, (b + d) / 2, c - a, d - b] for a, b, c, d in boxes]
        lines = ["0 " + " ".join(str(value / IMAGE_SIZE) for value in row) for row in rows]
        (root / "labels/a.txt").write_text("\n".join(lines))
    else:
        entries = {"categories": [{"id": 1, "name": "nodule"}]}
        entries["images"] = [
            {"id": 1, "file_name": "a.png", "width": IMAGE_SIZE, "height": IMAGE_SIZE}
        ]
        entries["annotations"] = [
            {"id": index, "image_id": 1, "category_id": 1, "bbox": [a, b, c - a, d - b]}
            for index, (a, b, c, d) in enumerate(boxes)
        ]
        write_json(root / "annotations/instances_default.json", entries)
    return root


def list_excluded(data, **options):
    problems = check(data, **options).problems
    return sorted(problems["image"][problems["kind"] == "excluded"])


FORMATS = pytest.mark.parametrize("data_format", ["table", "yolo", "coco"])


@FORMATS
@given(st.lists(st.sampled_from([BOX, (50, 50, 60, 70), (10, 20, 31, 50)]), min_size=1, max_size=6))
def test_duplicate_lesion_counts_once(tmp_path_factory, data_format, boxes):
    table = read_lesions(write_boxes(tmp_path_factory.mktemp("boxes"), data_format, boxes))
    np.testing.assert_allclose(table[["x1", "y1", "x2", "y2"]], list(dict.fromkeys(boxes)))


@FORMATS
def test_zero_area_box_error_names_row(tmp_path, data_format):
    with pytest.raises(InputError, match=r"row \d"):
        read_lesions(write_boxes(tmp_path, data_format, [BOX, (40, 40, 40, 60)]))


@pytest.mark.parametrize("data_format", ["table", "coco"])
def test_eval_and_check_reject_lesion_outside_image(tmp_path, write_csv, mmlesion, data_format):
    data = write_boxes(tmp_path / "data", data_format, [BOX, (200, 20, 230, 50)])
    predictions = write_csv(f"image,score\n{read_lesions(data)['image'][0]},\n", "found.csv")
    assert "outside" in mmlesion.expect_error("eval", data, predictions)
    assert "outside" in check(data).errors[0]


def test_yolo_reads_any_split_name_and_reports_unused_files(tmp_path):
    for split in "train", "validation", "external", "stray":
        write_boxes(tmp_path / split, "yolo", [BOX])
    keys = {"train": "train", "validation": "validation", "site_b": "external"}
    lines = [f"{key}: {name}/images" for key, name in keys.items()]
    (tmp_path / "data.yaml").write_text("\n".join([*lines, "names: [nodule]"]))
    assert read_lesions(tmp_path)["split"].tolist() == ["train", "val", "site_b"]
    assert list_excluded(tmp_path) == ["stray/images/a.png", "stray/labels/a.txt"]


def test_convert_logs_excluded_image_count(tmp_path, mmlesion, caplog):
    data = write_boxes(tmp_path / "data", "coco", [BOX])
    shutil.copy(data / "images/a.png", data / "images/unlisted.png")
    mmlesion("convert", data, "--out", tmp_path / "out.csv")
    assert "excluded: 1 images" in caplog.text


def test_coco_ids_are_scoped_to_split(tmp_path):
    for split, names in ("train", ["mass", "nodule"]), ("test", ["nodule", "mass"]):
        write_png_slices(tmp_path / split)
        entries = make_coco_entries(lambda ellipse: {"category_id": 1 + ellipse.lesion % 2})
        entries["categories"] = [{"id": i, "name": name} for i, name in enumerate(names, 1)]
        write_json(tmp_path / split / "_annotations.coco.json", entries)
    results = [annotation | {"score": 0.9} for annotation in entries["annotations"]]
    table = read_lesions(tmp_path)
    predictions = read_predictions(write_json(tmp_path / "results.json", results), table)
    expected = table[table["split"] == "test"].dropna(subset="cx")
    columns = ["image", "label"]
    assert sorted(predictions[columns].to_numpy().tolist()) == sorted(
        expected[columns].to_numpy().tolist()
    )


def test_coco_resolves_symlink_and_strips_exporter_directories(tmp_path):
    write_png_slices(tmp_path / "real/images")
    entries = make_coco_entries(lambda ellipse: {})
    for image in entries["images"]:
        image["file_name"] = f"../../label-studio/upload/7/{image['file_name']}"
    write_json(tmp_path / "real/result.json", entries)
    (tmp_path / "link").symlink_to(tmp_path / "real")
    report = check(tmp_path / "link")
    assert not report.errors and report.readable.all() and not list_excluded(tmp_path / "link")


@pytest.mark.parametrize(
    ("ids", "expected"), [([1, 2], ["a", "b"]), ([0, 1], ["a", "b"]), ([1, 1], None)]
)
def test_ultralytics_class_ids_are_one_based_unless_ambiguous(tmp_path, ids, expected):
    data = write_boxes(tmp_path / "data", "yolo", [BOX])
    (data / "classes.txt").write_text("a\nb\n")
    results = [{"image_id": "a", "category_id": i, "bbox": [1, 1, 9, 9], "score": 1} for i in ids]
    arguments = write_json(tmp_path / "predictions.json", results), read_lesions(data)
    if expected is None:
        with pytest.raises(InputError, match="from 0 or from 1"):
            read_predictions(*arguments)
    else:
        assert read_predictions(*arguments)["label"].tolist() == expected


def test_labelme_reserved_labels_are_not_classes(tmp_path):
    save_hu(tmp_path / "a.png", np.zeros((IMAGE_SIZE, IMAGE_SIZE)))
    shapes = [
        {"label": label, "shape_type": "rectangle", "points": [[x, 10], [x + 9, 30]]}
        for x, label in [(10, "nodule"), (40, "__ignore__"), (70, "_background_")]
    ]
    entries = {
        "shapes": shapes,
        "imagePath": "a.png",
        "imageHeight": IMAGE_SIZE,
        "imageWidth": IMAGE_SIZE,
    }
    write_json(tmp_path / "a.json", entries)
    table = read_lesions(tmp_path).dropna(subset="cx")
    assert (
        table[["x1", "ignore"]].to_numpy().tolist() == [[10, 0], [40, 1]] and "label" not in table
    )


def test_nnunet_pairs_voxels_by_index_and_reports_other_channels(tmp_path):
    mask = (make_label_map() > 0).astype(np.uint8)
    root = write_nnunet(tmp_path, {"background": 0, "nodule": 1}, {"a": mask})
    expected = read_lesions(root)[["slice", "x1", "y1"]]
    shifted = make_itk_image(mask)
    shifted.SetOrigin((-22, 16, -98))
    SimpleITK.WriteImage(shifted, root / "labelsTr/a.nii.gz")
    shutil.copy(root / "imagesTr/a_0000.nii.gz", root / "imagesTr/a_0001.nii.gz")
    pd.testing.assert_frame_equal(read_lesions(root)[["slice", "x1", "y1"]], expected)
    assert list_excluded(root) == ["imagesTr/a_0001.nii.gz"]


def test_nndetection_mask_values_are_instances(tmp_path):
    labels = {"0": "benign", "1": "malignant"}
    root = write_nnunet(tmp_path, labels, {"a": make_label_map()}, modalities={"0": "CT"})
    write_json(root / "labelsTr/a.json", {"instances": {"1": 1, "2": 1, "3": 0}})
    lesions = read_lesions(root).dropna(subset="cx").groupby("lesion_id")["label"].first()
    assert lesions.tolist() == ["malignant", "malignant", "benign"]


def test_rtstruct_point_contour_marks_scan_unusable(tmp_path):
    grid = make_itk_image(make_hu_volume())
    series = write_dicom_series(grid, tmp_path / "ct")
    contour = to_patient_coordinates(grid, ELLIPSES[0].slice, ELLIPSES[0].sample_outline())
    path = write_rtstruct(tmp_path / "rs.dcm", series, {"GTV": [contour], "GTV2": [contour[:1]]})
    dataset = pydicom.dcmread(path)
    dataset.ROIContourSequence[0].ContourSequence[0].ContourGeometricType = "POINT"
    dataset.save_as(path)
    assert read_lesions(tmp_path)["unusable"].str.contains("GTV2 has POINT").all()
    assert read_lesions(tmp_path, labels=["GTV"])["cx"].notna().sum() == 1


def test_seg_without_frame_references_aligns_by_position(tmp_path):
    (volume,) = to_enhanced_ct(make_ct_series(make_hu_volume()))
    volume.update({"PatientSex": "F", "PatientBirthDate": "", "AccessionNumber": ""})
    volume.ReferringPhysicianName = ""
    save_series([volume], tmp_path)
    path = write_seg(tmp_path / "seg.dcm", [volume], (make_label_map() == 2).astype(np.uint8))
    seg = pydicom.dcmread(path)
    for frame in seg.PerFrameFunctionalGroupsSequence:
        del frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber
    seg.save_as(path)
    assert sorted(read_lesions(tmp_path).dropna(subset="cx")["slice"]) == [2, 3, 4, 5]


def write_slicer_table(directory, names, labels, spacing_mm):
    images = [make_itk_image(make_hu_volume()), make_itk_image(labels)]
    for index, name in enumerate(names):
        for key, value in ("Name", name), ("LabelValue", index + 1), ("Layer", 0):
            images[1].SetMetaData(f"Segment{index}_{key}", str(value))
    for image, name in zip(images, ["ct.nrrd", "mask.seg.nrrd"], strict=True):
        image.SetSpacing([spacing_mm] * 3)
        SimpleITK.WriteImage(image, directory / name)
    (directory / "lesions.csv").write_text("image,mask\nct.nrrd,mask.seg.nrrd\n")
    return directory


def test_slicer_segment_names_support_utf8(tmp_path):
    data = write_slicer_table(tmp_path, ["Läsion", "结节", "Leber"], make_label_map(), 1)
    assert sorted(read_lesions(data, labels=["结节"]).dropna(subset="cx")["slice"]) == [2, 3, 4, 5]


def test_organ_with_default_slicer_name_requires_labels_option(tmp_path):
    data = write_slicer_table(
        tmp_path, ["Segment_1", "Segment_2"], 1 + (make_label_map() == 1).astype("u1"), 3
    )
    with pytest.raises(InputError, match="--labels"):
        read_lesions(data)


@pytest.mark.parametrize(("sform", "message"), [([2, 2, 2], "pixdim"), ([-0.7, 0.7, 2], "mirror")])
def test_inconsistent_nifti_header_is_rejected(tmp_path, sform, message):
    image = nibabel.Nifti1Image(np.zeros(SHAPE, "i2"), None)
    image.set_qform(np.diag([0.7, 0.7, 2, 1]), 1)
    image.header.set_sform(np.diag([*sform, 1]), 1)
    nibabel.Nifti1Image(image.dataobj, None, image.header).to_filename(tmp_path / "a.nii")
    with pytest.raises(InputError, match=message):
        open_volume(tmp_path / "a.nii")


def test_luna16_tables_load_from_csvfiles_directory(get_real_dataset, tmp_path):
    shutil.copytree(get_real_dataset("luna16"), tmp_path / "CSVFILES")
    table = read_lesions(tmp_path)
    assert table["image"].nunique() == 888 and set(table["max_findings"]) == {100}
