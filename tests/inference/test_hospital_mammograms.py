import numpy as np
import pandas as pd
import pydicom
from helpers import save_dicom
from hospital import assert_valid_sr

from mmlesion import apis
from mmlesion.cli import main
from mmlesion.datasets.phantoms.mammo import make_mammo_phantom
from mmlesion.inference.input_discovery import find_studies
from mmlesion.io import BOX
from mmlesion.modalities import MODALITIES

PIXELS = {
    view: pixels for view, (pixels, _) in make_mammo_phantom(np.random.default_rng(1)).items()
}


def write_mammogram(path, side, view, **tags):
    default_tags = {
        "Modality": "MG",
        "PatientID": "1",
        "StudyInstanceUID": "1.2",
        "SeriesInstanceUID": "1.2.3",
    }
    default_tags |= {"ImageLaterality": side, "ViewPosition": view}
    return save_dicom(path, PIXELS.get(view, PIXELS["CC"]), **default_tags | tags)


def test_views_pair_within_one_side_study_and_patient(tmp_path):
    code = pydicom.Dataset()
    code.CodeValue = "399368009"
    for name, side, view, tags in [
        ("lcc1", "L", "CC", {}),
        ("lcc2", "L", "CC", {}),
        ("rcc", "R", "CC", {}),
        ("rmlo", "R", "CC", {"ViewCodeSequence": [code]}),
        ("rml", "R", "ML", {}),
        ("later", "L", "MLO", {"StudyInstanceUID": "1.3"}),
        ("other", "L", "MLO", {"PatientID": "2"}),
        ("raw", "L", "MLO", {"PresentationIntentType": "FOR PROCESSING"}),
    ]:
        write_mammogram(tmp_path / name, side, view, **tags)
    discovery = find_studies([tmp_path], MODALITIES.get("mammography"), {})
    notes = {
        "+".join(path.name for path in study.files): study.notes for study in discovery.studies
    }
    unpaired = dict.fromkeys(  # noqa: RUF024
        ["lcc1", "lcc2", "later", "other"],
        ["ran alone: it has no other view"],
    )
    assert notes == unpaired | {"rcc+rmlo": [], "rml": ["ran alone: its view is ML"]}
    assert [(path.name, reason[:20]) for path, _, reason in discovery.unused] == [
        ("raw", "it is FOR PROCESSING")
    ]


def test_view_gets_millimeters_only_with_pixel_spacing(tmp_path):
    write_mammogram(tmp_path / "in/cc", "L", "CC", ImagerPixelSpacing=[0.5, 0.5])
    write_mammogram(tmp_path / "in/mlo", "L", "MLO")
    assert (
        main(
            [
                "detect",
                "breast-mass",
                str(tmp_path / "in"),
                "--out",
                str(tmp_path / "out"),
                "--threshold",
                "0",
            ]
        )
        == 0
    )
    findings = pd.read_csv(tmp_path / "out/lesions.csv")
    cc, mlo = (findings[findings["view"] == view] for view in ("CC", "MLO"))
    np.testing.assert_allclose(cc["long_mm"], cc["a"], atol=1e-4)
    assert (len(cc) > 0, len(mlo) > 0, mlo["long_mm"].count(), set(findings["paired"])) == (
        True,
        True,
        0,
        {1},
    )
    assert_valid_sr(*tmp_path.glob("out/sr/*"), len(findings))


def test_real_views_pair_and_match_monochrome1_copy(get_real_dataset, tmp_path):
    directory, detector = (
        get_real_dataset("dicom") / "mg",
        apis.LesionDetector("breast-mass", threshold=0),
    )
    (tmp_path / "in").mkdir()
    for index, path in enumerate(sorted(directory.iterdir())):
        dataset = pydicom.dcmread(path)
        dataset.decompress()
        dataset.set_pixel_data(65535 - dataset.pixel_array, "MONOCHROME1", 16)
        dataset.save_as(tmp_path / "in" / str(index))
    baseline, inverted = (detector(source) for source in (directory, tmp_path / "in"))
    assert len(baseline) > 10
    assert baseline["attended_image"].notna().all()
    np.testing.assert_allclose(inverted[[*BOX, "score"]], baseline[[*BOX, "score"]], atol=1e-2)
    findings = apis.detect(detector, [directory], tmp_path / "out").lesions
    for report, view in zip(sorted(tmp_path.glob("out/sr/*")), ("CC", "MLO"), strict=True):
        assert_valid_sr(report, (findings["view"] == view).sum())
