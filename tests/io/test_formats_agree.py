"""One set of lesions gives the same table in every format and axis order."""

import base64
import io
from pathlib import Path

import highdicom as hd
import nrrd
import numpy as np
import pandas as pd
import pytest
import SimpleITK
from formats import (
    ELLIPSES,
    OBLIQUE_DIRECTION,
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
from PIL import Image
from pycocotools import mask as coco_mask

from mmlesion.io import BOX, ELLIPSE, read_lesions

STORAGES = {
    "plain": lambda image: image,
    "flipped": lambda image: SimpleITK.DICOMOrient(image, "RAI"),
    "transposed": lambda image: SimpleITK.PermuteAxes(image, [1, 0, 2]),
    "slices first": lambda image: SimpleITK.PermuteAxes(image, [2, 0, 1]),
}


def assert_matches_ground_truth(table, slices, *, has_ids=True, boxes_only=False):
    """Compare ``table`` with ``ELLIPSES``. ``slices`` has the slice index of each row."""
    table = table.assign(z=np.asarray(slices, int))
    assert sorted(set(table["z"])) == list(range(SHAPE[0]))
    rows = table.dropna(subset="cx").sort_values(["z", "cx"])
    ground_truth = sorted(ELLIPSES, key=lambda ellipse: (ellipse.slice, ellipse.cx))
    assert rows["z"].tolist() == [ellipse.slice for ellipse in ground_truth]
    assert len(table) == len(rows) + 2  # two slices have no lesion
    np.testing.assert_allclose(rows[BOX], [ellipse.get_box() for ellipse in ground_truth], atol=1)
    if not boxes_only:
        expected = [[ellipse.cx, ellipse.cy, ellipse.a, ellipse.b] for ellipse in ground_truth]
        np.testing.assert_allclose(rows[ELLIPSE[:4]], expected, atol=0.6)
        np.testing.assert_allclose(
            rows["angle_deg"], [ellipse.degrees for ellipse in ground_truth], atol=5
        )
    if has_ids:
        lesions = pd.factorize(np.array([ellipse.lesion for ellipse in ground_truth]))[0]
        assert pd.factorize(rows["lesion_id"])[0].tolist() == lesions.tolist()


def parse_slice_indices(table):
    return [int(Path(path).stem.rpartition("_")[2]) for path in table["resolved_path"]]


@pytest.mark.parametrize("direction", [None, OBLIQUE_DIRECTION], ids=["upright", "oblique"])
@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".mhd", ".nrrd"])
def test_volume_mask_matches_ground_truth(tmp_path, write_csv, suffix, storage, direction):
    SimpleITK.WriteImage(make_itk_image(make_hu_volume(), direction), tmp_path / f"ct{suffix}")
    mask = make_itk_image((make_label_map() > 0).astype(np.int64), direction)
    SimpleITK.WriteImage(STORAGES[storage](mask), tmp_path / f"mask{suffix}", useCompression=True)
    rows = read_lesions(write_csv(f"image,mask\nct{suffix},mask{suffix}"))
    assert_matches_ground_truth(rows, rows["slice"])


@pytest.mark.parametrize("storage", STORAGES)
def test_lesion_patient_coordinates_are_invariant_to_volume_storage(tmp_path, write_csv, storage):
    grid = make_itk_image(make_hu_volume(), OBLIQUE_DIRECTION)
    SimpleITK.WriteImage(image := STORAGES[storage](grid), tmp_path / "ct.mha")
    SimpleITK.WriteImage(make_itk_image(make_label_map(), OBLIQUE_DIRECTION), tmp_path / "mask.nii")
    rows = read_lesions(write_csv("image,mask\nct.mha,mask.nii")).dropna(subset="cx")
    order = [2, 0, 1] if storage == "slices first" else [0, 1, 2]
    indices = (rows[["cx", "cy", "slice"]].to_numpy(float) - [0.5, 0.5, 0])[:, order]
    centers = np.array([image.TransformContinuousIndexToPhysicalPoint(index) for index in indices])
    expected = np.concatenate(
        [to_patient_coordinates(grid, e.slice, [(e.cx, e.cy)]) for e in ELLIPSES]
    )
    assert len(centers) == len(expected)
    assert np.linalg.norm(centers[:, None] - expected, axis=2).min(0).max() < 0.3


def test_mask_on_finer_oblique_grid_matches_ground_truth(tmp_path, write_csv):
    SimpleITK.WriteImage(make_itk_image(make_hu_volume()), tmp_path / "ct.nii")
    mask = make_itk_image(make_label_map())
    center = np.array(mask.TransformContinuousIndexToPhysicalPoint([48, 36, 4]))
    size = np.array([260, 220, 130])
    origin = center - OBLIQUE_DIRECTION @ (size * 0.35 / 2)
    grid = (
        size.tolist(),
        SimpleITK.Transform(),
        SimpleITK.sitkNearestNeighbor,
        origin,
        [0.35] * 3,
        OBLIQUE_DIRECTION.ravel(),
    )
    SimpleITK.WriteImage(SimpleITK.Resample(mask, *grid), tmp_path / "mask.nrrd")
    rows = read_lesions(write_csv("image,mask\nct.nii,mask.nrrd"))
    assert_matches_ground_truth(rows, rows["slice"])


def test_layered_slicer_segments_in_ras_space_match_ground_truth(tmp_path, write_csv):
    SimpleITK.WriteImage(make_itk_image(make_hu_volume()), tmp_path / "ct.nrrd")
    labels = make_label_map().T[10:90, 5:70]  # Slicer may crop to the segments
    layers = np.stack([(labels == 1) + 2 * (labels == 3), labels == 2]).astype(np.uint8)
    header = {
        "space": "right-anterior-superior",
        "space directions": [[np.nan] * 3, [-0.8, 0, 0], [0, -0.8, 0], [0, 0, 2]],
        "space origin": [30 - 8, -12 - 4, -100],
        "kinds": ["list", "domain", "domain", "domain"],
    }
    for index, (layer, value) in enumerate([(0, 1), (1, 1), (0, 2)]):
        fields = {"Name": f"Segment_{index + 1}", "Layer": layer, "LabelValue": value}
        header |= {f"Segment{index}_{key}": str(value) for key, value in fields.items()}
    nrrd.write(str(tmp_path / "a.seg.nrrd"), layers, header)
    data = write_csv("image,mask\nct.nrrd,a.seg.nrrd")
    assert_matches_ground_truth(rows := read_lesions(data), rows["slice"])
    second = read_lesions(data, labels=["segment_2"]).dropna(subset="cx")
    assert second["slice"].tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize("decathlon", [False, True])
def test_nnunet_and_decathlon_match_ground_truth(tmp_path, decathlon):
    labels = {"0": "background", "1": "cancer"} if decathlon else {"background": 0, "tumour": 1}
    cases = {"lung_0001": (make_label_map() > 0).astype(np.uint8)}
    write_nnunet(tmp_path, labels, cases, channel="" if decathlon else "_0000")
    (tmp_path / "imagesTr/._lung_0001.nii.gz").write_text("as macOS leaves it")
    rows = read_lesions(tmp_path)
    assert_matches_ground_truth(rows, rows["slice"])
    assert set(rows["patient"]) == {"lung_0001"}


@pytest.mark.parametrize("direction", [None, OBLIQUE_DIRECTION], ids=["upright", "oblique"])
@pytest.mark.parametrize(
    "annotation_type", ["BINARY", "FRACTIONAL", "LABELMAP", "RTSTRUCT", "NIfTI"]
)
def test_dicom_series_annotations_match_ground_truth(
    tmp_path, write_csv, annotation_type, direction
):
    grid = make_itk_image(make_hu_volume(), direction)
    series = write_dicom_series(grid, tmp_path / "ct")
    data = tmp_path
    if annotation_type == "RTSTRUCT":
        rois = {
            "GTV": [
                to_patient_coordinates(grid, ellipse.slice, ellipse.sample_outline())
                for ellipse in ELLIPSES
            ],
            "BODY": [],
        }
        write_rtstruct(tmp_path / "rs", series, rois)
    elif annotation_type == "NIfTI":
        SimpleITK.WriteImage(
            STORAGES["flipped"](make_itk_image(make_label_map(), direction)), tmp_path / "m.nii"
        )
        data = write_csv("image,mask\nct,m.nii")
    else:
        mask = (make_label_map() > 0).astype(np.uint8)
        write_seg(tmp_path / "seg", series[::-1], mask[::-1], segmentation_type=annotation_type)
    rows = read_lesions(data)
    assert_matches_ground_truth(rows, parse_slice_indices(rows))


@pytest.mark.parametrize("storage", ["flipped", "transposed"])
def test_seg_on_different_grid_matches_ground_truth(tmp_path, storage):
    series = write_dicom_series(make_itk_image(make_hu_volume()), tmp_path / "ct")
    mask = STORAGES[storage](make_itk_image((make_label_map() > 0).astype(np.uint8))[10:90, 5:70])
    positions = [mask.TransformIndexToPhysicalPoint([0, 0, z]) for z in range(SHAPE[0])]
    axes = np.reshape(mask.GetDirection(), (3, 3)).T[:2].ravel().tolist()
    write_seg(
        tmp_path / "seg",
        series,
        SimpleITK.GetArrayFromImage(mask),
        plane_positions=[hd.PlanePositionSequence("PATIENT", position) for position in positions],
        pixel_measures=hd.PixelMeasuresSequence([0.8, 0.8], 2),
        plane_orientation=hd.PlaneOrientationSequence("PATIENT", axes),
    )
    rows = read_lesions(tmp_path)
    assert_matches_ground_truth(rows, parse_slice_indices(rows))


def to_yolo_box(ellipse):
    corners = ellipse.get_box().reshape(2, 2)
    return np.stack([corners.mean(0), corners[1] - corners[0]])


@pytest.mark.parametrize(
    "get_points", [to_yolo_box, lambda e: e.get_corners(), lambda e: e.sample_outline()]
)
def test_yolo_matches_ground_truth(tmp_path, get_points):
    write_png_slices(tmp_path / "images/train")
    (tmp_path / "labels/train").mkdir(parents=True)
    for ellipse in ELLIPSES:
        coordinates = (get_points(ellipse) / SHAPE[:0:-1]).ravel()
        with (tmp_path / f"labels/train/{ellipse.slice}.txt").open("a") as file:
            print(0, *(f"{x:.6f}" for x in coordinates), file=file)
    (tmp_path / "data.yaml").write_text("path: /elsewhere\ntrain: images/train\nnames: [nodule]")
    rows = read_lesions(tmp_path)
    assert_matches_ground_truth(
        rows, parse_slice_indices(rows), has_ids=False, boxes_only=get_points is to_yolo_box
    )


def to_labelme_mask(ellipse):
    ys, xs = np.nonzero(pixels := ellipse.make_mask())
    crop = pixels[ys.min() : ys.max() + 1, xs.min() : xs.max() + 1]
    Image.fromarray(crop.astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    points = [[float(xs.min()), float(ys.min())], [float(xs.max()), float(ys.max())]]
    return {"points": points, "mask": base64.b64encode(file.getvalue()).decode()}


@pytest.mark.parametrize(
    ("annotation_type", "make_shape"),
    [
        ("polygon", lambda e: {"points": e.sample_outline().tolist()}),
        ("rectangle", lambda e: {"points": e.get_box().reshape(2, 2)[::-1].tolist()}),
        ("oriented_rectangle", lambda e: {"points": e.get_corners().tolist()}),
        ("mask", to_labelme_mask),
    ],
)
def test_labelme_matches_ground_truth(tmp_path, annotation_type, make_shape):
    write_png_slices(tmp_path)
    for z in range(SHAPE[0]):
        shapes = [
            {"label": "a", "shape_type": annotation_type} | make_shape(e)
            for e in ELLIPSES
            if e.slice == z
        ]
        write_json(tmp_path / f"{z}.json", {"shapes": shapes, "imagePath": f"..\\old\\{z}.png"})
    rows = read_lesions(tmp_path)
    assert_matches_ground_truth(
        rows, parse_slice_indices(rows), has_ids=False, boxes_only=annotation_type == "rectangle"
    )


def to_compressed_rle(ellipse):
    rle = coco_mask.encode(np.asfortranarray(ellipse.make_mask().astype(np.uint8)))
    return {"segmentation": rle | {"counts": rle["counts"].decode()}}


def to_cvat_rle(ellipse):
    changes = np.flatnonzero(np.diff(ellipse.make_mask().T.ravel())) + 1
    counts = np.diff([0, *changes, SHAPE[1] * SHAPE[2]]).tolist()
    rle = {"counts": counts, "size": SHAPE[1:]}
    return {"segmentation": rle, "iscrowd": 1, "attributes": {"occluded": False}}


def to_cvat_rotated_box(e):
    box = [e.cx - e.a, e.cy - e.b, 2 * e.a, 2 * e.b]
    return {"bbox": box, "segmentation": [], "attributes": {"rotation": e.degrees % 360}}


def to_two_polygons(ellipse):
    points = np.vstack([ellipse.sample_outline(), ellipse.sample_outline()[:1]])
    return {"segmentation": [points[:33].ravel().tolist(), points[32:].ravel().tolist()]}


@pytest.mark.parametrize(
    ("make_annotation", "file", "image_directory"),
    [
        (to_compressed_rle, "annotations/instances_train2017.json", "train2017"),
        (to_cvat_rle, "annotations/instances_default.json", "images/default"),
        (to_cvat_rotated_box, "annotations/instances_default.json", "images"),
        (to_two_polygons, "valid/_annotations.coco.json", "valid"),
    ],
)
def test_coco_matches_ground_truth(tmp_path, make_annotation, file, image_directory):
    write_png_slices(tmp_path / image_directory)
    write_json(tmp_path / file, make_coco_entries(make_annotation))
    for rows in read_lesions(tmp_path), read_lesions(tmp_path / file):
        assert_matches_ground_truth(rows, parse_slice_indices(rows), has_ids=False)
        assert all(Path(path).is_file() for path in rows["resolved_path"])
        assert not rows["ignore"].any()


def test_convert_writes_table_independent_of_masks(tmp_path, mmlesion):
    data = write_nnunet(
        tmp_path / "raw", {"nodule": 1}, {"a": (make_label_map() > 0).astype(np.uint8)}
    )
    out = tmp_path / "tables/lesions.csv"
    assert "3 lesions, 8 images" in mmlesion("convert", data, "--out", out)
    mmlesion("convert", data, "--out", out)
    out.write_text(out.read_text() + "\n")  # a user edit must not be lost
    assert "will not be overwritten" in mmlesion.expect_error("convert", data, "--out", out)
    (data / "labelsTr/a.nii.gz").unlink()
    assert_matches_ground_truth(rows := read_lesions(out), rows["slice"])
    assert "No errors" in mmlesion("check", out)
