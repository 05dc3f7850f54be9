"""YOLO, labelme and COCO annotations, both valid and malformed."""

import numpy as np
import pytest
from formats import (
    SHAPE,
    Ellipse,
    make_coco_entries,
    make_hu_volume,
    make_itk_image,
    write_dicom_series,
    write_json,
    write_png_slices,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmlesion.curation import check
from mmlesion.errors import InputError
from mmlesion.inference.input_discovery import find_studies
from mmlesion.io import BOX, ELLIPSE, read_lesions
from mmlesion.io.readers.shape_cells import is_rectangle, make_corner_cells
from mmlesion.modalities import MODALITIES

YOLO_LINE = "0 0.5 0.5 0.25 0.5\n"
EXPECTED_BOX = [36, 18, 60, 54]


def write_text_file(path, text=YOLO_LINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    seed = list(str(path).encode())
    Image.fromarray(np.random.default_rng(seed).integers(0, 255, SHAPE[1:], np.uint8)).save(path)


@pytest.mark.parametrize(
    ("image_directory", "labels", "description"),
    [
        ("images/{}", "labels/{}", "path: ../datasets/x\ntrain: images/train\nval: images/valid\n"),
        (
            "{}/images",
            "{}/labels",
            "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n",
        ),
        ("{}", "{}", "train: [train]\nval: valid\n"),
        ("images/{}", "labels/{}", "train: train.txt\nval: valid.txt\n"),
        ("images/{}", "labels/{}", None),
    ],
    ids=["Ultralytics", "Roboflow", "beside", "lists", "no yaml"],
)
def test_yolo_layouts_give_same_table(tmp_path, image_directory, labels, description):
    for split in "train", "valid":
        for name in "a.1.png", "clear.png":
            write_image(tmp_path / image_directory.format(split) / name)
        write_text_file(tmp_path / labels.format(split) / "a.1.txt")
        write_text_file(
            tmp_path / f"{split}.txt", f"./images/{split}/a.1.png\n./images/{split}/clear.png\n"
        )
    if description:
        write_text_file(tmp_path / "data.yaml", description + "names:\n  0: mass\n")
    rows = read_lesions(tmp_path)
    assert rows["split"].tolist() == ["train", "train", "val", "val"]
    np.testing.assert_array_equal(rows[BOX], [EXPECTED_BOX, [np.nan] * 4] * 2)


@pytest.fixture
def yolo(tmp_path):
    write_image(tmp_path / "images/a.png")
    write_text_file(tmp_path / "labels/a.txt")
    write_text_file(tmp_path / "data.yaml", "names: [mass, clip]\ntrain: images\nval: images")
    return tmp_path


def test_labels_option_filters_classes(yolo):
    write_image(yolo / "images/b.png")
    write_text_file(yolo / "labels/a.txt", YOLO_LINE + "1 .1 .1 .1 .1\n")
    write_text_file(yolo / "labels/b.txt", "1 .1 .1 .1 .1\n1 .8 .1 .1 .1\n")
    assert read_lesions(yolo)["label"].tolist() == ["mass", "clip", "clip", "clip"]
    for labels in ["MASS"], [0]:
        np.testing.assert_array_equal(
            read_lesions(yolo, labels=labels)[BOX], [EXPECTED_BOX, [np.nan] * 4]
        )


def test_labels_option_on_unlabeled_table_raises(write_csv):
    with pytest.raises(InputError, match="has no label mass"):
        read_lesions(write_csv("image,x1,y1,x2,y2\na.png,1,2,30,40"), labels=["mass"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 48 36 24 36", "look like pixels"),
        ("2 .5 .5 .1 .1", "class is 2"),
        ("0 .5 .5 .1 .1 0.93", "expected a class"),
        ("mass .5 .5 .1 .1", "expected a class"),
        ("0 .5 .5 0 .1", "above 0"),
    ],
)
def test_invalid_yolo_line_error_names_row(yolo, line, cause):
    write_text_file(yolo / "labels/a.txt", f"{YOLO_LINE}\n{line}")
    with pytest.raises(InputError, match=rf"a\.txt, row 3: .*{cause}"):
        read_lesions(yolo)


def test_unmatched_label_files_are_not_treated_as_negatives(yolo):
    write_text_file(yolo / "labels/renamed.txt")
    assert "1 of 2 images are missing" in check(yolo).errors[0]
    (yolo / "labels").rename(yolo / "annotations")
    with pytest.raises(InputError, match="under labels/ or in the same directory"):
        read_lesions(yolo)


@given(st.floats(3, 40), st.floats(1.1, 5), st.floats(-89, 89), st.integers(0, 3), st.booleans())
def test_rotated_box_is_invariant_to_start_corner_and_winding(
    b, ratio, degrees, start, is_reversed
):
    expected = Ellipse(1, 0, 200, 300, b * ratio, b, degrees)
    corners = np.roll(expected.get_corners(), start, 0)[:: -1 if is_reversed else 1]
    cells = make_corner_cells(corners)
    assert is_rectangle(corners)
    assert not is_rectangle(corners + np.outer([b, 0, 0, 0], [1, 1]))
    if "x1" in cells:  # nearly axis-aligned
        np.testing.assert_allclose(list(cells.values()), expected.get_box(), atol=0.6)
    else:
        read = Ellipse(1, 0, *(cells[name] for name in ELLIPSE))
        np.testing.assert_allclose(read.get_box(), expected.get_box(), atol=0.01)
        assert sorted([read.a, read.b]) == pytest.approx([expected.b, expected.a])


def test_labelme_circles_and_groups_load_and_points_are_reported(tmp_path):
    write_image(tmp_path / "a.png")
    write_image(tmp_path / "unseen.png")
    halves = [[[10, 10], [20, 10], [20, 30], [10, 30]], [[20, 10], [50, 10], [50, 30], [20, 30]]]
    shapes = [{"label": "mass", "points": points, "group_id": 1} for points in halves]
    shapes.append({"label": "mass", "shape_type": "circle", "points": [[70, 40], [73, 44]]})
    shapes.append({"label": "nipple", "shape_type": "point", "points": [[5, 5]]})
    write_json(tmp_path / "a.json", {"shapes": shapes, "imagePath": "a.png"})
    assert "it has a point" in check(tmp_path).problems["reason"][0]
    report = check(tmp_path, labels=["mass"])
    assert report.table[BOX].to_numpy().tolist() == [[10, 10, 50, 30], [65, 35, 75, 45]]
    assert report.errors == []
    assert any("1 images have no JSON" in text for _, text in report.lines)


def test_coco_directory_has_one_split_per_file(tmp_path):
    for split in "train", "valid", "test":
        write_png_slices(tmp_path / split)
        write_json(
            tmp_path / split / "_annotations.coco.json", make_coco_entries(lambda _: {}, slices=[1])
        )
    rows = read_lesions(tmp_path)
    assert dict(zip(rows["image"], rows["split"], strict=True)) == {
        "train/1.png": "train",
        "valid/1.png": "val",
        "test/1.png": "test",
    }


@pytest.mark.parametrize(
    ("entries", "ignore"), [({"ignore": 1}, 1), ({"iscrowd": True}, 1), ({"ignore": 0}, 0)]
)
def test_coco_ignore_and_iscrowd_both_set_ignore(tmp_path, entries, ignore):
    path = write_json(tmp_path / "a.json", make_coco_entries(lambda _: entries, slices=[1]))
    assert read_lesions(path)["ignore"].item() == ignore


def test_polygon_equal_to_bbox_is_read_as_box(tmp_path):
    entries = {"bbox": [20, 30, 60, 40], "segmentation": [[20, 30, 80, 30, 80, 70, 20, 70]]}
    path = write_json(tmp_path / "a.json", make_coco_entries(lambda _: entries, slices=[1]))
    assert read_lesions(path).loc[0, ["a", "b"]].tolist() == [30, 20]


@pytest.mark.parametrize("counts", [[5, 5], [-5, 6917], "c23a0"])
def test_rle_with_invalid_pixel_count_is_rejected(tmp_path, counts):
    entries = {"segmentation": {"size": SHAPE[1:], "counts": counts}}
    path = write_json(tmp_path / "a.json", make_coco_entries(lambda _: entries, slices=[1]))
    with pytest.raises(InputError, match="row 1: its RLE does not add up"):
        read_lesions(path)


def test_mammograms_without_views_run_unpaired_and_are_scored(mammo_phantoms, tmp_path, mmlesion):
    for index, row in enumerate(read_lesions(mammo_phantoms).dropna(subset="cx")[:2].itertuples()):
        Image.open(row.resolved_path).save(tmp_path / f"{index}.png")
        shape = {
            "label": "mass",
            "shape_type": "rectangle",
            "points": [[row.x1, row.y1], [row.x2, row.y2]],
        }
        write_json(tmp_path / f"{index}.json", {"shapes": [shape]})
    out = tmp_path.with_name(f"{tmp_path.name}_out")
    assert "ran alone" in mmlesion(
        "detect", "breast-mass", tmp_path, "--out", out, "--threshold", 0
    )
    assert "2 images, 2 lesions" in mmlesion("eval", tmp_path, out / "lesions.csv")
    command = (
        "test",
        "ellipse_rcnn_convnext_mammo",
        "breast-mass",
        "--data",
        tmp_path,
        "--work-dir",
        out / "w",
    )
    assert "2 images, 2 lesions" in mmlesion(*command)


def test_detect_runs_all_images_of_annotated_directory(tmp_path):
    write_png_slices(tmp_path / "images")
    write_json(tmp_path / "annotations/a.json", make_coco_entries(lambda _: {}, slices=[1]))
    assert len(find_studies([tmp_path], MODALITIES.get("CT"), {}).studies) == SHAPE[0]
    write_dicom_series(make_itk_image(make_hu_volume()), tmp_path / "ct")
    assert [
        study.is_volume for study in find_studies([tmp_path], MODALITIES.get("CT"), {}).studies
    ] == [True]
