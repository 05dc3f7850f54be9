"""Modality selection for tables, and third-party modalities."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, save_dicom, write_disc_table, write_edited_csv

from mmlesion import apis
from mmlesion.errors import InputError
from mmlesion.io import read_lesions
from mmlesion.modalities import MODALITIES, Modality, apply_modality, get_modality


@pytest.fixture
def radiography(monkeypatch):
    monkeypatch.setattr(MODALITIES, "_modalities", dict(MODALITIES._modalities))

    @MODALITIES.register_module()
    class Radiography(Modality):
        name = "DX"

    return MODALITIES.get("DX")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, "CT"),
        ({"view": "PA"}, "CT"),
        ({"view": "axial"}, "CT"),
        ({"view": "cc"}, "MG"),
        ({"view": "XCCL"}, "MG"),
        ({"view": "MLO SPOT"}, "MG"),
        ({"view": "UNKNOWN"}, "MG"),
        ({"modality": " mg "}, "MG"),
        ({"modality": "Mammography", "view": "top"}, "MG"),
        ({"modality": "ct", "view": "CC"}, "CT"),
        ({"modality": "FFDM", "view": "CC"}, "MG"),
    ],
)
def test_column_takes_precedence_over_view(tmp_path, columns, expected):
    pd.DataFrame({"image": ["a.png"]} | columns).to_csv(tmp_path / "lesions.csv", index=False)
    assert get_modality(read_lesions(tmp_path)).name == expected


def test_dicom_tag_selects_modality(tmp_path, write_csv, radiography):
    for code in "MG", "DX":
        save_dicom(tmp_path / f"{code}.dcm", np.ones((8, 8)), Modality=code)
        assert get_modality(read_lesions(write_csv(f"image\n{code}.dcm"))).name == code


def test_pa_view_is_not_planned_or_accepted_as_mammogram(tmp_path):
    data = write_edited_csv(
        write_disc_table(tmp_path, ["train"] * 3), "pa.csv", lambda rows: rows.assign(view="PA")
    )
    assert "mammo" not in apis.plan(data)
    with pytest.raises(InputError, match="PA or AP views"):
        apply_modality(read_lesions(data), MODALITIES.get("MG"))


def test_mixed_table_is_rejected_for_planning(tmp_path):
    data = write_disc_table(tmp_path, ["train"] * 2)
    with pytest.raises(InputError, match="both CT and mammography"):
        apis.plan(
            write_edited_csv(data, "mixed.csv", lambda rows: rows.assign(modality=["CT", "MG"]))
        )


def test_registered_modality_trains_and_detects_on_dicom(tmp_path, radiography):
    rng = np.random.default_rng(0)
    for index in range(4):
        pixels = rng.integers(0, 4000, (96, 80))
        uids = {"StudyInstanceUID": f"1.2.{index}", "SeriesInstanceUID": f"1.3.{index}"}
        save_dicom(
            tmp_path / f"in/{index}.dcm", pixels, Modality="DX", PixelSpacing=[0.5, 0.5], **uids
        )
    save_dicom(tmp_path / "other/breast.dcm", pixels, Modality="MG")
    rows = {"image": [f"in/{index}.dcm" for index in range(4)], "patient": list("abcd")}
    rows |= {"split": "train", "view": "PA", "x1": 20, "y1": 20, "x2": 36, "y2": 32}
    pd.DataFrame(rows).to_csv(data := tmp_path / "lesions.csv", index=False)
    (tmp_path / "plan.py").write_text(apis.plan(data))
    config = apis.load_config(
        tmp_path / "plan.py", {"train_cfg.max_epochs": 1, "train_cfg.epoch_steps": 1}
    )
    detector = apis.LesionDetector(apis.train(config, data, work_dir=tmp_path / "run"), threshold=0)
    result = apis.detect(detector, [tmp_path / "in", tmp_path / "other"], tmp_path / "out")
    assert result.inputs["status"].tolist() == ["done"] * 4 + ["skipped"]
    assert result.inputs["reason"].iloc[-1] == "it is mammography, and this model is for DX"
    np.testing.assert_allclose(result.lesions["long_mm"], result.lesions["a"], rtol=1e-4)
    assert len(list((tmp_path / "out/sr").iterdir())) == 4


def test_only_modalities_compare_modality_names():
    pattern = re.compile(
        r"""(==|!=| in) \(?["'](CT|MG|mammography)["']|isinstance\(.*(CT|Mammography)\)"""
    )
    files = [path for path in (ROOT / "mmlesion").rglob("*.py") if "modalities" not in path.parts]
    assert len(files) > 100
    assert [path.name for path in files if pattern.search(path.read_text())] == [
        "nnunet.py"  # the name of a channel in dataset.json
    ]
