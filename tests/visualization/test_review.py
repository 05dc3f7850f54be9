"""Reviewing a scan's findings in the report, and their label maps."""

import re
import shutil
from pathlib import Path

import highdicom
import numpy as np
import pandas as pd
import pytest
import SimpleITK
from chests import PIXEL_MM, make_chest_volume, write_chest_series
from helpers import run_subprocess, write_short_config
from hospital import flip_series, make_ct_series, save_series, to_enhanced_ct, to_nifti
from playwright.sync_api import expect

from mmlesion import apis
from mmlesion.io import read_lesions

SPHERES = [(-110, -50, -12.5, 14), (10, -30, -15, 12), (0, -80, -10, 12)]


@pytest.fixture(scope="module")
def detector():
    return apis.LesionDetector("lung-nodule")


def test_spheres_give_one_finding_per_sphere_with_correct_side(detector, tmp_path):
    result = apis.detect(
        detector, [write_chest_series(tmp_path / "scan", SPHERES)], tmp_path / "out"
    )
    lesions = result.lesions.sort_values("x_mm")
    expected = sorted(SPHERES)
    np.testing.assert_allclose(lesions[["x_mm", "y_mm", "z_mm", "diameter_mm"]], expected, atol=2.6)
    sides = re.findall(r"<dt>Side</dt><dd>(\w+)", result.report.read_text())
    assert [sides[n] for n in lesions.index] == ["Right", "Left", "Left"]


@pytest.mark.parametrize("directory", ["scan", "MUELLER_ERIKA"])
def test_keyboard_decisions_persist_across_reload_and_are_trainable(
    detector, browser_page, tmp_path, directory
):
    result = apis.detect(
        detector, [write_chest_series(tmp_path / directory, SPHERES)], tmp_path / "out"
    )
    assert "MUELLER" not in result.report.read_text()
    page = browser_page
    page.goto(result.report.as_uri())
    view = page.locator(".current .slices svg")
    width = view.bounding_box()["width"]
    start = view.get_attribute("viewBox")
    for key in "ArrowRight", "e":
        page.keyboard.press(key)
    assert view.get_attribute("viewBox") != start and view.bounding_box()["width"] > 2 * width > 500
    for key in "Escape", "a", "r", "r", "u":
        page.keyboard.press(key)
    page.reload()
    assert page.locator(".verdict").all_inner_texts() == ["accepted", "rejected", ""]
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(file := tmp_path / "elsewhere/verdicts.csv")

    table = read_lesions(file)
    accepted, rejected, undecided = result.lesions.itertuples()
    targets = table[table["cx"].notna() & (table["ignore"] == 0)]
    assert set(targets["lesion_id"]) == {accepted.lesion_id}
    assert len(targets) == accepted.last_slice - accepted.first_slice + 1
    assert set(table["lesion_id"][table["ignore"] == 1]) == {undecided.lesion_id}
    negatives = table[["negative_x", "negative_y"]].dropna()
    assert negatives.mean().tolist() == pytest.approx([rejected.cx, rejected.cy], abs=1)
    assert apis.train(write_short_config(tmp_path), file, work_dir=tmp_path / "work").is_file()


@pytest.fixture(scope="module")
def batch(detector, tmp_path_factory):
    """Return the detection result of three scans with three findings each."""
    directory = tmp_path_factory.mktemp("batch")
    for seed in range(3):
        write_chest_series(directory / f"scans/scan{seed}", SPHERES, seed)
    return apis.detect(detector, [directory / "scans"], directory / "out")


def get_decisions(page):
    return page.locator(".verdict").all_text_contents()


def save_decisions(page, path):
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(path)
    return pd.read_csv(path)


def test_keypress_applies_to_visible_finding_after_scroll_and_reload(batch, browser_page):
    page = browser_page
    page.goto(batch.report.as_uri())
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    for key, decision in ("a", "accepted"), ("r", "rejected"):
        expect(page.locator(".finding.current")).to_be_in_viewport()
        index = page.evaluate(
            "[...document.querySelectorAll('.finding')].findIndex(e => e.matches('.current'))"
        )
        expected = get_decisions(page)
        expected[index] = decision
        page.keyboard.press(key)
        assert get_decisions(page) == expected
        assert index >= 6 or key == "r"
        page.reload()


def test_undo_reverts_last_decision_by_keyboard_and_mouse(batch, browser_page):
    page = browser_page
    page.goto(batch.report.as_uri())
    for key in "a", "r", "ArrowUp", "ArrowUp", "r", "u":
        page.keyboard.press(key)
    assert get_decisions(page)[:3] == ["accepted", "rejected", ""]
    page.locator('.review [data-do="u"]').click()
    assert get_decisions(page)[:3] == ["accepted", "", ""]
    page.locator('.finding [data-do="undo"]').first.click()
    assert not any(get_decisions(page))


def test_second_tab_saves_decisions_of_both_tabs(batch, browser_page, tmp_path):
    first, second = browser_page, browser_page.context.new_page()
    for page in first, second:
        page.goto(batch.report.as_uri())
    first.keyboard.press("a")
    expect(second.locator(".verdict").first).to_have_text("accepted")
    for key in "ArrowDown", "a":
        second.keyboard.press(key)
    table = save_decisions(second, tmp_path / "verdicts.csv")
    assert set(table["lesion_id"][table["ignore"] == 0]) == set(batch.lesions["lesion_id"][:2])


def test_enlarged_view_shows_scan_name(batch, browser_page):
    browser_page.goto(batch.report.as_uri())
    for key in "e", *["ArrowDown"] * 3:
        browser_page.keyboard.press(key)
    second_scan = Path(batch.lesions["image"][3]).parent.name
    expect(browser_page.locator(".enlarged .scan-name")).to_contain_text(f"scans/{second_scan}")


def test_decision_keys_depend_on_content_instead_of_path(detector, batch, tmp_path):
    def read_keys(report):
        return re.findall(r'data-key="(\w+)"', report.read_text())

    shutil.copytree(Path(batch.lesions["image"][3]).parent, tmp_path / "moved")
    keys = read_keys(batch.report)
    assert len(set(keys)) == 9
    assert (
        read_keys(apis.detect(detector, [tmp_path / "moved"], tmp_path / "a").report) == keys[3:6]
    )


def test_all_findings_have_image_when_size_limit_is_exceeded(
    detector, browser_page, tmp_path, monkeypatch
):
    monkeypatch.setattr("mmlesion.visualization.reports.detection._MAX_IMAGE_BYTES", 1)
    result = apis.detect(
        detector, [write_chest_series(tmp_path / "scan", SPHERES)], tmp_path / "out"
    )
    browser_page.goto(result.report.as_uri())
    assert browser_page.locator(".finding .slices image").count() == len(result.lesions) == 3


@pytest.mark.parametrize(
    "convert_series", [list, to_enhanced_ct, lambda series: flip_series(series, -1, -1)]
)
def test_seg_is_valid_and_covers_spheres(detector, tmp_path, convert_series):
    scan = save_series(
        convert_series(make_ct_series(make_chest_volume(SPHERES), (PIXEL_MM, PIXEL_MM))),
        tmp_path / "scan",
    )
    lesions = apis.detect(detector, [scan], tmp_path / "out").lesions
    (file,) = (tmp_path / "out/seg").iterdir()
    seg = highdicom.seg.segread(file)
    assert "stacked ellipses" in seg.SeriesDescription
    volume = seg.get_volume(combine_segments=True)
    for segment_number, lesion in enumerate(lesions.itertuples(), 1):
        voxels = np.argwhere(volume.array == segment_number)
        center = volume.map_indices_to_reference(voxels).mean(0)
        assert np.linalg.norm(np.array(SPHERES)[:, :3] - center, axis=1).min() < 2
        assert len(voxels) * np.prod(volume.spacing) == pytest.approx(lesion.volume_mm3, rel=0.15)
    if not shutil.which("dciodvfy"):
        pytest.skip("needs dicom3tools")
    validator_output = run_subprocess(
        "sh", "-c", 'dciodvfy "$0" 2>&1 || true', file, errors="replace"
    )
    assert "Segmentation" in validator_output and "Error" not in validator_output, validator_output


def test_exported_seg_reads_back_as_annotations(detector, tmp_path):
    scan = write_chest_series(tmp_path / "study/scan", SPHERES[:1])
    (lesion,) = apis.detect(detector, [scan], tmp_path / "out").lesions.itertuples()
    shutil.copytree(tmp_path / "out/seg", tmp_path / "study/seg")
    widest = read_lesions(tmp_path / "study").sort_values("a").dropna(subset="a").iloc[-1]
    assert [widest["cx"], widest["cy"]] == pytest.approx([lesion.cx, lesion.cy], abs=0.6)


@pytest.mark.parametrize(("axes", "suffix"), [("RAS", ".nii.gz"), ("ASL", ".nii"), ("LPI", ".mha")])
def test_label_map_uses_volume_grid(detector, tmp_path, axes, suffix):
    to_nifti(make_ct_series(make_chest_volume(SPHERES), (PIXEL_MM, PIXEL_MM)), axes).to_filename(
        tmp_path / "a.nii"
    )
    scan = SimpleITK.ReadImage(tmp_path / "a.nii")
    SimpleITK.WriteImage(scan, file := tmp_path / f"scan{suffix}")
    apis.detect(detector, [file], tmp_path / "out")
    labels = SimpleITK.ReadImage(next((tmp_path / "out/seg").iterdir()))
    statistics = SimpleITK.LabelIntensityStatisticsImageFilter()
    statistics.Execute(labels, scan)  # raises if the grids differ
    centers = sorted(statistics.GetCentroid(label) for label in statistics.GetLabels())
    np.testing.assert_allclose(centers, np.array(sorted(SPHERES))[:, :3], atol=2)
    assert pd.read_csv(tmp_path / "out/lesions.csv")["volume_mm3"].min() > 500


def test_scan_without_lungs_fails(detector, tmp_path):
    hu = make_chest_volume()
    hu[np.abs(hu + 850) < 20] = 40
    scan = save_series(make_ct_series(hu, (PIXEL_MM, PIXEL_MM)), tmp_path / "scan")
    result = apis.detect(detector, [scan], tmp_path / "out")
    assert set(result.inputs["status"]) == {"failed"} and result.lesions.empty
    assert "nothing was searched" in result.inputs["reason"][0]
