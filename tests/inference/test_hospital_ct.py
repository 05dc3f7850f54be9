import json
import sys

import numpy as np
import pandas as pd
import pydicom
import pytest
from helpers import SLICE_MODEL, run_subprocess, write_tiny_config
from hospital import (
    PATIENT_NAME,
    assert_valid_sr,
    copy_with_tags,
    flip_series,
    make_ct_series,
    save_series,
    to_enhanced_ct,
    to_nifti,
    transcode_series,
)
from pydicom import uid

from mmlesion import apis
from mmlesion.cli import main
from mmlesion.datasets.phantoms.ct import make_ct_phantom
from mmlesion.errors import InputError
from mmlesion.evaluation.slice_merging import merge_slices
from mmlesion.inference.input_discovery import find_studies
from mmlesion.io import read_lesions, read_predictions
from mmlesion.io.images.ct import CTSlice, read_ct
from mmlesion.io.table.schema import make_table_records
from mmlesion.modalities import MODALITIES

MEASUREMENT_COLUMNS = ["score", "long_mm", "short_mm", "x_mm", "y_mm", "z_mm"]
SYNTAXES = [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless]
SYNTAXES += [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless]
VARIANTS = {
    syntax.keyword: lambda s, syntax=syntax: transcode_series(s, syntax) for syntax in SYNTAXES
}
VARIANTS |= {
    "enhanced": to_enhanced_ct,
    "enhanced and deflated": lambda s: transcode_series(to_enhanced_ct(s), SYNTAXES[1]),
    "prone": lambda s: flip_series(s, -1, -1),
    "feet first": lambda s: flip_series(s, -1, 1),
}


@pytest.fixture(scope="module")
def detector():
    return apis.LesionDetector("lung-nodule", threshold=0)


@pytest.fixture(scope="module")
def phantom():
    hu, nodules = make_ct_phantom(np.random.default_rng(3))
    return make_ct_series(hu), nodules


@pytest.fixture(scope="module", params=["phantom", "real"])
def scan(request, phantom, get_real_dataset, detector, tmp_path_factory):
    series = phantom[0]
    if request.param == "real":
        series = [pydicom.dcmread(path) for path in sorted(get_real_dataset("dicom").glob("ct/*"))]
    findings = detector(save_series(series, tmp_path_factory.mktemp("scan")))
    assert len(findings) > 10
    return series, findings


def assert_same_findings(findings, expected):
    np.testing.assert_allclose(
        findings[MEASUREMENT_COLUMNS][:10], expected[MEASUREMENT_COLUMNS][:10], atol=2e-3
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_findings_are_invariant_to_dicom_storage(scan, detector, tmp_path, variant):
    assert_same_findings(
        detector(save_series(VARIANTS[variant](scan[0]), tmp_path, "IM{}")), scan[1]
    )


@pytest.mark.parametrize("axes", ["LPI", "RAS", "SLA", "PIR"])
def test_findings_are_invariant_to_nifti_axis_order(scan, detector, tmp_path, axes):
    image, path = to_nifti(scan[0], axes), tmp_path / ("a.nii.gz" if axes == "RAS" else "a.nii")
    image.to_filename(path)
    assert_same_findings(findings := detector(path), scan[1])
    voxel = [findings["cx"][0] - 0.5, findings["cy"][0] - 0.5]
    voxel.insert(next(n for n, axis in enumerate(axes) if axis in "SI"), findings["slice"][0])
    assert (image.affine @ [*voxel, 1])[:3] * [-1, -1, 1] == pytest.approx(
        findings.loc[0, MEASUREMENT_COLUMNS[3:]].tolist(), abs=1e-3
    )


def test_detected_nodule_matches_phantom_position_and_size(phantom, tmp_path):
    series, nodules = phantom
    findings = apis.LesionDetector("lung-nodule")(save_series(series, tmp_path))
    cx, cy, a, _, _ = max(nodules, key=lambda nodule: nodule[2])
    position_mm = [-180 + (cx - 0.5) * 1.25, -170 + (cy - 0.5) * 1.25]
    matches = findings[np.hypot(*(findings[["x_mm", "y_mm"]] - position_mm).to_numpy().T) < 2]
    assert len(matches) == 1  # merged across slices
    assert matches["long_mm"].item() == pytest.approx(2 * a * 1.25, rel=0.2)
    assert matches["first_slice"].item() < 2 < matches["last_slice"].item()


def test_lesion_is_measured_on_longest_confident_slice():
    rows = [(0, 10, 4, 0.9), (1, 11, 6, 0.8), (2, 10, 9, 0.4), (2, 60, 5, 0.85), (4, 10, 4, 0.5)]
    findings = pd.DataFrame(rows, columns=["slice", "cx", "a", "score"]).assign(
        cy=0.0, b=3.0, angle_deg=0.0
    )
    lesions = merge_slices(findings.assign(image=""), None).lesions[
        ["slice", "a", "score", "first_slice", "last_slice"]
    ]
    assert lesions.to_numpy().tolist() == [[1, 6, 0.9, 0, 2], [2, 5, 0.85, 2, 2], [4, 4, 0.5, 4, 4]]


def test_slice_order_interval_and_context_derive_from_positions(tmp_path, write_csv):
    heights = [5, 0, 10, 2.5]
    save_series(
        make_ct_series([np.full((8, 6), 10 * z - 1000) for z in heights], (2, 0.5), heights),
        tmp_path / "s",
    )
    (study,) = find_studies([tmp_path / "s"], MODALITIES.get("CT"), {}).studies
    assert (study.volume.interval, study.volume.spacing, study.notes) == (
        2.5,
        (0.5, 2),
        ["a gap of 5 mm after slice 2"],
    )
    assert [read_ct(CTSlice.from_row(row))[0][0, 0, 0] for (row,) in study.batches] == [
        -1000,
        -975,
        -950,
        -900,
    ]
    (row,) = make_table_records(
        read_lesions(write_csv("image\ns/0"))
    )  # positive offsets are caudal
    assert read_ct(CTSlice.from_row(row), [-2.5, 0, 1, 20])[0][0, 0].tolist() == [
        -925,
        -950,
        -960,
        -1000,
    ]


def test_frame_with_duplicate_position_is_read_by_index(tmp_path, write_csv):
    series = make_ct_series([np.full((8, 6), hu) for hu in (100, 200, 300)], heights=[0, 5, 5])
    save_series(to_enhanced_ct(series), tmp_path / "s")  # frame order: second, first, third
    rows = make_table_records(read_lesions(write_csv("image,slice\ns/0,0\ns/0,1\ns/0,2")))
    assert [read_ct(CTSlice.from_row(row))[0][0, 0, 0] for row in rows] == [200, 100, 300]


def run_detect(*arguments, out):
    status = main(["detect", "lung-nodule", *map(str, arguments), "--out", str(out)])
    return status, read_predictions(out / "lesions.csv"), pd.read_csv(out / "inputs.csv")


def test_mixed_directory_is_grouped_and_failed_study_does_not_abort_run(scan, tmp_path, capsys):
    series, directory = scan[0], tmp_path / "in"
    save_series(series, directory, "{}.dcm")
    save_series(copy_with_tags(series[:2], SeriesInstanceUID="1.2.3"), directory, "second{}")
    save_series(copy_with_tags(series[:2], SeriesInstanceUID="1.2.4"), directory / "sub", "cut{}")
    save_series(
        copy_with_tags(series[:1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        directory,
        "scout",
    )
    save_series(copy_with_tags(series[:1], AcquisitionNumber=99), directory, "again")
    save_series(copy_with_tags(series[:1], Modality="MR"), directory, "mr")
    save_series(
        copy_with_tags(series[:1], ImageOrientationPatient=[1, 0, 0, 0, 0, -1]),
        directory,
        "coronal",
    )
    (directory / "sub/cut0").write_bytes((directory / "sub/cut0").read_bytes()[:-999])
    (directory / "<b>notes.txt").write_text("hello")
    (directory / "shot.png").write_bytes(b"")
    before = {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}

    status, lesions, inputs = run_detect(
        directory, "--threshold", "0", out=(out := directory / "results")
    )
    assert (status, len(inputs), lesions["case"].nunique()) == (1, len(before), 2)
    assert_same_findings(lesions[lesions["image"].str.endswith(".dcm")], scan[1])
    unprocessed = inputs[inputs["status"] != "done"]
    reasons = dict(
        zip(
            unprocessed["input"].str.rpartition("/")[2],
            unprocessed["status"] + unprocessed["reason"],
            strict=True,
        )
    )
    expected = {
        "cut0": "failed",
        "cut37": "failed",
        "scout": "localizer",
        "again": "duplicates",
        "mr": "MR",
    }
    expected |= {"coronal": "not axial", "<b>notes.txt": "not DICOM", "shot.png": "among scans"}
    assert {name: word for name, word in expected.items() if word in reasons.pop(name)} == expected
    assert not reasons
    assert before == {path: path.read_bytes() for path in before}
    texts = [
        path.read_text() for path in out.rglob("*") if path.is_file() and path.suffix != ".dcm"
    ]
    assert not any(
        word in text for text in [*texts, *capsys.readouterr()] for word in ("Erika", "Lung_Dx")
    )
    assert "&lt;b&gt;notes" in (out / "report.html").read_text()


def test_rerun_processes_only_new_or_changed_studies(phantom, tmp_path, monkeypatch):
    processed, original = [], apis.LesionDetector.predict_study

    def record_study(self, study, **options):
        processed.append(study.files[0].parent.name)
        if processed == ["a", "b"]:
            raise KeyboardInterrupt
        return original(self, study, **options)

    monkeypatch.setattr(apis.LesionDetector, "predict_study", record_study)
    out = tmp_path / "out"
    directories = [
        save_series(copy_with_tags(phantom[0], SeriesInstanceUID=f"1.{n}"), tmp_path / name)
        for n, name in enumerate("ab")
    ]
    assert main(["detect", "lung-nodule", *map(str, directories), "--out", str(out)]) == 130
    assert not (out / "lesions.csv").exists()
    first = run_detect(*directories, out=out)[1]
    assert run_detect(*directories, out=out)[1].equals(first)
    assert processed == ["a", "b", "b"]
    (directories[0] / "0").write_bytes((directories[0] / "0").read_bytes()[:-9])
    status, lesions, _ = run_detect(*directories, "--threshold", "1", out=out)
    assert (status, processed[3:], len(list(out.glob("sr/*")))) == (1, ["a", "b"], 1)
    assert (len(lesions), lesions["score"].count()) == (1, 0)  # b has no lesion; a has no row


def test_context_slice_change_invalidates_cached_row(phantom, tmp_path, write_csv):
    detector = apis.LesionDetector("lung-nodule", threshold=0)
    detector.pipeline.transforms[0].offsets_mm = [2.5]
    directory, data = save_series(phantom[0], tmp_path / "s"), write_csv("image\ns/37")
    before = apis.detect(detector, [data], tmp_path / "out").lesions
    save_series(
        [*phantom[0][:2], copy_with_tags(phantom[0], RescaleIntercept=-900)[2]], tmp_path / "new"
    )
    (tmp_path / "new/74").replace(directory / "74")
    after = apis.detect(detector, [data], tmp_path / "out").lesions
    assert after["score"].max() != before["score"].max()


def test_output_directory_may_contain_but_not_equal_input_directory(phantom, tmp_path):
    directory = save_series(phantom[0], tmp_path / "ct")
    assert main(["detect", "lung-nodule", str(directory), "--out", str(directory)]) == 2
    assert run_detect(directory, out=tmp_path)[0] == 0


def test_modality_mismatch_and_overwriting_user_files_are_rejected(
    phantom, tmp_path, capsys, write_csv
):
    directory = str(save_series(phantom[0], tmp_path / "ct"))
    assert main(["detect", "breast-mass", directory, "--out", str(tmp_path / "out")]) == 2
    assert "it is CT, and this model is for mammography" in capsys.readouterr().err
    user_table = write_csv("image\na.png")
    assert main(["detect", "lung-nodule", directory, "--out", str(tmp_path)]) == 2
    assert user_table.read_text() == "image\na.png"


def find_content_items(node, name):
    for item in node.get("ContentSequence", ()):
        if "ConceptNameCodeSequence" in item and item.ConceptNameCodeSequence[0].CodeValue == name:
            yield item
        yield from find_content_items(item, name)


@pytest.mark.parametrize(
    ("variant", "threshold"), [(list, "0.2"), (to_enhanced_ct, "0.2"), (list, "1")]
)
def test_sr_is_valid_and_matches_table(scan, tmp_path, variant, threshold):
    _, lesions, _ = run_detect(
        save_series(variant(scan[0]), tmp_path / "in"),
        "--threshold",
        threshold,
        out=tmp_path / "out",
    )
    (path,), lesions = (tmp_path / "out/sr").iterdir(), lesions.dropna(subset="score")
    report = pydicom.dcmread(path)
    groups = list(find_content_items(report, "125007"))
    assert (report.PatientName, len(groups), bool(groups)) == (
        scan[0][0].PatientName,
        len(lesions),
        threshold != "1",
    )
    for group, row in zip(groups, lesions.itertuples(), strict=True):
        (region,) = find_content_items(group, "111030")
        ends = (
            row.cx
            + 1j * row.cy
            + np.array([-row.a, row.a, -1j * row.b, 1j * row.b])
            * np.exp(1j * np.radians(row.angle_deg))
        )
        points = np.array(region.GraphicData)
        assert 0 <= points.min() <= points.max() <= max(scan[0][0].Rows, scan[0][0].Columns)
        if 0 <= ends.view(float).min() <= ends.view(float).max() <= scan[0][0].Rows:
            assert points == pytest.approx(ends.view(float), abs=1e-3)
        axes = [
            next(find_content_items(group, code)).MeasuredValueSequence[0].NumericValue
            for code in ("103339001", "103340004")
        ]
        assert axes == pytest.approx([row.long_mm, row.short_mm], abs=1e-4)
        source, image = (
            region.ContentSequence[0].ReferencedSOPSequence[0],
            pydicom.dcmread(row.image),
        )
        assert source.ReferencedSOPInstanceUID == image.SOPInstanceUID
        if variant is to_enhanced_ct:
            assert source.ReferencedFrameNumber == row.slice + 1
            image = image.PerFrameFunctionalGroupsSequence[
                source.ReferencedFrameNumber - 1
            ].PlanePositionSequence[0]
        assert image.ImagePositionPatient[2] == pytest.approx(row.z_mm)
    assert_valid_sr(path, len(groups))


def test_training_reads_dicom_nifti_and_masks_and_fine_tunes(phantom, write_csv, tmp_path, capsys):
    series = phantom[0]
    save_series(flip_series(series, -1, -1), tmp_path / "s")
    (image := to_nifti(series, "SLA")).to_filename(tmp_path / "v.nii.gz")
    mask = np.zeros(image.shape, np.uint8)
    mask[2, 100:110, 50:70] = 1
    type(image)(mask, image.affine).to_filename(tmp_path / "m.nii.gz")
    data = write_csv(
        "image,slice,mask,x1,y1,x2,y2,label\ns/74,,,178,50,188,70,a\nv.nii.gz,2,m.nii.gz,,,,,b"
    )
    assert read_lesions(data).loc[1, ["x1", "y1", "x2", "y2"]].tolist() == [100, 50, 110, 70]

    from mmlesion.registry import DATASETS

    cfg = apis.load_config("ellipse_rcnn_slim_ct_demo")
    steps = cfg.test_dataloader.dataset.pipeline
    items = DATASETS.build(
        {
            "type": "LesionDataset",
            "data": data,
            "split": "all",
            "pipeline": [steps[n] for n in (0, 3, 1, 2, 4)],
        }
    )
    assert items[0]["inputs"].equal(items[1]["inputs"])
    assert not items[0]["inputs"][0].equal(items[0]["inputs"][2])
    centers = [item["data_samples"].gt_instances.bboxes.centers.tolist() for item in items]
    assert centers[0] == centers[1]

    config = write_tiny_config(
        tmp_path,
        "model = {}\ntrain_cfg.update(max_epochs=1)\noptim_wrapper = dict(optimizer=dict(lr=1e-9))",
    )
    tuned = apis.LesionDetector(
        apis.train(config, data, work_dir=tmp_path / "run", init=SLICE_MODEL), threshold=0
    )
    tuned_weight, initial_weight = (
        detector.model.roi_head.fc.weight for detector in (tuned, apis.LesionDetector(SLICE_MODEL))
    )
    assert (tuned.info.classes, tuned_weight.allclose(initial_weight, atol=1e-5)) == (
        ["a", "b"],
        True,
    )


def test_detect_on_table_matches_test_command(phantoms, tmp_path, capsys):
    run_detect(phantoms, "--threshold", "0", out=tmp_path)
    result = apis.test(
        "ellipse_rcnn_slim_scan", "lung-nodule", phantoms, work_dir=tmp_path / "test", split="all"
    )
    capsys.readouterr()
    assert (
        main(["eval", str(phantoms), str(tmp_path / "lesions.csv"), "--json", "--split", "all"])
        == 0
    )
    assert (
        json.loads(capsys.readouterr().out)["mean_sensitivity"]
        == result.scores.froc.mean_sensitivity
        > 0
    )


@pytest.mark.parametrize("tags", [{"Rows": 20_000, "Columns": 20_000}, {"NumberOfFrames": 10**9}])
def test_limits_are_checked_from_header(phantom, detector, tmp_path, tags):
    with pytest.raises(InputError, match="limit"):
        detector(save_series(copy_with_tags(phantom[0][:1], **tags), tmp_path))


def test_kill_during_write_preserves_old_file(tmp_path):
    code = (
        "import os, sys; from mmlesion.io.files import atomic_write\n"
        "with atomic_write(sys.argv[1]) as part: part.write_text('ha'); os.kill(os.getpid(), 9)"
    )
    (path := tmp_path / "lesions.csv").write_text(PATIENT_NAME)
    run_subprocess("sh", "-c", '"$@" || true', "sh", sys.executable, "-c", code, path)
    assert ([p.name for p in tmp_path.glob("[!.]*")], path.read_text()) == (
        ["lesions.csv"],
        PATIENT_NAME,
    )
