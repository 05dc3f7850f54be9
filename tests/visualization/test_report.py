import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import save_hu
from PIL import Image

from mmlesion.cli import main
from mmlesion.io import ELLIPSE, read_lesions, select_split, write_table
from mmlesion.modalities import make_image_records
from mmlesion.visualization.panels import read_display_image

NAME, VALUE = '<img src=x onerror=alert(1)>".png', "</script><script>alert(2)</script>$\\frac$"
SHAPE = dict(zip(ELLIPSE, [30, 30, 10, 5, 0], strict=True))


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    names = [NAME, "b.png", "c.png", "d.png"]
    for name in names:
        save_hu(directory / name, np.zeros((64, 64)))
    annotations = pd.DataFrame([SHAPE, SHAPE, SHAPE, {}]).assign(
        image=names, site=[VALUE, "x", "x", "x"]
    )
    predictions = pd.DataFrame([SHAPE, SHAPE, SHAPE | {"cx": 50}, SHAPE]).assign(
        image=names, score=[0.9, 0.6, 0.8, 0.5]
    )
    write_table(annotations, directory / "lesions.csv")
    write_table(predictions, directory / "<b>$^$.csv")
    for command, copies in ("eval", 1), ("compare", 2):
        files = [str(directory / "<b>$^$.csv")] * copies
        assert (
            main(
                [command, str(directory), *files, "--by", "site", "--out", str(directory / command)]
            )
            == 0
        )
    return directory


def test_all_plots_are_saved_in_all_formats(report_directory):
    signatures = {"svg": b"<?xml", "pdf": b"%PDF", "png": b"\x89PNG"}
    for name in "froc", "iou", "angles", "bland_altman", "shapes":
        for extension, signature in signatures.items():
            assert (
                (report_directory / f"eval/figures/{name}.{extension}")
                .read_bytes()
                .startswith(signature)
            )
    assert Image.open(report_directory / "eval/figures/froc.png").width == 3.5 * 300
    assert b"/Type3" not in (report_directory / "eval/figures/froc.pdf").read_bytes()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
@pytest.mark.parametrize("command", ["eval", "compare"])
def test_browser_slider_updates_counts_and_markup_is_escaped(report_directory, command):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page, error_events, requested_urls = browser.new_context(offline=True).new_page(), [], []
        for event in "dialog", "pageerror", "console":
            page.on(event, lambda event_data: error_events.append(event_data))
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(report_url := (report_directory / command / "report.html").as_uri())
        if command == "compare":
            page.click("summary")
        run = page.locator(".explorer").first

        def press_key_and_read_state(key):
            run.locator("input").press(key)
            counts = [
                run.locator(f"[data-part={name}]").inner_text()
                for name in ("threshold", "tp", "fn", "fp")
            ]
            return counts, [
                run.locator(f"[data-part={name}] figure:visible").count()
                for name in ("hits", "misses", "false")
            ]

        assert press_key_and_read_state("Home") == (["0.900", "1", "2", "0"], [1, 2, 0])
        assert press_key_and_read_state("ArrowRight") == (["0.800", "1", "2", "1"], [1, 2, 1])
        assert press_key_and_read_state("End") == (["0.500", "2", "1", "2"], [2, 1, 2])
        text = page.inner_text("body")
        assert all(fragment in text for fragment in (NAME, VALUE, "<b>$^$.csv"))
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert (error_events, [url for url in requested_urls if not url.startswith("data:")]) == (
            [],
            [report_url],
        )


def test_display_images_use_table_window(write_csv, tmp_path):
    save_hu(tmp_path / "a.png", [[-175, 50, 275, 900]])
    (record,) = make_image_records(
        read_lesions(write_csv("image,window_min,window_max\na.png,-175,275"))
    )
    assert np.asarray(read_display_image(record).grayscale)[0] == pytest.approx(
        [0, 127.5, 255, 255], abs=0.5
    )


def test_deeplesion_test_set_report_is_under_15_mb(get_real_dataset, tmp_path):
    lesions = select_split(read_lesions(get_real_dataset("deeplesion")), "test")
    on_disk = sorted(get_real_dataset("deeplesion").glob("Images_png/*/*.png"))
    # Map every slice to an image file from the partial download.
    lesions["image_file"] = [
        str(on_disk[n % len(on_disk)]) for n in pd.factorize(lesions["image"])[0]
    ]
    write_table(lesions.drop(columns=["image_width", "image_height"]), tmp_path / "lesions.csv")
    predictions, rng = (
        lesions.loc[lesions.index.repeat(20), ["image", *ELLIPSE]],
        np.random.default_rng(0),
    )
    predictions[["cx", "cy"]] += rng.normal(0, 15, (len(predictions), 2))
    write_table(predictions.assign(score=rng.random(len(predictions))), tmp_path / "found.csv")
    assert main(["eval", str(tmp_path), str(tmp_path / "found.csv"), "--out", str(tmp_path)]) == 0
    page = (tmp_path / "report.html").read_text()
    print(f"report {len(page) / 1e6:.1f} MB")
    assert page.count("data:image/jpeg") > 200
    assert len(page) < 15e6
