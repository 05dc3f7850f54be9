"""Publication-ready tables and plots."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import run_subprocess, save_hu
from hypothesis import given
from hypothesis import strategies as st

from mmlesion.evaluation import HitRule, analyse, score_tables
from mmlesion.evaluation.bootstrap import Bootstrap, compute_p_value
from mmlesion.io import read_lesions, read_predictions

LESION_COUNT = 20
NAMES = ["λ ≥ 1", "a_very_long_name/with_folders_and_100%_#{odd}_signs_Ж漢é"]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Write tables in which lesion n is 10 + n px wide.

    ``weak`` detects the first 8 lesions, and ``strong`` all but the last.
    """
    directory = tmp_path_factory.mktemp("citing")
    sides = 10 + np.arange(LESION_COUNT)
    annotations = pd.DataFrame(
        {"image": [f"{n}.png" for n in range(LESION_COUNT)], "x1": 5, "y1": 5}
    )
    annotations = annotations.assign(
        x2=5 + sides, y2=5 + sides, patient=np.arange(LESION_COUNT) // 2
    )
    for image in annotations["image"]:
        save_hu(directory / image, np.zeros((64, 64)))
    annotations.assign(site=["x", "y"] * 10).to_csv(directory / "lesions.csv", index=False)
    false_positives = annotations.assign(
        x1=50, x2=60, y1=50, y2=60, score=np.linspace(0.01, 0.273, LESION_COUNT)
    )
    for name, count in ("weak", 8), ("strong", LESION_COUNT - 1):
        hits = annotations[:count].assign(
            x2=annotations["x2"] + 1, score=np.linspace(0.273758, 0.9, count)
        )
        pd.concat([hits, false_positives]).to_csv(directory / f"{name}.csv", index=False)
    (directory / "quoted.csv").write_text("Name;FP;Sensitivity\nTheirs;0,5;0,61\nTheirs;1,2;0,7")
    return directory


@pytest.fixture
def tables(data_directory):
    return read_lesions(data_directory), read_predictions(data_directory / "weak.csv")


def test_all_table_formats_include_scope_and_hit_rule(data_directory, mmlesion, tmp_path):
    subset = pd.read_csv(data_directory / "strong.csv").query("image != '19.png'")
    subset.to_csv(tmp_path / "part.csv", index=False)
    options = "--missing", "skip", "--rates", "1.2", "1.9", "--shape", "box"
    mmlesion("eval", data_directory, tmp_path / "part.csv", *options, "--out", tmp_path / "out")
    for extension in "md", "tex", "csv":
        text = (tmp_path / f"out/comparison.{extension}").read_text()
        assert all(term in text for term in ["PARTIAL", "19 lesions", "box IoU", "0.5, 1, 2 and 4"])
    curve = pd.read_csv(tmp_path / "out/curves.csv")
    assert curve[["true_positives", "false_positives"]].to_numpy()[-2:].tolist() == [
        [19, 0],
        [19, 19],
    ]


def test_comparison_has_names_quoted_rows_significance_and_no_latex_overflow(
    data_directory, mmlesion, tmp_path
):
    files = data_directory / "strong.csv", data_directory / "weak.csv"
    options = "--quoted", data_directory / "quoted.csv", "--by", "site", "--threshold", "0.2"
    output = mmlesion(
        "compare", data_directory, *files, "--names", *NAMES, *options, "--out", tmp_path
    )
    assert re.search(
        r"λ ≥ 1 is better than a_very.* by 0.550 .* is statistically significant", output
    )
    assert re.search(r"Theirs † +\| +\| +0.610 \| +\| +0.700 \|", output)
    assert pd.read_csv(tmp_path / "comparison.csv")["quoted"].tolist() == [0, 0, 1]
    latex = (tmp_path / "comparison.tex").read_text()
    assert "$-$0.550" in latex and r"\textbf{0.950}" in latex and r"\textbf{0.400}" not in latex
    if not shutil.which("pdflatex"):
        pytest.skip("needs LaTeX with booktabs")
    preamble = r"\documentclass{article}\usepackage{booktabs}\setlength{\textwidth}{347pt}"
    (tmp_path / "a.tex").write_text(preamble + r"\begin{document}\input{comparison}\end{document}")
    log = run_subprocess(
        "pdflatex",
        "-halt-on-error",
        "-interaction=nonstopmode",
        "a",
        cwd=tmp_path,
        errors="replace",
    )
    assert r"Overfull \hbox" not in log


def test_quoted_sensitivity_in_percent_is_rejected(data_directory, mmlesion, write_csv):
    quoted = write_csv("name,fp,sensitivity\nTheirs,1,85")
    message = mmlesion.expect_error(
        "compare", data_directory, data_directory / "weak.csv", "--quoted", quoted
    )
    assert "row 2: sensitivity is '85.0'" in message


@given(st.lists(st.floats(0, 1, width=32), min_size=LESION_COUNT + 8, max_size=LESION_COUNT + 8))
def test_formatted_threshold_selects_same_detections(data_directory, values):
    predictions = read_predictions(data_directory / "weak.csv").assign(score=values)
    scores = score_tables(read_lesions(data_directory), predictions)
    for value in values[:8]:
        assert (np.float32(values) >= np.float32(scores.as_text(value))).sum() == sum(
            x >= value for x in values
        )


def test_threshold_rounds_down_no_further_than_next_score(tables):
    assert analyse(score_tables(*tables), resamples=0)["threshold_text"][0] == "0.2737"


def test_bootstrap_f1_and_errors_equal_scoring_duplicated_patients(data_directory):
    tables = read_lesions(data_directory), read_predictions(data_directory / "strong.csv")
    rule = HitRule("box")
    bootstrap = Bootstrap(scores := score_tables(*tables, rule=rule), 3)
    image = scores.lesions.image[scores.matches.best >= 0]
    for n, weights in enumerate(bootstrap.weights):
        copies = []
        for rows in tables:
            patient = bootstrap.patient_indices[rows["image"].str.removesuffix(".png").astype(int)]
            rows = rows.loc[rows.index.repeat(weights[patient])]
            names = rows["image"] + rows.groupby(level=0).cumcount().astype(str)
            copies.append(rows.assign(image=names).reset_index(drop=True))
        copied = score_tables(*copies, rule=rule)
        assert bootstrap.evaluate_threshold(0.2)["f1"][n] == pytest.approx(
            copied.evaluate_threshold(0.2)["f1"]
        )
        assert bootstrap.compute_means(image, scores.errors["iou"])[n] == pytest.approx(
            copied.measurement["iou"]
        )


def test_p_value_matches_normal_distribution():
    differences = np.random.default_rng(0).normal(1.96, 1, 100_000)
    assert (
        compute_p_value(differences)
        == compute_p_value(-differences)
        == pytest.approx(0.05, abs=0.002)
    )
    assert compute_p_value(np.zeros(9)) == 1


def test_misses_are_sorted_by_size_and_plots_use_figure_width(
    data_directory, mmlesion, browser_page, tmp_path
):
    mmlesion(
        "eval",
        data_directory,
        data_directory / "weak.csv",
        "--figure-width",
        "4.8",
        "--out",
        tmp_path,
    )
    browser_page.goto((tmp_path / "report.html").as_uri())
    captions = browser_page.locator("[data-part=misses] figcaption").all_inner_texts()
    assert captions == [
        f"{n}.png: {10 + n} px, never found" for n in range(LESION_COUNT - 1, 7, -1)
    ]
    for figure in (tmp_path / "figures").glob("*.svg"):
        svg = figure.read_text()
        assert 'width="345.6pt"' in svg
        assert min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", svg))) >= 7
    assert "Angle" not in (tmp_path / "figures/shapes.svg").read_text()
    assert json.loads((tmp_path / "scores.json").read_text())["measurement_intervals"]["iou"]


def test_check_writes_cohort_table(get_real_dataset, mmlesion, tmp_path):
    mmlesion("check", get_real_dataset("lidc"), "--out", tmp_path)
    cohort = pd.read_csv(tmp_path / "cohort.csv", index_col=0)
    assert cohort.loc["Images"].tolist() == ["749", "107", "172", "1,028"]
    assert cohort.loc["Patients", "all together"] == "517"


def test_api_results_match_cli_json(data_directory, mmlesion, tmp_path):
    from mmlesion import apis

    files = [data_directory / "strong.csv", data_directory / "weak.csv"]
    options = {"shape": "box", "threshold": 0.2, "by": ["site"]}
    flags = "--shape", "box", "--threshold", 0.2, "--by", "site", "--json"
    result = apis.evaluate(data_directory, files[1], out=tmp_path / "one", **options)
    assert result == json.loads(mmlesion("eval", data_directory, files[1], *flags))
    assert (
        result["mean_sensitivity"] == 8 / LESION_COUNT and (tmp_path / "one/errors.csv").is_file()
    )
    result = apis.compare(data_directory, files, **options)
    assert result == json.loads(mmlesion("compare", data_directory, *files, *flags))
