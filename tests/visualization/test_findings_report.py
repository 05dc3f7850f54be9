"""Contents of the ``detect`` report."""

import base64
import io
import re

import numpy as np
import pandas as pd
import pytest
from helpers import save_hu
from hospital import copy_with_tags, flip_series, make_ct_series, save_series, to_nifti
from PIL import Image

from mmlesion import apis
from mmlesion.datasets.phantoms.ct import make_ct_phantom
from mmlesion.io.images.patient_names import NameMask


@pytest.fixture(scope="module")
def detector():
    return apis.LesionDetector("lung-nodule")


def make_left_lung_nodule_series():
    """Return three DICOM slices. The patient's left is +x and posterior is +y."""
    y, x = np.mgrid[:128, :128]
    hu = np.where(np.hypot(x - 64, y - 64) < 55, -850, 40)
    lung = np.where(np.hypot(x - 96, y - 80) < 7, 40, hu)
    series = make_ct_series([hu, lung, hu], spacing=(0.7, 0.7))
    for dataset, instance_number in zip(series, [43, 44, 45], strict=True):
        dataset.InstanceNumber = instance_number
    return series


@pytest.mark.parametrize("storage", ["supine", "prone", "RAS", "ASL"])
def test_left_lung_is_displayed_on_right_for_any_orientation(detector, tmp_path, storage):
    series = make_left_lung_nodule_series()
    if storage.isupper():
        to_nifti(series, storage).to_filename(scan := tmp_path / "scan.nii")
    else:
        scan = save_series(
            flip_series(series, -1, -1) if storage == "prone" else series, tmp_path / "scan"
        )
    page = apis.detect(detector, [scan], tmp_path / "out").report.read_text()
    close_up, overview = re.findall(r'aria-label="Finding 1.*?</svg>', page, re.DOTALL)
    # The key slice is the second of the strip, and its outline is relative to it.
    for panel, center, top in (close_up, (80, 80), 160), (overview, (132.7, 110.7), 0):
        outlines = (np.array(text.split(), float) for text in re.findall(r'points="(.*?)"', panel))
        assert pytest.approx(center, abs=4) in [tuple(xy.reshape(-1, 2).mean(0)) for xy in outlines]
        jpeg = base64.b64decode(re.search(r'base64,(.*?)"', panel)[1])
        assert Image.open(io.BytesIO(jpeg)).getpixel((center[0], top + center[1])) > 150
    assert re.findall(r'<text x="(\d+)" y="\d+">([RL])<', overview) == [("11", "R"), ("165", "L")]


def test_finding_shows_instance_number_and_file(detector, tmp_path):
    scan = save_series(make_left_lung_nodule_series(), tmp_path / "scan", "IM{}")
    page = apis.detect(detector, [scan], tmp_path / "out").report.read_text()
    assert re.search(r"<dd>image 44\b.*<dd>IM37</dd>", page)


@pytest.mark.parametrize(
    ("name", "path", "expected"),
    [
        ("Doe^Jane^M", "pacs/DOE_JANE_2020/ct/IM1", "pacs/***_***_2020/ct/IM1"),
        ("Doe^Jane", "janedoe044.dcm", "***044.dcm"),
        ("Müller^Erika", "MUELLER, E/muller/Mu\u0308ller", "***, E/***/***"),
        ("Wu^Li", "liver/WuLi/li_wu", "liver/***/***_***"),
        ("Yamada^Tarou=山田^太郎", "山田太郎様/1", "***/1"),
        ("", "scans/1", "scans/1"),
    ],
)
def test_patient_name_variants_are_masked_in_paths(name, path, expected):
    assert NameMask([name]).mask_path(path) == expected


def test_reports_and_console_omit_patient_name(mmlesion, tmp_path, capsys):
    series = make_left_lung_nodule_series()
    directory = save_series(series, tmp_path / "MUELLER_ERIKA", "Erika{}.dcm")
    (directory / "notes.txt").touch()
    truncated = save_series(
        copy_with_tags(series[:1], PatientName="Roe^Ann", SeriesInstanceUID="1.2"),
        tmp_path / "ann_roe",
    )
    (truncated / "0").write_bytes((truncated / "0").read_bytes()[:-99])
    lines = []
    result = apis.detect(
        apis.LesionDetector("lung-nodule"),
        [directory, truncated],
        tmp_path / "out",
        report_progress=lines.append,
    )
    assert result.inputs["input"].str.contains("MUELLER_ERIKA").sum() == 4
    assert "FAILED" in "".join(lines)

    findings = result.lesions.drop(columns="slice")
    findings.drop(columns=["score", "score_threshold"]).to_csv(tmp_path / "truth.csv")
    findings.to_csv(directory / "found.csv")
    mmlesion("eval", tmp_path / "truth.csv", directory / "found.csv", "--out", tmp_path / "scored")
    for text in *lines, result.report.read_text(), (tmp_path / "scored/report.html").read_text():
        assert not re.search("erika|mueller|ann_|_roe", re.sub(r"base64,[^\"]*", "", text), re.I)


def test_print_layout_shows_all_rows(browser_page, tmp_path):
    hu, _ = make_ct_phantom(np.random.default_rng(3))
    detector = apis.LesionDetector("lung-nodule", threshold=0)
    detector.model.test_cfg.update(proposals=30, nms_pre=99)
    image_path = save_hu(tmp_path / "slice.png", hu[2])
    result = apis.detect(
        detector, [image_path], tmp_path / "out", metadata={"spacing": (1.25, 1.25)}
    )
    assert len(pd.read_csv(tmp_path / "out/lesions.csv")) > 18
    browser_page.goto(result.report.as_uri())
    overflow_script = "box => box.scrollHeight - box.clientHeight"
    assert browser_page.eval_on_selector(".rows", overflow_script) > 0
    browser_page.emulate_media(media="print")
    browser_page.evaluate(
        "document.querySelector('details').open = false; dispatchEvent(new Event('beforeprint'))"
    )
    assert browser_page.eval_on_selector(".rows", overflow_script) == 0
    assert browser_page.locator("tr").last.is_visible()
