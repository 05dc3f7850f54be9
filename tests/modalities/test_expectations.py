"""Inputs that violate the model's input spec are corrected if unambiguous, or else rejected."""

import cv2
import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK
from helpers import save_dicom, save_hu, write_disc_table, write_edited_csv, write_short_config
from hospital import copy_with_tags, make_ct_series, save_series, to_nifti
from PIL import Image, ImageOps

from mmlesion import apis
from mmlesion.checkpoint.model_file import read_info
from mmlesion.curation import check
from mmlesion.datasets.phantoms.ct import make_ct_phantom
from mmlesion.datasets.phantoms.mammo import make_mammo_phantom
from mmlesion.datasets.transforms import LoadCT
from mmlesion.errors import InputError
from mmlesion.io.images import volume_files
from mmlesion.io.images.hounsfield import get_non_hu_reason
from mmlesion.io.images.raster import read_pixels, read_raster_shape
from mmlesion.modalities.input_spec import InputSpec
from mmlesion.modalities.mammography.breast import has_lungs, is_negative, reduce_to_breast
from mmlesion.modalities.mammography.loading import read_mammogram

HU = make_ct_phantom(np.random.default_rng(3))[0].round()
BREAST = make_mammo_phantom(np.random.default_rng(1))["MLO"][0]
MEASUREMENT_COLUMNS = ["score", "long_mm", "x_mm", "y_mm", "z_mm"]


@pytest.fixture(scope="module")
def lung_detector():
    return apis.LesionDetector("lung-nodule", amp=False)


@pytest.fixture(scope="module")
def baseline_findings(lung_detector, tmp_path_factory):
    return lung_detector(save_series(make_ct_series(HU), tmp_path_factory.mktemp("usual")))


def write_volume(path, values, unit="mm", scale=1):
    affine = np.diag([scale] * 3 + [1]) @ to_nifti(make_ct_series(HU)).affine
    image = nibabel.Nifti1Image(values.T.astype(np.float32), affine)
    image.header.set_xyzt_units(unit)
    image.to_filename(path)
    return path


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (HU + 1024, "shifted by 1024"),
        (np.where(HU < -990, -2000, HU + 1024), "shifted by 1024"),
        (HU - 1024, "twice"),
        ((HU - HU.mean()) / HU.std(), "z-scored"),
        ((HU.clip(-1000, 400) + 1000) / 1400, "as if scaled"),
        ((HU.clip(-1000, 400) + 1000) * 255 / 1400, "8 bits"),
        (np.abs(HU + 1000) * 0.6, "MR scanner"),
    ],
)
def test_non_hu_values_are_rejected(lung_detector, tmp_path, values, cause):
    with pytest.raises(InputError, match=f"not HU: .*{cause}"):
        lung_detector(write_volume(tmp_path / "a.nii", values))
    with pytest.raises(InputError, match="not HU"):
        lung_detector(values.astype(np.float32), spacing_mm=1.25)


@pytest.mark.parametrize(
    ("values", "field_mm"),
    [
        (np.where(HU < -500, HU, -1000), 300),
        (np.where(HU > -100, HU + 300, HU), 300),
        (np.where(HU > 300, 30_000, HU), 300),
        (np.where(HU < -990, -3024, HU), 300),
        (HU.clip(-160, 240), 300),
        (np.random.default_rng(0).normal(110, 15, 999), 40),
    ],
    ids=["lung only", "contrast", "metal", "padded", "clipped", "inside a liver"],
)
def test_valid_hu_values_pass_check(values, field_mm):
    assert get_non_hu_reason(values.ravel(), field_mm) is None


@pytest.mark.parametrize("max_value", [1, 255])
def test_scaled_volume_runs_with_hu_range(lung_detector, baseline_findings, tmp_path, max_value):
    path = write_volume(tmp_path / "a.nii", (HU.clip(-1000, 400) + 1000) * max_value / 1400)
    findings = lung_detector(path, hu_range=(-1000, 400))
    np.testing.assert_allclose(
        findings[MEASUREMENT_COLUMNS[:2]], baseline_findings[MEASUREMENT_COLUMNS[:2]], atol=0.05
    )


@pytest.mark.parametrize("name", ["a.mha", "a.mhd", "a.nrrd", "a.nhdr"])
def test_metaimage_and_nrrd_findings_match_dicom(lung_detector, baseline_findings, tmp_path, name):
    image = SimpleITK.ReadImage(write_volume(tmp_path / "a.nii", HU))
    (directory := tmp_path / "in").mkdir()
    SimpleITK.WriteImage(
        SimpleITK.PermuteAxes(image, [1, 0, 2]), directory / name, useCompression=name == "a.mha"
    )
    result = apis.detect(lung_detector, [directory], tmp_path / "out")
    np.testing.assert_allclose(
        result.lesions[MEASUREMENT_COLUMNS], baseline_findings[MEASUREMENT_COLUMNS], atol=1e-3
    )
    assert set(result.inputs["status"]) == {"done"}


@pytest.mark.parametrize(("unit", "scale"), [("mm", 0.001), ("meter", 1), ("mm", 0.06)])
def test_implausible_length_unit_is_rejected(lung_detector, tmp_path, unit, scale):
    with pytest.raises(InputError, match="unit is wrong"):
        lung_detector(write_volume(tmp_path / "a.nii", HU, unit, scale))


def test_other_body_part_is_skipped_unless_overridden(
    lung_detector, baseline_findings, tmp_path, write_csv
):
    head = save_series(
        copy_with_tags(make_ct_series(HU), BodyPartExamined="HEAD"), tmp_path / "head"
    )
    for source in head, write_csv("image\nhead/0"):
        with pytest.raises(InputError, match=r"body part is the head.*--body-part chest"):
            lung_detector(source)
    assert lung_detector(head, body_part="chest")["score"].equals(baseline_findings["score"])
    assert len(
        lung_detector(
            save_series(
                copy_with_tags(make_ct_series(HU), BodyPartExamined="CHESTABDPELVIS"),
                tmp_path / "c",
            )
        )
    )


def test_model_requires_metadata_of_training_images(tmp_path, mmlesion):
    data = write_disc_table(tmp_path, ["train", "train", "test"])
    table_without_spacing = write_edited_csv(
        data, "bare.csv", lambda rows: rows.drop(columns="spacing_mm")
    )
    config = write_short_config(tmp_path)
    model = apis.train(config, data, work_dir=tmp_path / "run")
    assert read_info(model).expects == InputSpec((0.7, 0.7), in_hu=True)
    assert "row 4" in mmlesion.expect_error("test", config, model, "--data", table_without_spacing)
    detector = apis.LesionDetector(model, threshold=0)
    with pytest.raises(InputError, match="no pixel size and no HU range"):
        detector(np.eye(48, dtype=np.uint8))
    assert detector(table_without_spacing, spacing_mm=0.7)["score"].equals(detector(data)["score"])
    model_without_spacing = apis.train(config, table_without_spacing, work_dir=tmp_path / "bare")
    assert len(apis.LesionDetector(model_without_spacing, threshold=0)(table_without_spacing))


def test_inapplicable_option_is_rejected(lung_detector, tmp_path):
    directory = save_series(make_ct_series(HU), tmp_path / "ct")
    for options in {"spacing_mm": 0.5}, {"hu_range": (-1000, 400)}, {"slice_interval_mm": 9}:
        with pytest.raises(InputError, match="applies to none"):
            lung_detector(directory, **options)
    with pytest.raises(InputError, match="--hu-range applies to none"):
        apis.LesionDetector("breast-mass")(BREAST, hu_range=(-1000, 400))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda rows: rows.assign(cx=rows["cx"] * 8), "outside"),
        (lambda rows: rows.assign(image_width=96, image_height=96), "annotated at 96 x 96"),
        (lambda rows: rows.assign(spacing_mm=0.0007), "unit is wrong"),
        (lambda rows: rows.assign(**rows[["cx", "cy", "a", "b"]] / 48), "from 0 to 1"),
        (lambda rows: rows.assign(patient=["P0", "P1", "p0"]), "P0 is in train"),
        (lambda rows: rows.assign(image=["0.png", "1.png", "copy.png"]), "different splits"),
    ],
)
def test_train_rejects_data_that_fails_check(tmp_path, mmlesion, edit, cause):
    data = write_edited_csv(write_disc_table(tmp_path, ["train", "train", "test"]), "bad.csv", edit)
    (tmp_path / "copy.png").write_bytes((tmp_path / "0.png").read_bytes())
    command = "train", write_short_config(tmp_path), "--data", data, "--work-dir", tmp_path / "run"
    assert cause in mmlesion.expect_error(*command)
    assert not (tmp_path / "run").exists()
    try:
        assert cause in " ".join(check(data).errors)
    except InputError as error:  # no row is left to check
        assert cause in str(error)


def test_table_contradicting_header_fails_check(tmp_path, write_csv):
    save_series(make_ct_series(HU[:1]), tmp_path)
    assert (
        "contradicts" in check(write_csv("image,spacing_mm,x1,y1,x2,y2\n0,2.5,1,1,9,9")).errors[0]
    )
    assert not check(write_csv("image,spacing_mm,x1,y1,x2,y2\n0,1.23,1,1,9,9")).errors


def test_model_rejects_other_modality(lung_detector, mammo_phantoms, tmp_path, write_csv, mmlesion):
    command = "test", "ellipse_rcnn_slim_scan", "lung-nodule", "--work-dir", tmp_path / "w"
    assert "it is mammography" in mmlesion.expect_error(*command, "--data", mammo_phantoms)
    breast = apis.LesionDetector("breast-mass")
    save_series(make_ct_series(HU[:1]), tmp_path)
    for source in write_csv("image,view\n0,ML"), save_hu(tmp_path / "ct.png", HU[2].clip(max=400)):
        with pytest.raises(InputError, match="this model is for mammography"):
            breast(source)


def test_inverted_mammogram_gives_same_findings(tmp_path):
    detector = apis.LesionDetector("breast-mass", amp=False, threshold=0.1)
    expected = detector(BREAST)[["score", "cx", "cy"]]
    mislabeled_path = save_dicom(
        tmp_path / "a", 255 - BREAST, Modality="MG", WindowCenter=128, WindowWidth=256
    )
    for source in 255 - BREAST, mislabeled_path:
        np.testing.assert_allclose(detector(source)[list(expected)], expected, atol=0.02)
    assert (
        "inverted"
        in apis.detect(detector, [mislabeled_path], tmp_path / "out").inputs["reason"].item()
    )


@pytest.mark.parametrize("noise", [0, 0.03])
def test_dense_breast_filling_detector_is_not_inverted_or_flipped(noise):
    y, x = np.mgrid[:300, :240]
    tissue = np.random.default_rng(0).normal(0.95, noise, x.shape).clip(0, 1)
    for radius in 250, 270, 400:
        image = (tissue * (np.hypot(x / radius, (y - 150) / (radius - 60)) < 1)).astype(np.float32)
        assert (is_negative(image), has_lungs(image)) == (False, False)
        assert reduce_to_breast(image, 300)["matrix"][0, 0] == 1


@pytest.mark.parametrize("rotation_count", [1, 2, 3])
def test_chest_wall_on_any_edge_is_normalized(rotation_count):
    image = BREAST.astype(np.float32) / 255
    size = max(image.shape)
    upright, rotated = (
        reduce_to_breast(x, size) for x in (image, np.rot90(image, rotation_count).copy())
    )
    displayed = rotated["pixels"][
        :: -1 if rotation_count == 2 else 1
    ]  # the model is trained with vertical flips
    np.testing.assert_array_equal(displayed, upright["pixels"])
    x, y, _ = np.linalg.solve(rotated["matrix"], [20.5, 30.5, 1]).astype(int)
    assert int(np.rot90(BREAST, rotation_count)[y, x]) * 257 == rotated["pixels"][30, 20]


@pytest.mark.parametrize("name", ["cbis800", "cesm"])
def test_real_mammograms_pass_input_checks(get_real_dataset, name):
    paths = sorted((get_real_dataset(name) / "images").iterdir())[::8]
    images = [read_pixels(path).astype(np.float32) / 255 for path in paths]
    assert not any(is_negative(image) or has_lungs(image) for image in images)
    assert all(reduce_to_breast(image, 128)["matrix"][0, 0] for image in images)
    assert np.mean([is_negative(1 - image) for image in images]) > 0.97


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_exif_orientation_is_applied(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(BREAST[:40, :64]).save(path := tmp_path / f"a{suffix}", exif=exif)
    displayed = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    np.testing.assert_array_equal(read_pixels(path), displayed)
    assert read_raster_shape(path) == displayed.shape == ((64, 40) if orientation > 4 else (40, 64))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_rgb_image_keeps_16_bit_depth(tmp_path, name):
    grayscale = (HU[0] + 32768).astype(np.uint16)
    cv2.imwrite(tmp_path / name, np.dstack([grayscale] * 3))
    np.testing.assert_array_equal(read_pixels(tmp_path / name), grayscale)
    cv2.imwrite(tmp_path / name, np.dstack([grayscale, grayscale + 1, grayscale]))
    with pytest.raises(InputError, match="channels that differ"):
        read_pixels(tmp_path / name)


def test_ddsm_digitizers_calibrate_to_same_image(tmp_path):
    density = 3 - 2.9 * BREAST / 255
    stored = {"DBA": 10 ** (4.80662 - 1.07553 * density), "LUMISYS": 4096.99 - 1009.01 * density}
    displayed = []
    for digitizer, values in stored.items():
        Image.fromarray(values.round().astype(np.uint16)).save(tmp_path / "a.png")
        displayed.append(read_mammogram(tmp_path / "a.png", digitizer)[0])
    np.testing.assert_allclose(*displayed, atol=0.005)
    Image.fromarray(BREAST.astype(np.uint16) * 257).save(tmp_path / "a.png")  # already calibrated
    assert np.array_equal(*(read_mammogram(tmp_path / "a.png", name)[0] for name in ("DBA", "")))


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "slices_first.nii"])
def test_training_decodes_volume_once_in_any_read_order(tmp_path, monkeypatch, name):
    image = SimpleITK.ReadImage(write_volume(tmp_path / "plain.nii", HU))
    paths = [tmp_path / f"{index}{name}" for index in range(2)]
    for path in paths:
        SimpleITK.WriteImage(
            SimpleITK.PermuteAxes(image, [2, 0, 1]) if "first" in name else image, path
        )
    decoded = []
    load = volume_files.load_layers
    monkeypatch.setattr(
        volume_files, "load_layers", lambda path: decoded.append(path) or load(path)
    )
    for index in range(len(HU)):
        for path in paths:
            sample = LoadCT()({"img_path": str(path), "slice": index})
            np.testing.assert_array_equal(sample["img"][..., 0], HU[index])
    assert decoded == paths


def test_check_reports_all_invalid_rows(tmp_path, mmlesion, browser_page):
    rows = pd.read_csv(write_disc_table(tmp_path, ["train"] * 12)).astype(object)
    rows.loc[[1, 2], "cx"] = 500
    rows.loc[3, "a"] = "wide"
    rows.loc[4, "b"] = -1
    rows.loc[5, "image"] = "<b>=lost.png"
    rows.loc[6, "b"] = 0.4
    rows.loc[7, "spacing_mm"] = 700
    (tmp_path / "8.png").write_bytes(b"")
    rows.to_csv(data := tmp_path / "bad.csv", index=False)
    out = tmp_path / "out"
    assert "row 5" in mmlesion.expect_error("check", data, "--out", out)
    problems = pd.read_csv(out / "problems.csv").set_index("row").sort_index()
    assert problems["image"].to_dict() == (rows["image"][1:9].set_axis(range(3, 11))).to_dict()
    words = ["outside", "outside", "number", "positive", "disk", "short", "unit", "complete"]
    assert all(word in reason for word, reason in zip(words, problems["reason"], strict=True))
    browser_page.goto((out / "problems.html").as_uri())
    assert browser_page.locator("figure").count() == 6
    assert browser_page.locator(".problems li").count() == 8
    assert "<b>=lost.png" in browser_page.inner_text("body")


def test_check_summary_and_page_mask_patient_name(tmp_path, write_csv, mmlesion):
    save_series(make_ct_series(HU[:1]), tmp_path / "Erika Müller")
    data = write_csv("image,x1,y1,x2,y2\nErika Müller/0,900,1,909,9")
    mmlesion._run_command(["check", data, "--out", tmp_path / "out"], 1)
    texts = [(tmp_path / "out" / name).read_text() for name in ("check.txt", "problems.html")]
    assert all("*** ***/0" in text and "Erika" not in text for text in texts)
