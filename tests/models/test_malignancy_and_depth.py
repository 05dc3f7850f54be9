"""Two-view attributes of a mass: depth along the nipple axis, and malignancy."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY_TWO_VIEW_CONFIG, write_edited_csv
from PIL import Image
from scipy.stats import mannwhitneyu
from timm import create_model

from mmlesion import apis
from mmlesion.datasets import TwoViewDataset
from mmlesion.io import read_lesions
from mmlesion.modalities import Mammography
from mmlesion.modalities.mammography.breast import reduce_to_breast
from mmlesion.modalities.mammography.nipple import find_pectoral_line
from mmlesion.structures import ViewPairs
from mmlesion.structures.study import Study
from mmlesion.visualization.reports.detection_views import (
    NO_MATCH,
    make_view_table,
    make_view_tiles,
)


def make_oblique_view(degrees):
    """Return a round breast centered at (20, 170), with a pectoral edge tilted by ``degrees``."""
    y, x = np.mgrid[:300, :200]
    image = 0.4 * ((np.hypot(x - 20, y - 170) < 120) | ((x < 100) & (y < 170)))
    return (image + 0.3 * (x < 70 - y * np.tan(np.radians(degrees)))).astype(np.float32)


@pytest.mark.parametrize("degrees", [14, 22, 34])
def test_pectoral_line_angle_is_recovered(degrees):
    assert find_pectoral_line(make_oblique_view(degrees))[1] == pytest.approx(degrees, abs=2)


@pytest.mark.parametrize("step", [1, -1], ids=["upright", "upside down"])
def test_nipple_is_farthest_skin_point_from_pectoral_muscle(step):
    breast = reduce_to_breast(make_oblique_view(20)[::step].copy(), 300)
    nipple, direction = breast["axes"][1]
    expected = np.array([np.cos(np.radians(20)), step * np.sin(np.radians(20))])
    np.testing.assert_allclose(direction, expected, atol=0.03)
    center = (breast["matrix"] @ [20, 170 if step == 1 else 130, 1])[:2]
    np.testing.assert_allclose(nipple, center + 120 * expected, atol=5)


def test_lesion_depth_is_invariant_to_augmentation(mammo_phantoms):
    steps = [{"type": "LoadLesions"}, {"type": "LoadMammogram", "size": 160}]
    augmentation = {
        "type": "RandomBreastAffine",
        "stretch": 1.1,
        "rotate": 8,
        "shear": 0.1,
        "flip": 0.5,
    }
    depths = []
    for augmentations in [], [augmentation], [augmentation]:
        dataset = TwoViewDataset(
            data=mammo_phantoms,
            split="all",
            pipeline=[*steps, *augmentations, {"type": "PackLesionInputs"}],
        )
        np.random.seed(len(depths))
        samples = [view["data_samples"] for view in dataset[int(dataset.has_lesion.argmax())]]
        centers = torch.stack(
            [sample.gt_instances.bboxes.centers[:1] for sample in samples]
        ).float()
        depths.append(ViewPairs.create(samples, 0, "cpu").depths_of(centers))
    assert (depths[0] > 0).all()
    torch.testing.assert_close(
        torch.stack(depths[1:]), torch.stack(depths[:1] * 2), atol=0.01, rtol=0
    )


def test_out_of_bounds_target_is_dropped_with_identity_and_pathology(mammo_phantoms, tmp_path):
    row = read_lesions(mammo_phantoms).iloc[0]
    table = pd.DataFrame(
        {"cx": [-50, 60], "pathology": ["benign", "MALIGNANT"], "lesion_id": [1, 2]}
    )
    table = table.assign(image=row["resolved_path"], view="ML", cy=80, a=5, b=5, angle_deg=0)
    table.to_csv(tmp_path / "t.csv", index=False)
    steps = [
        {"type": "LoadLesions"},
        {"type": "LoadMammogram", "size": 160},
        {"type": "PackLesionInputs"},
    ]
    (view,) = TwoViewDataset(data=tmp_path / "t.csv", split="all", pipeline=steps)[0]
    assert (view["data_samples"].identity, view["data_samples"].malignant) == ([1], [1])


def test_malignancy_is_predicted_only_if_trained(mammo_phantoms, tmp_path):
    config = tmp_path / "c.py"
    config.write_text(TINY_TWO_VIEW_CONFIG + "model.update(roi_head=dict(malignancy_weight=1))")
    labeled = write_edited_csv(
        mammo_phantoms, "labelled.csv", lambda rows: rows.assign(pathology="malignant")
    )
    predictions = {}
    for name, data in ("with", labeled), ("without", mammo_phantoms):
        model = apis.train(config, data, work_dir=tmp_path / name)
        predictions[name] = apis.LesionDetector(model, threshold=0)(mammo_phantoms)
    assert "malignancy" not in predictions["without"]
    assert predictions["with"]["malignancy"].between(0.5, 1).all()
    assert (predictions["with"].groupby("lesion_id")["malignancy"].std().dropna() < 1e-6).all()


def test_auc_matches_mann_whitney_over_lesions(write_csv, mmlesion):
    rng = np.random.default_rng(0)
    malignant = rng.random(40) < 0.5
    probabilities = (rng.random((40, 2)) / 2 + 0.2 * malignant[:, None]).round(1)
    annotations = ["image,patient,side,view,lesion_id,pathology,x1,y1,x2,y2"]
    predictions = ["image,score,malignancy,x1,y1,x2,y2"]
    for n, pathology in enumerate(np.where(malignant, "Malignant", "BENIGN_WITHOUT_CALLBACK")):
        for view, probability in zip(["CC", "MLO"], probabilities[n], strict=True):
            annotations.append(f"{n}{view},P{n},L,{view},1,{pathology},5,5,20,20")
            predictions.append(f"{n}{view},0.9,{probability},{'5,5,20,20' if n else '50,50,60,60'}")
    files = write_csv("\n".join(annotations)), write_csv("\n".join(predictions), "found.csv")
    result = json.loads(mmlesion("eval", *files, "--json"))["malignancy"]
    means, is_malignant = probabilities[1:].mean(1), malignant[1:]
    expected = mannwhitneyu(means[is_malignant], means[~is_malignant]).statistic
    assert result["auc"] == pytest.approx(expected / is_malignant.sum() / (~is_malignant).sum())
    assert (result["lesions"], result["found"]) == (40, 39)
    assert result["auc_interval"][0] < result["auc"] < result["auc_interval"][1]
    assert "AUC" in mmlesion("eval", *files)


def test_view_pair_report_has_one_entry_per_lesion(tmp_path):
    records = []
    for view in "CC", "MLO":
        Image.fromarray(np.uint8(255 * make_oblique_view(20))).save(
            path := tmp_path / f"{view}.png"
        )
        records.append(Mammography().make_record(path, view=view, side="R"))
    findings = pd.DataFrame({"lesion_id": ["c-1", "c-2", "c-1"], "cx": [60, 90, 70], "score": 0.5})
    findings = findings.assign(
        image=[records[n]["image"] for n in (0, 1, 1)], cy=150, a=9, b=6, angle_deg=0
    )
    findings = findings.assign(x1=findings["cx"] - 9, x2=findings["cx"] + 9, y1=144, y2=156)
    study = Study("MG", records)
    overview, tiles = make_view_tiles(study, findings, 12)
    assert [panel.title for panel in overview.panels] == ["R CC", "R MLO"]
    scale = overview.panels[0].picture.width / 200
    assert [link[:4] for link in overview.links] == [
        pytest.approx(np.array([69, 150, 261, 150]) * scale, abs=1)
    ]
    assert [[panel.note for panel in tile.panels] for tile in tiles] == [["", ""], [NO_MATCH, ""]]
    assert [row[3] for row in make_view_table(study, findings, [])] == [
        "Views",
        "linked in both views",
        NO_MATCH,
    ]


def test_fine_tuning_pretrained_model_downloads_nothing(mammo_phantoms, tmp_path, monkeypatch):
    def create_offline_model(name, *, pretrained, **options):
        assert not pretrained
        return create_model(name, **options)

    monkeypatch.setattr("timm.create_model", create_offline_model)
    options = {
        "train_cfg.max_epochs": 1,
        "train_cfg.epoch_steps": 1,
        "val_dataloader.num_workers": 0,
    }
    options |= {
        "train_dataloader.num_workers": 0,
        "preprocessing.size": 64,
        "optim_wrapper.optimizer.lr": 1e-9,
    }
    cfg = apis.load_config("ellipse_rcnn_convnext_mammo", options)
    model = apis.train(cfg, mammo_phantoms, work_dir=tmp_path, init="breast-mass")
    actual, expected = (
        apis.LesionDetector(source, threshold=0).model.backbone for source in (model, "breast-mass")
    )
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=1e-5, rtol=0)
