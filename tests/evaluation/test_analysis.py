import json
import os

import pandas as pd
import pytest
from helpers import write_tiny_config

from mmlesion.cli import main
from mmlesion.errors import InputError
from mmlesion.io import BOX, ELLIPSE, read_lesions, read_predictions

HEADER = "image,x1,y1,x2,y2"
BOX_A, BOX_B, FP_BOX = "0,0,8,8", "20,20,60,60", "90,90,99,99"


@pytest.fixture
def evaluate_tables(write_csv, capsys):
    def run_eval(annotations, predictions, *options):
        files = [
            source if isinstance(source, os.PathLike) else write_csv(source, f"{n}.csv")
            for n, source in enumerate([annotations, predictions])
        ]
        assert main(["eval", *map(str, [*files, "--json", *options])]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return run_eval


def test_hit_outside_subgroup_is_ignored(evaluate_tables):
    annotations = (
        f"{HEADER},spacing_mm,Site\n1,{BOX_A},1,x\n1,{BOX_B},1,x\n2,{BOX_A},1,y\n3,,,,,1,z"
    )
    predictions = f"{HEADER},score\n1,{BOX_B},0.9\n1,{BOX_A},0.8\n3,{BOX_A},0.7\n2,{BOX_A},0.6"
    result = evaluate_tables(annotations, predictions, "--rates", "0.1", "0.5", "--by", "Site")
    size, site = result["subgroups"]["size"], result["subgroups"]["site"]
    assert {name: group["sensitivity"] for name, group in size.items()} == {
        "under 10 mm": [0.5, 1],
        "30 mm or more": [1, 1],
    }
    assert [(site[name]["lesions"], site[name]["fp_per_image"]) for name in "xyz"] == [
        (2, [0, 0]),
        (1, [0, 0]),
        (0, [0, 1]),
    ]
    counts = [
        result[name]
        for name in ("threshold", "true_positives", "false_positives", "false_negatives")
    ]
    assert counts == [[0.8, 0.6], [2, 3], [0, 1], [1, 0]]


def test_thresholds_depend_only_on_val_split(evaluate_tables, write_csv):
    annotations = f"{HEADER},split\nv,{BOX_A},val\nt,{BOX_A},test\nt,{BOX_B},test"
    val_rows, test_rows = (
        f"v,{BOX_A},0.7\nv,{FP_BOX},0.2",
        f"t,{BOX_A},0.8\nt,{FP_BOX},0.75\nt,{BOX_B},0.5",
    )
    combined = evaluate_tables(
        annotations,
        f"{HEADER},score\n{val_rows}\n{test_rows}",
        "--threshold",
        "val",
        "--rates",
        "1",
    )
    fixed = combined["from_val"]
    assert (
        combined["sensitivity"],
        fixed["threshold"],
        fixed["sensitivity"],
        fixed["fp_per_image"],
    ) == ([1], [0.7], [0.5], [1])
    val_file = write_csv(f"{HEADER},score\n{val_rows}", "val.csv")
    assert (
        evaluate_tables(
            annotations, f"{HEADER},score\n{test_rows}", "--val", val_file, "--rates", "1"
        )
        == combined
    )


def test_per_scan_scoring_counts_lesions_and_false_positives_once(evaluate_tables):
    annotations = f"{HEADER},slice,lesion_id\nv,{BOX_A},3,a\nv,{BOX_A},4,a\nv,{BOX_B},9,b\nw,,,,,0,"
    rows = [
        f"v,{BOX_A},{n},{score}" for n, score in ((2, 0.9), (3, 0.2), (4, 0.3))
    ]  # one finding, on lesion a
    rows += [f"w,{BOX_A},{n},0.8" for n in (5, 6, 7)]  # one false positive
    rows += [f"v,{BOX_B},9,0.5", f"v,{BOX_B},20,0.6"]
    result = evaluate_tables(
        annotations, "\n".join([f"{HEADER},slice,score", *rows]), "--per", "scan"
    )
    assert (result["images"], result["lesions"], result["fp_per_image"]) == (
        2,
        2,
        [0.125, 0.25, 0.5, 1, 2, 4, 8],
    )
    assert (result["sensitivity"], result["threshold"][0]) == ([0.5, 0.5, 0.5, 1, 1, 1, 1], 0.9)
    assert result["mean_sensitivity"] == pytest.approx(5.5 / 7)
    ids = [f"{row},{name}" for row, name in zip(rows, "aaabcdef", strict=True)]
    named = evaluate_tables(
        annotations, "\n".join([f"{HEADER},slice,score,lesion_id", *ids]), "--per", "scan"
    )
    assert named["sensitivity"] == [0.5, 0.5, 0.5, 0.5, 1, 1, 1]


def test_eval_reports_per_breast_and_link_metrics(evaluate_tables):
    breasts = [
        f"{p}{view},{box},{p},L,{view},{name}"
        for p in "pq"
        for view in ("CC", "MLO")
        for box, name in ((BOX_A, 1), (BOX_B, 2))
    ]
    annotations = "\n".join(
        [f"{HEADER},patient,side,view,lesion_id", *breasts, f"rCC,{BOX_A},r,L,CC,1"]
    )
    rows = [
        f"pCC,{BOX_A},x",
        f"pMLO,{BOX_A},x",
        f"pCC,{BOX_B},y",
        f"pMLO,{BOX_B},z",
        f"qCC,{BOX_A},x",
        f"qMLO,{BOX_B},x",
    ]
    result = evaluate_tables(
        annotations,
        "\n".join([f"{HEADER},lesion_id,score", *(f"{row},1" for row in rows), "rCC,,,,,,"]),
    )
    assert (result["sensitivity"][0], result["breasts"]["sensitivity"][0]) == (6 / 9, 2 / 3)
    assert result["links"] == {
        "fp_per_image": 1,
        "pairs": 2,
        "accuracy": 0.5,
        "links": 2,
        "precision": 0.5,
    }
    unlinked = annotations.replace("q,L,CC,1", "q,L,CC,")
    predictions = "\n".join(
        [f"{HEADER},lesion_id,score", *(f"{row},1" for row in rows), "rCC,,,,,,"]
    )
    assert (
        evaluate_tables(unlinked, predictions)["links"]["precision"] == 1
    )  # q's link has no ground truth


COCO = {
    "images": [{"id": 7, "file_name": "x/001.png"}, {"id": 8, "file_name": "x/b.png"}],
    "categories": [{"id": 1, "name": "mass"}, {"id": 2, "name": "cyst"}],
    "annotations": [
        {
            "id": 1,
            "image_id": 7,
            "category_id": 2,
            "bbox": [10, 20, 30, 40],
            "iscrowd": "0",
            "segmentation": [],
        },
        {"id": 2, "image_id": 7, "category_id": 1, "bbox": [70, 70, 9, 9], "iscrowd": 1},
    ],
}


@pytest.mark.parametrize(
    "image", [{"image_id": 7}, {"image_id": 1}, {"image_id": 3, "file_name": "001.png"}]
)
def test_mmdetection_and_ultralytics_coco_results_are_scored(write_csv, evaluate_tables, image):
    annotations = write_csv(json.dumps(COCO), "truth.json")
    assert read_lesions(annotations)[[*BOX, "ignore"]].fillna(0).to_numpy().tolist() == [
        [10, 20, 40, 60, 0],
        [70, 70, 79, 79, 1],
        [0] * 5,
    ]
    predictions = [
        image | {"category_id": label, "bbox": [10, 20, 30, 40], "score": score}
        for label, score in ((1, 0.9), (2, 0.8))
    ]
    result = evaluate_tables(
        annotations,
        write_csv(json.dumps(predictions), "found.json"),
        "--missing",
        "empty",
        "--rates",
        "0.4",
        "0.5",
    )
    assert (result["shape"], result["images"], result["sensitivity"]) == ("box", 2, [0, 1])


def test_ultralytics_rotated_boxes_become_ellipses(write_csv):
    predictions = [
        {
            "image_id": "b",
            "category_id": 1,
            "bbox": [0, 0, 9, 9],
            "rbox": [50, 60, 10, 20, 0.5],
            "score": 1,
        }
    ]
    row = read_predictions(
        write_csv(json.dumps(predictions), "f.json"),
        read_lesions(write_csv(json.dumps(COCO), "t.json")),
    )
    assert row[ELLIPSE].iloc[0].tolist() == pytest.approx([50, 60, 10, 5, 28.648 - 90], abs=1e-3)


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ('[{"image_id": 1, "bbox": [0, 0, 1, 1], "score": 1}]', "ids or their file names"),
        ('[{"image_id": 9, "bbox": [0, 0, 1, 1], "score": 1}]', "row 1: image_id is '9'"),
        ('[{"image_id": "a", "bbox": [0, 0, 1], "score": 1}]', "expected 4 numbers"),
        ('[{"image_id": "a", "bbox": [0, 0, 1, 1]}]', "no score"),
        ('[{"image_id": "a", "bbox": [0, 0, 1, 1], "sc', "is not COCO results"),
        ('{"images": []}', "is not COCO results"),
    ],
)
def test_invalid_coco_results_raise_with_reason(write_csv, predictions, message):
    annotations = write_csv(
        json.dumps({"images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "1.png"}]}),
        "t.json",
    )
    with pytest.raises(InputError, match=message):
        read_predictions(write_csv(predictions, "f.json"), read_lesions(annotations))


def test_coco_export_loads_in_pycocotools_and_round_trips(evaluate_tables, tmp_path):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    header = "image,label,cx,cy,a,b,angle_deg"
    annotations = f"{header},patient,spacing_mm\n2.png,mass,50,50,20,5,40,007,0.5\n"
    annotations += "1.png,cyst,9,9,5,4,0,8,0.5\n3.png,,,,,,,9,0.5"
    predictions = f"{header},score\n2.png,mass,51,50,20,5,42,0.9\n"
    predictions += "1.png,cyst,9,9,5,4,0,0.8\n3.png,mass,9,9,5,4,0,0.1"
    result = evaluate_tables(annotations, predictions, "--coco", tmp_path / "coco")
    files = tmp_path / "coco/annotations.json", tmp_path / "coco/results.json"
    reloaded = evaluate_tables(*files)
    assert reloaded.pop("measurement") == pytest.approx(result.pop("measurement"))
    del reloaded["measurement_intervals"], result["measurement_intervals"]
    assert reloaded == result
    coco = COCO(files[0])
    evaluator = COCOeval(coco, coco.loadRes(str(files[1])), "bbox")
    evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
    assert evaluator.stats[1] == pytest.approx(1)


def write_predictions(write_csv, name, hits):
    rows = (f"{n},{BOX_A if n < hits else FP_BOX},0.5" for n in range(10))
    return str(write_csv("\n".join([f"{HEADER},score", *rows]), name))


def test_compare_groups_seeds_and_computes_paired_differences(write_csv, capsys, tmp_path):
    annotations = str(write_csv("\n".join([HEADER, *(f"{n},{BOX_A}" for n in range(10))])))
    files = {"kl_seed0.csv": 6, "kl_seed1.csv": 8, "l1_50%&_seed0.csv": 9, "n1.csv": 7, "n2.csv": 7}
    paths = [write_predictions(write_csv, name, hits) for name, hits in files.items()]

    def run_compare(*arguments):
        assert main(["compare", annotations, *arguments]) == 0
        return capsys.readouterr().out

    result = json.loads(run_compare(*paths, "--json", "--out", str(tmp_path / "out")))
    assert [(row["name"], row["seeds"]) for row in result["rows"]] == [
        ("kl.csv", 2),
        ("l1_50%&.csv", 1),
        ("n1.csv", 1),
        ("n2.csv", 1),
    ]
    assert (result["rows"][0]["spread"], result["difference"]) == pytest.approx((0.02**0.5, 0.2))
    assert (
        0 <= result["interval"][0] < 0.2 < result["interval"][1]
    )  # no patient has a negative difference
    latex = (tmp_path / "out/comparison.tex").read_text()
    assert r"50\%\&.csv" in latex and r"\textbf{0.900}" in latex
    assert pd.read_csv(tmp_path / "out/comparison.csv")[
        "mean_sensitivity"
    ].tolist() == pytest.approx([0.7, 0.9, 0.7, 0.7])
    assert "0.700 ± 0.141" in run_compare(*paths)
    for pair in paths[3:], paths[:1] * 2:
        same = json.loads(run_compare(*pair, "--json"))
        assert (same["difference"], same["interval"]) == (0, [0, 0])
    assert json.loads(run_compare(*paths[:2], "--json"))["difference"] == pytest.approx(0.2)

    partial_file = str(write_csv(f"{HEADER},score\n0,{BOX_A},1", "part.csv"))
    assert main(["compare", annotations, paths[0], partial_file, "--missing", "skip"]) == 2
    assert "cover different images" in capsys.readouterr().err


def test_folds_propagate_through_split_train_test_and_compare(phantoms, tmp_path, capsys):
    data, config = (
        str(tmp_path / "folds.csv"),
        str(write_tiny_config(tmp_path, "train_cfg['max_epochs'] = 1")),
    )
    assert main(["split", str(phantoms), "--out", data, "--folds", "3"]) == 0
    table, runs = read_lesions(data), [tmp_path / f"run{fold}" for fold in range(3)]
    for fold, run in enumerate(runs):
        assert (
            main(["train", config, "--data", data, "--fold", str(fold), "--work-dir", str(run)])
            == 0
        )
        assert main(["test", config, str(run / "model.safetensors"), "--data", data]) == 0
        tested_images = set(read_predictions(run / "test/predictions.csv")["image"])
        assert tested_images == set(table["image"][table["fold"] == str(fold)])
    capsys.readouterr()
    assert main(["compare", data, *map(str, runs), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["images"], [row["seeds"] for row in result["rows"]]) == (19, [1])
    os.utime(runs[0] / "test/predictions.csv", (0, 0))
    assert main(["compare", data, *map(str, runs)]) == 2
    assert "older than the model" in capsys.readouterr().err
