"""Masks in each encoding are aligned and split into lesions correctly, or rejected."""

from itertools import islice

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from formats import (
    make_hu_volume,
    make_itk_image,
    make_label_map,
    to_patient_coordinates,
    write_dicom_series,
    write_nnunet,
    write_rtstruct,
    write_seg,
)
from helpers import save_dicom
from hospital import copy_with_tags, save_series
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy import ndimage

from mmlesion.curation import check
from mmlesion.datasets import LesionDataset, StreamSampler
from mmlesion.errors import InputError
from mmlesion.io import BOX, read_lesions
from mmlesion.io.masks import labels, segments, tracing


def get_boxes(table):
    return sorted(table.dropna(subset="cx")[BOX].round(1).to_numpy().tolist())


@pytest.fixture
def read_image_mask(tmp_path, write_csv):
    Image.fromarray(np.eye(60, 80, dtype=np.uint8)).save(tmp_path / "a.png")

    def read_mask(mask, name="m.png", **options):
        (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(tmp_path / name)
        return read_lesions(write_csv(f"image,mask\na.png,{name}"), **options)

    return read_mask


@pytest.fixture
def read_volume_mask(tmp_path, write_csv):
    SimpleITK.WriteImage(make_itk_image(make_hu_volume()), tmp_path / "ct.nii")

    def read_mask(mask, **options):
        if isinstance(mask, nibabel.Nifti1Image):
            mask.to_filename(tmp_path / "m.nii")
        else:
            SimpleITK.WriteImage(
                mask if isinstance(mask, SimpleITK.Image) else make_itk_image(mask),
                tmp_path / "m.nii",
            )
        return read_lesions(write_csv("image,mask\nct.nii,m.nii"), **options)

    return read_mask


def make_rectangle_mask(value=255, background=0, shape=(60, 80)):
    mask = np.full((*shape, *np.shape(value)), background, np.uint8)
    mask[10:20, 30:44] = value
    return mask


@pytest.mark.parametrize(
    "mask",
    [
        make_rectangle_mask((255, 0, 0, 255), (255, 255, 255, 0)),
        make_rectangle_mask((0, 0, 0, 120), (0, 0, 0, 0)),
        make_rectangle_mask((0, 0, 1)),
        make_rectangle_mask(1).astype(np.uint16),
        Image.fromarray(make_rectangle_mask()).quantize(2),
        Image.fromarray(make_rectangle_mask()).convert("1"),
        ndimage.gaussian_filter(make_rectangle_mask(), 0.8),
    ],
    ids=["transparent", "black paint", "dark blue", "16 bits", "palette", "1 bit", "soft edges"],
)
def test_mask_encodings_give_same_box(read_image_mask, mask):
    assert get_boxes(read_image_mask(mask)) == [[30, 10, 44, 20]]


def test_jpeg_mask_artifacts_are_ignored(read_image_mask):
    assert get_boxes(read_image_mask(make_rectangle_mask(), "m.jpg")) == [[30, 10, 44, 20]]


def test_mask_values_and_connected_components_become_separate_lesions(read_image_mask, tmp_path):
    mask = make_rectangle_mask(1)
    mask[10:20, 44:50] = 2
    mask[40:44, 5:9] = 1
    assert get_boxes(read_image_mask(mask)) == [[5, 40, 9, 44], [30, 10, 44, 20], [44, 10, 50, 20]]
    assert "was split" in check(tmp_path / "lesions.csv").problems["reason"].item()
    assert get_boxes(read_image_mask(mask, labels=[2])) == [[44, 10, 50, 20]]
    with pytest.raises(InputError, match="no label 3, only 1, 2"):
        read_image_mask(mask, labels=[3])


def test_mask_of_different_size_is_scaled_if_aspect_ratio_matches(read_image_mask, tmp_path):
    assert get_boxes(read_image_mask(make_rectangle_mask(shape=(120, 160)))) == [[15, 5, 22, 10]]
    assert "was scaled" in check(tmp_path / "lesions.csv").problems["reason"].item()
    with pytest.raises(InputError, match=r"row 2: .* another aspect ratio"):
        read_image_mask(make_rectangle_mask(shape=(80, 80)))


def test_inverted_mask_is_rejected(read_image_mask):
    with pytest.raises(InputError, match="background must be 0"):
        read_image_mask(make_rectangle_mask(0, 255))


def test_labels_stored_with_slope_are_rounded(read_volume_mask, tmp_path):
    expected = read_volume_mask(make_label_map(), labels=[2])
    affine = nibabel.load(tmp_path / "ct.nii").affine
    scaled = nibabel.Nifti1Image(make_label_map().T * 0.99999, affine, dtype=np.int16)
    assert get_boxes(read_volume_mask(scaled, labels=[2])) == get_boxes(expected) != []
    assert nibabel.load(tmp_path / "m.nii").dataobj.slope != 1


def test_mask_without_geometry_aligns_by_index_only_at_equal_shape(read_volume_mask):
    expected = get_boxes(read_volume_mask(make_label_map()))
    assert (
        get_boxes(read_volume_mask(nibabel.Nifti1Image(make_label_map().T, np.eye(4)))) == expected
    )
    with pytest.raises(InputError, match="has no geometry"):
        read_volume_mask(nibabel.Nifti1Image(make_label_map(), np.eye(4)))


@pytest.mark.parametrize("origin", [(500, 12, -100), (-30, 12, -112)])
def test_mask_outside_image_is_rejected(read_volume_mask, origin):
    mask = make_itk_image(make_label_map())
    mask.SetOrigin(origin)
    with pytest.raises(InputError, match="lies outside its image"):
        read_volume_mask(mask)


def test_lesion_between_slices_is_preserved(read_volume_mask):
    mask = make_itk_image(np.ones((1, 5, 5), np.uint8))
    mask.SetSpacing((0.8, 0.8, 0.3))
    mask.SetOrigin((-22, 20, -97.3))
    rows = read_volume_mask(mask).dropna(subset="cx")
    assert (rows["slice"].tolist(), get_boxes(rows)) == ([1], [[10, 10, 15, 15]])


def test_blank_or_absent_mask_gives_negative_scan(read_volume_mask, write_csv):
    for rows in (
        read_volume_mask(0 * make_label_map()),
        read_lesions(write_csv("image,mask\nct.nii,")),
    ):
        assert (rows["slice"].tolist(), rows["cx"].count()) == (list(range(8)), 0)


def test_multiple_masks_of_scan_merge_into_same_slices(tmp_path, write_csv, read_volume_mask):
    read_volume_mask(make_label_map())
    for label_value in 1, 2:
        SimpleITK.WriteImage(
            make_itk_image((make_label_map() == label_value).astype("u1")),
            tmp_path / f"{label_value}.mha",
        )
    rows = read_lesions(write_csv("image,mask,label\nct.nii,1.mha,a\nct.nii,2.mha,b"))
    assert rows.groupby("label")["slice"].agg(list).to_dict() == {"a": [1, 2, 3], "b": [2, 3, 4, 5]}
    assert (rows["lesion_id"].nunique(), sorted(rows["slice"][rows["cx"].isna()])) == (2, [0, 6, 7])


@settings(max_examples=25)
@given(
    arrays(np.uint8, (3, 6, 7), elements=st.sampled_from([0, 0, 0, 0, 0, 1, 2]), fill=st.just(0)),
    st.sampled_from(["LPS", "RAI", "ASL", "IRP"]),
)
def test_lesions_match_itk_connected_components_in_any_orientation(tmp_path_factory, values, axes):
    directory = tmp_path_factory.mktemp("random")
    mask = make_itk_image(np.pad(values, [(0, 0), (1, 1), (1, 1)]))
    SimpleITK.WriteImage(mask, directory / "ct.mha")
    SimpleITK.WriteImage(SimpleITK.DICOMOrient(mask, axes), directory / "m.nrrd")
    (directory / "lesions.csv").write_text("image,mask\nct.mha,m.nrrd")
    rows = read_lesions(directory).dropna(subset="cx")
    expected = []
    for value in 1, 2:
        components = SimpleITK.LabelShapeStatisticsImageFilter()
        components.Execute(SimpleITK.ConnectedComponent(mask == value, True))
        for x, y, z, width, height, depth in map(components.GetBoundingBox, components.GetLabels()):
            expected.append([x, y, z, x + width, y + height, z + depth - 1])
    extents = [
        [*lesion_rows[["x1", "y1", "slice"]].min(), *lesion_rows[["x2", "y2", "slice"]].max()]
        for _, lesion_rows in (rows.groupby("lesion_id") if len(rows) else ())
    ]
    assert sorted(extents) == sorted(expected)


def test_mask_is_cached_until_file_changes(read_volume_mask, tmp_path, monkeypatch):
    first = read_volume_mask(make_label_map())
    with monkeypatch.context() as patch:
        patch.setattr(tracing, "_trace_uncached", None)
        assert read_lesions(tmp_path).equals(first)
    assert read_volume_mask((make_label_map() == 3).astype(np.uint8))["cx"].count() == 1


def test_mask_exceeding_lesion_limit_is_rejected(read_volume_mask, monkeypatch):
    monkeypatch.setattr(segments, "MAX_LESIONS", 2)
    with pytest.raises(InputError, match="limit of 2 "):
        read_volume_mask((make_label_map() > 0).astype(np.uint8))


def test_organ_masks_require_labels_option(tmp_path, mmlesion):
    mask = np.where(make_label_map(), 2, 0).astype(np.uint8)
    mask[0, 2:-2, 2:-2] = 1
    data = write_nnunet(tmp_path / "raw", {"background": 0, "liver": 1, "cancer": 2}, {"a": mask})
    assert "liver, cancer" in mmlesion.expect_error("check", data)
    assert "no label tumour, only liver, cancer" in mmlesion.expect_error(
        "check", data, "--labels", "tumour"
    )
    for label in "Cancer", 2:
        assert read_lesions(data, labels=[label])["lesion_id"].nunique() == 3


def test_unnamed_organ_sized_label_requires_labels_option(tmp_path, write_csv):
    mask = np.pad(np.ones((6, 40, 40), np.uint8), 1)
    mask[3, 5:9, 5:9] = 2
    image = make_itk_image(mask)
    image.SetSpacing((3, 3, 10))
    SimpleITK.WriteImage(image, tmp_path / "m.nii")
    with pytest.raises(InputError, match="labels 1, 2"):
        read_lesions(write_csv("image,mask\nm.nii,m.nii"))


def test_nested_regions_and_ignored_area_are_not_classes(tmp_path):
    mask = np.array([0, 1, 3, 0], np.uint8)[make_label_map()]
    mask[2, 24:28, 29:33] = 2
    names = {"background": 0, "tumour": [1, 2], "core": 2, "ignore": 3}
    rows = read_lesions(write_nnunet(tmp_path, names, {"a": mask})).dropna(subset="cx")
    assert "label" not in rows
    assert rows.groupby("ignore")["slice"].agg(list).to_dict() == {0: [1, 2, 3], 1: [2, 3, 4, 5]}


def test_nnunet_cases_without_file_are_missing_instead_of_negative(tmp_path):
    cases = dict.fromkeys("abc", make_label_map())
    write_nnunet(tmp_path, {"cyst": 1, "tumour": 2, "nodule": 3}, cases, channel_names={"0": "CT"})
    (tmp_path / "labelsTr/a.nii.gz").unlink()
    (tmp_path / "imagesTr/b_0000.nii.gz").rename(tmp_path / "imagesTr/c_0001.nii.gz")
    report = check(tmp_path, skip_missing=True)
    missing = report.problems[report.problems["kind"] == "missing"]
    assert sorted(set(missing["image"])) == ["imagesTr/a_0000.nii.gz", "imagesTr/b.nii.gz"]
    assert set(report.table["label"][report.readable].dropna()) == {"cyst", "tumour", "nodule"}


@pytest.mark.parametrize(
    ("names", "needs_labels"),
    [
        (["BODY", "GTV-1"], True),
        (["Lung_L", "LungRight"], True),
        (["GTV", "Ring 5mm"], True),
        (["GTV-1", "GTVn", "Nodule 1 - Annotation 3", "Segment_2"], False),
        (["lung nodule", "liver metastasis", "GGO"], False),
        (["A", "B"], False),
    ],
)
def test_has_organ_labels_classifies_names(names, needs_labels):
    assert labels.has_organ_labels(names) == needs_labels


@pytest.fixture
def scan(tmp_path):
    grid = make_itk_image(make_hu_volume())
    return grid, write_dicom_series(grid, tmp_path / "ct")


def test_nested_contours_are_holes_and_names_join_by_roi_number(scan, tmp_path):
    grid, series = scan
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    outer, inner, body = (
        to_patient_coordinates(grid, 2, corners * mm / 0.8 + (48, 36)) for mm in (10, 5, 25)
    )
    write_rtstruct(
        tmp_path / "rs.dcm", series, {"BODY": [body], "empty": [], "GTV-1": [inner, outer]}
    )
    with pytest.raises(InputError, match="labels BODY, GTV-1"):
        read_lesions(tmp_path)
    row = read_lesions(tmp_path, labels=["gtv*"]).dropna(subset="cx")
    assert (row[["a", "b"]].to_numpy() * 0.8).tolist() == [pytest.approx([12.91, 12.91], abs=0.005)]


def test_fractional_seg_is_thresholded_at_half_of_maximum(scan, tmp_path):
    path = write_seg(
        tmp_path / "seg.dcm",
        scan[1],
        (make_label_map() > 0).astype("u1"),
        segmentation_type="FRACTIONAL",
    )
    expected = get_boxes(read_lesions(tmp_path))
    seg = pydicom.dcmread(path)
    seg.PixelData = (seg.pixel_array > 0).astype(np.uint8).tobytes()
    seg.save_as(path)
    assert get_boxes(read_lesions(tmp_path)) == expected != []


def test_seg_applies_only_to_referenced_series(scan, tmp_path, write_csv):
    write_dicom_series(scan[0], tmp_path / "second series")
    write_dicom_series(scan[0], tmp_path / "other", patient="P2")
    write_seg(tmp_path / "seg.dcm", scan[1], (make_label_map() > 0).astype(np.uint8))
    assert {name.partition("/")[0] for name in read_lesions(tmp_path)["image"]} == {"ct"}
    for directory in "other", "second series":
        with pytest.raises(InputError, match="another scan"):
            read_lesions(write_csv(f"image,mask\n{directory},seg.dcm", "t.csv"))


def test_seg_with_missing_slices_is_rejected(scan, tmp_path):
    write_seg(tmp_path / "seg.dcm", scan[1], (make_label_map() > 0).astype(np.uint8))
    next(tmp_path.glob("ct/*_7.dcm")).unlink()
    with pytest.raises(InputError, match="cannot be placed"):
        read_lesions(tmp_path)


def test_mammogram_seg_gives_box_side_and_view(tmp_path):
    tags = dict.fromkeys(["PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"], "")
    tags |= dict.fromkeys(["StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"], "")
    tags |= {
        "Modality": "MG",
        "PatientID": "1",
        "StudyInstanceUID": "1.2",
        "SeriesInstanceUID": "1.3",
    }
    path = save_dicom(
        tmp_path / "cc", make_rectangle_mask(), **tags, ViewPosition="CC", ImageLaterality="L"
    )
    write_seg(tmp_path / "seg", [pydicom.dcmread(path)], make_rectangle_mask(1))
    rows = read_lesions(tmp_path)
    assert rows[["image", "side", "view", *BOX]].to_numpy().tolist() == [
        ["cc", "L", "CC", 30, 10, 44, 20]
    ]


def test_half_of_scan_samples_contain_lesion(tmp_path):
    write_nnunet(tmp_path, {"nodule": 1}, {"a": (make_label_map() == 3).astype(np.uint8)})
    dataset = LesionDataset(data=tmp_path, split="all")
    indices = list(islice(StreamSampler(dataset=dataset, seed=0), 80))
    assert (indices.count(7), set(indices)) == (40, set(range(8)))
    assert list(islice(StreamSampler(dataset=dataset, seed=0, lesion_share=0), 80)).count(7) == 10


@pytest.mark.parametrize("has_frame_uid", [True, False])
def test_rtstruct_without_image_references_requires_single_series(scan, tmp_path, has_frame_uid):
    grid, series = scan
    contour = to_patient_coordinates(grid, 2, [(10, 10), (20, 10), (20, 30), (10, 30)])
    dataset = pydicom.dcmread(write_rtstruct(tmp_path / "rs", series, {"GTV": [contour]}))
    del dataset.ReferencedFrameOfReferenceSequence
    if has_frame_uid:
        dataset.StructureSetROISequence[0].ReferencedFrameOfReferenceUID = series[
            0
        ].FrameOfReferenceUID
    dataset.save_as(tmp_path / "rs")
    assert get_boxes(read_lesions(tmp_path)) == [[10, 10, 20, 30]]
    save_series(copy_with_tags(series, SeriesInstanceUID="1.2"), tmp_path / "second")
    with pytest.raises(InputError, match="could belong to 2 series"):
        read_lesions(tmp_path)
