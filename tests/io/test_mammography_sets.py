import plistlib

import numpy as np
import pytest
from helpers import save_dicom
from PIL import Image

from mmlesion.datasets import LesionDataset
from mmlesion.errors import InputError
from mmlesion.evaluation import score_tables
from mmlesion.io import BOX, read_lesions, select_split
from mmlesion.io.table.schema import get_unique_images
from mmlesion.io.table.splits import select_existing_images
from mmlesion.modalities.mammography.pairing import group_breast_views

CBIS_HEADER = (
    "patient_id,left or right breast,image view,"
    "image file path,cropped image file path,ROI mask file path\n"
)
# (view, mask shape, crop series). Each image has shape (460, 230).
CBIS_CASES = [("CC", (460, 230), "2"), ("MLO", (400, 200), "3")]


def write_cbis(root, layout, cases=CBIS_CASES):
    def save_image(case, uid, index, pixels):
        if layout == "kaggle":
            (root / "jpeg" / uid).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / "jpeg" / uid / f"{index}-11.jpg")
        elif layout == "uid":
            save_dicom(root / case / "9.9" / uid / f"00000{index}.dcm", pixels)
        else:
            series = f"1.000000-ROI mask images-{uid[-1]}"
            save_dicom(
                root / "CBIS-DDSM" / case / "07-21-2016-DDSM-NA-1" / series / f"1-{index}.dcm",
                pixels,
            )

    rng, lines = np.random.default_rng(0), CBIS_HEADER
    for n, (view, (height, width), crop_series) in enumerate(cases):
        case, mask = f"Mass-Training_P_1_LEFT_{view}", np.zeros((height, width), np.uint8)
        mask[height // 10 : height // 5, width // 2 : width * 7 // 10] = 255
        save_image(case, f"{n}.1", 0, rng.integers(0, 255, (460, 230), np.uint8))
        save_image(f"{case}_1", f"{n}.2", n, mask)  # so mask and crop swap names
        save_image(
            f"{case}_1", f"{n}.{crop_series}", 1 - n, rng.integers(0, 255, (60, 60), np.uint8)
        )
        lines += f"P_1,LEFT,{view},{case}/9.9/{n}.1/000000.dcm,"
        lines += f'{case}_1/9.9/{n}.{crop_series}/000000.dcm,"{case}_1/9.9/{n}.2/000001.dcm\n"\n'
    directory = root / "csv" if layout == "kaggle" else root
    directory.mkdir(exist_ok=True)
    (directory / "mass_case_description_train_set.csv").write_text(lines)


@pytest.mark.parametrize("layout", ["uid", "descriptive", "kaggle"])
def test_cbis_layouts_give_same_boxes(tmp_path, layout):
    write_cbis(tmp_path, layout)
    rows = select_existing_images(read_lesions(tmp_path), skip_missing=False)
    np.testing.assert_allclose(rows[BOX], [[115, 46, 161, 92]] * 2)
    assert rows["mask_scale"].tolist() == [1, 1.15]
    assert group_breast_views(rows) == [(0, 1)]


def test_cbis_mask_aspect_mismatch_is_reported_and_not_treated_as_negative(tmp_path, caplog):
    write_cbis(tmp_path, "uid", [CBIS_CASES[0], ("MLO", (400, 230), "2")])
    rows = read_lesions(tmp_path)
    assert "another aspect ratio" in caplog.text
    with pytest.raises(InputError, match=r"1 of the 2 .* another aspect ratio"):
        select_existing_images(rows, skip_missing=False)
    predictions = rows.assign(score=[1.0, np.nan])
    with pytest.raises(InputError, match="lesions of 1 images are not known"):
        score_tables(rows, predictions, split="all", missing="empty")
    assert score_tables(rows, predictions, split="all", missing="skip").images_left_out == 1


def test_official_cbis_tables_give_expected_pair_counts(get_real_dataset):
    rows = read_lesions(get_real_dataset("cbis"))
    sizes = {
        split: [len(b) for b in group_breast_views(get_unique_images(split_rows))]
        for split, split_rows in rows.groupby("split")
    }
    assert {split: (s.count(2), s.count(1)) for split, s in sizes.items()} == {
        "train": (509, 213),
        "test": (151, 59),
    }
    train, val = (set(select_split(rows, split)["patient"]) for split in ("train", "val"))
    assert (len(val), train & val) == (69, set())


ICS = """ics_version 1.0
DENSITY 2
LEFT_CC LINES 50 PIXELS_PER_LINE 40 BITS_PER_PIXEL 12 RESOLUTION 50 OVERLAY
LEFT_MLO LINES 50 PIXELS_PER_LINE 40 BITS_PER_PIXEL 12 RESOLUTION 50 NON_OVERLAY
"""
OVERLAY = """TOTAL_ABNORMALITIES 2
ABNORMALITY 1
LESION_TYPE CALCIFICATION TYPE PLEOMORPHIC
BOUNDARY
1 1 2 4 6 0 #
ABNORMALITY 2
LESION_TYPE CALCIFICATION TYPE PLEOMORPHIC
LESION_TYPE MASS SHAPE OVAL
PATHOLOGY MALIGNANT
BOUNDARY
10 20 2 2 4 4 6 6 0 0 #
CORE
11 21 2 4 6 0 #
"""


def test_ddsm_reads_masses_and_flags_corrupted_overlays(tmp_path):
    case = tmp_path / "cancer_01/case3024"
    case.mkdir(parents=True)
    (case / "B-3024-1.ics").write_text(ICS)
    (overlay := case / "B_3024_1.LEFT_CC.OVERLAY").write_text(OVERLAY)
    (case / "B_3024_1.LEFT_CC.LJPEG.png").touch()
    (case / "B_3024_1.LEFT_MLO.LJPEG").touch()
    rows = read_lesions(tmp_path)
    np.testing.assert_array_equal(rows[BOX], [[10, 20, 12, 22], [np.nan] * 4])
    assert rows.loc[0, ["patient", "side", "spacing_mm", "pathology"]].tolist() == [
        "B_3024",
        "L",
        0.05,
        "MALIGNANT",
    ]
    assert group_breast_views(rows) == [(0, 1)]
    with pytest.raises(InputError, match="only as LJPEG"):
        LesionDataset(data=tmp_path, split="all")

    for corrupted in OVERLAY[:-40], OVERLAY.replace("2 2 4 4", "2 9 4 4"), OVERLAY[:90]:
        overlay.write_text(corrupted)
        invalid, valid = read_lesions(tmp_path)["unusable"].fillna("")
        assert ("LEFT_CC.OVERLAY" in invalid, valid) == (True, "")
    overlay.unlink()
    assert read_lesions(tmp_path)["unusable"].notna().tolist() == [True, False]


def test_real_ddsm_outlines_are_closed(get_real_dataset):
    rows = read_lesions(get_real_dataset("ddsm"))
    assert rows["cx"].notna().tolist() == [True, True, False, False]
    for outline in rows["outline"].dropna():
        points = np.array(outline.split(), float).reshape(-1, 2)
        assert np.abs(points[0] - points[-1]).max() <= 8


def test_vindr_reads_masses_and_requires_boxes(write_csv):
    text = """study_id,image_id,laterality,view_position,height,width,finding_categories,xmin,ymin,xmax,ymax,split
s,a,L,CC,100,80,"['Mass', 'Suspicious Calcification']",-3,10,30,120,training
s,a,L,CC,100,80,['Skin Thickening'],1,1,5,5,training
s,b,L,MLO,100,80,['Skin Thickening'],1,1,5,5,training
s,b,L,MLO,100,80,['Focal Asymmetry'],1,1,5,5,training
t,c,R,CC,100,80,['No Finding'],,,,,test
t,d,R,CC,100,80,['No Finding'],,,,,test
"""  # noqa: E501
    rows = read_lesions(write_csv(text, "finding_annotations.csv").parent)
    assert rows["image"].tolist() == [
        f"images/{name}.dicom" for name in ("s/a", "s/b", "t/c", "t/d")
    ]
    np.testing.assert_array_equal(rows[BOX], [[0, 10, 30, 100]] + [[np.nan] * 4] * 3)
    assert rows["split"].tolist() == ["train", "train", "test", "test"]
    assert group_breast_views(rows) == [(0, 1), (2,), (3,)]
    with pytest.raises(InputError, match="row 2: a mass has no box"):
        read_lesions(write_csv(text.replace("-3,10", ",10"), "finding_annotations.csv"))


def test_inbreast_reads_masses_and_pairs_views_by_date(tmp_path, write_csv):
    for directory in "AllDICOMs", "AllXML":
        (tmp_path / directory).mkdir()
    exams = [("CC", 200901), ("ML", 201001), ("CC", 201001), ("ML", 200901), ("FB", 200901)]
    for index, (view, _) in enumerate(exams):
        (tmp_path / f"AllDICOMs/{index}_6c61_MG_R_{view}_ANON.dcm").touch()
    regions = [
        {"Name": "Mass", "Point_px": ["(10.5, 20)", "(30, 20)", "(30, 44.5)"]},
        {"Name": "Calcification", "Point_px": ["(1, 1)"]},
    ]
    (tmp_path / "AllXML/0.xml").write_bytes(plistlib.dumps({"Images": [{"ROIs": regions}]}))
    with pytest.raises(InputError, match="acquisition_date to distinguish the exams"):
        read_lesions(tmp_path)
    write_csv(
        "Patient ID;Acquisition date;File Name;Bi-Rads\n"
        + "".join(f"removed;{date};{n};4a\n" for n, (_, date) in enumerate(exams)),
        "INbreast.csv",
    )
    rows = read_lesions(tmp_path)
    np.testing.assert_array_equal(rows[BOX], [[10.5, 20, 30, 44.5]] + [[np.nan] * 4] * 4)
    assert group_breast_views(rows) == [(0, 3), (2, 1), (4,)]
    (tmp_path / "AllXML/0.xml").write_text("<plist><dict>")
    with pytest.raises(InputError, match=r"0\.xml is not a plist"):
        read_lesions(tmp_path)
