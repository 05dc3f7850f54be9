"""DICOM files as modified by anonymizers, archives and converters."""

import os

import imagecodecs
import numpy as np
import pydicom
import pytest
from formats import make_dicom_item
from helpers import save_dicom
from hospital import assert_valid_sr, copy_with_tags, make_ct_series, save_series
from pydicom import uid
from pydicom.encaps import encapsulate

from mmlesion import apis
from mmlesion.datasets.phantoms.ct import make_ct_phantom
from mmlesion.errors import InputError
from mmlesion.inference.input_discovery import find_studies
from mmlesion.io.images.dicom import read_frame
from mmlesion.io.images.dicom_display import read_dicom
from mmlesion.io.images.series import read_ct_frame
from mmlesion.io.writers import sr
from mmlesion.modalities import MODALITIES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # pydicom warns on invalid values

HU = make_ct_phantom(np.random.default_rng(3))[0].round()
RAMP = np.tile(np.arange(0, 4096, 16, dtype=np.uint16), (9, 1))


@pytest.fixture(scope="module")
def lung_detector():
    return apis.LesionDetector("lung-nodule")


@pytest.fixture(scope="module")
def baseline_scores(lung_detector, tmp_path_factory):
    return lung_detector(save_series(make_ct_series(HU), tmp_path_factory.mktemp("usual")))[
        "score"
    ].tolist()


def make_small_series(heights, start=1, **tags):
    series = copy_with_tags(make_ct_series(np.zeros((len(heights), 4, 4)), heights=heights), **tags)
    for index, dataset in enumerate(series, start):
        dataset.update(
            {"InstanceNumber": index, "SeriesInstanceUID": "1.2", "StudyInstanceUID": "1"} | tags
        )
    return series


def group_files(directory, modality="CT"):
    """Return the first letters of the file names in each study."""
    studies = find_studies([directory], MODALITIES.get(modality), {}).studies
    return sorted("".join(sorted(path.name[0] for path in study.files)) for study in studies)


@pytest.mark.parametrize(
    ("second", "directory", "expected"),
    [
        (make_small_series([1, 3, 5], PatientID="B"), ".", ["aaa", "bbb"]),
        (make_small_series([6, 8, 10], 4, PatientName="Other"), ".", ["aaa", "bbb"]),
        (make_small_series([6, 8, 10]), "other", ["aaa", "bbb"]),
        (make_small_series([1, 3, 5], 4, AcquisitionNumber=2), ".", ["aaa", "bbb"]),
        (make_small_series([1, 3, 5], 4, AcquisitionTime="1201"), ".", ["aaa", "bbb"]),
        (make_small_series([0, 2, 4, 6], 4), ".", ["aaa", "bbbb"]),
        (make_small_series([6, 8, 10], 4, AcquisitionNumber=2), ".", ["aaabbb"]),
        (make_small_series([6, 8, 10], 4), "part two", ["aaabbb"]),
        (make_small_series([4, 6, 8], 4), ".", ["aaabb"]),
    ],
    ids=[
        "id",
        "name",
        "folder",
        "acquisition",
        "time",
        "phase",
        "step and shoot",
        "spread",
        "resent",
    ],
)
def test_study_contains_single_patient_and_acquisition(tmp_path, second, directory, expected):
    save_series(make_small_series([0, 2, 4]), tmp_path, "a{}")
    save_series(second, tmp_path / directory, "b{}")
    assert group_files(tmp_path) == expected


def write_mammogram(path, view, modifier=None, **tags):
    code = make_dicom_item(CodeValue={"CC": "399162004", "MLO": "399368009"}[view])
    code.ViewModifierCodeSequence = [make_dicom_item(CodeValue=modifier)] if modifier else []
    default_tags = {
        "Modality": "MG",
        "PatientID": "1",
        "StudyInstanceUID": "1.2",
        "ImageLaterality": "L",
    }
    return save_dicom(path, RAMP, **default_tags | {"ViewCodeSequence": [code]} | tags)


@pytest.mark.parametrize(
    "tags",
    [
        *({"modifier": code} for code in ("399197002", "399209000", "R-102D7", "399163009", "1")),
        {"ImageType": ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"]},
        {"EstimatedRadiographicMagnificationFactor": 1.8},
    ],
)
def test_special_view_never_replaces_standard_view_in_pair(tmp_path, tags):
    write_mammogram(tmp_path / "a", "CC", **tags)
    write_mammogram(tmp_path / "b", "CC")
    write_mammogram(tmp_path / "c", "MLO")
    assert group_files(tmp_path, "mammography") == ["a", "bc"]


@pytest.mark.parametrize(
    ("tags", "directory", "expected"),
    [
        ({"PatientID": "", "StudyInstanceUID": ""}, ".", ["a", "b"]),
        ({"StudyInstanceUID": ""}, ".", ["a", "b"]),
        ({"PatientID": ""}, "other", ["a", "b"]),
        ({"PatientID": "Anonymous"}, "other", ["a", "b"]),
        ({"PatientID": ""}, ".", ["ab"]),
        ({"Modality": "", "SOPClassUID": "1.2.3"}, "series 2", ["ab"]),
    ],
)
def test_views_pair_only_when_patient_is_unambiguous(tmp_path, tags, directory, expected):
    write_mammogram(tmp_path / "a", "CC", **tags)
    write_mammogram(tmp_path / directory / "b", "MLO", **tags)
    assert group_files(tmp_path, "mammography") == expected


def test_pixel_spacing_accounts_for_magnification(tmp_path):
    tags = {"ImagerPixelSpacing": [0.09, 0.09], "EstimatedRadiographicMagnificationFactor": 1.8}
    assert read_dicom(write_mammogram(tmp_path / "a", "CC", **tags))[1] == pytest.approx(
        (0.05, 0.05)
    )
    calibrated = write_mammogram(tmp_path / "b", "CC", **tags, PixelSpacing=[0.06, 0.06])
    assert read_dicom(calibrated)[1] == (0.06, 0.06)


def make_voi_lut(bits, values):
    table = make_dicom_item()
    table.add_new("LUTDescriptor", "US", [4096, 0, bits])
    table.add_new("LUTData", "OW", values.tobytes())
    return {"VOILUTSequence": [table]}


@pytest.mark.parametrize(
    "tags",
    [
        make_voi_lut(8, (np.arange(4096) // 16).astype("u1")),
        make_voi_lut(16, np.arange(4096, dtype="<u2")),
        {"WindowCenter": 0, "WindowWidth": 0},
        {"WindowCenter": 90_000, "WindowWidth": 10},
        {"WindowCenter": None, "WindowWidth": None, "VOILUTSequence": [], "NumberOfFrames": None},
        {"WindowCenter": 2048, "WindowWidth": 4096, "VOILUTFunction": ""},
        {"RescaleSlope": None, "RescaleIntercept": None, "PixelSpacing": [0, 0]},
    ],
)
def test_irregular_grayscale_tags_give_same_image(tmp_path, tags):
    image, _ = read_dicom(write_mammogram(tmp_path / "a", "CC", **tags))
    np.testing.assert_allclose(image, RAMP / 4080, atol=0.005)


def test_padding_becomes_air_but_equal_valued_tissue_is_preserved(tmp_path):
    pixels = np.pad(RAMP[:, :99] + 900, 2, constant_values=4095)
    pixels[5, 50] = 4095
    tags = {"Modality": "MG", "PixelPaddingValue": 4095}
    image, _ = read_dicom(save_dicom(tmp_path / "mg", pixels, **tags))
    assert (image[0, 0], image[5, 50]) == (0, 1)
    save_series(copy_with_tags(make_ct_series([pixels - 1024.0]), PixelPaddingValue=4095), tmp_path)
    assert read_ct_frame(tmp_path / "0", None)[[0, 5], [0, 50]].tolist() == [-1024, 3071]


def test_jpeg_with_12_bits_decodes(tmp_path):
    dataset = pydicom.dcmread(
        path := write_mammogram(tmp_path / "a", "CC", BitsStored=12, HighBit=11)
    )
    dataset.PixelData = encapsulate([imagecodecs.jpeg8_encode(RAMP, level=98, bitspersample=12)])
    dataset.file_meta.TransferSyntaxUID = uid.JPEGExtended12Bit
    dataset.save_as(path)
    np.testing.assert_allclose(read_frame(path, None), RAMP, atol=3)


def make_tag_remover(*names):
    return lambda dataset: [delattr(dataset, name) for name in names]


def as_signed_hu(dataset):
    hu = dataset.pixel_array.astype(np.int16) + int(dataset.RescaleIntercept)
    dataset.set_pixel_data(hu, "MONOCHROME2", 16)
    del dataset.RescaleSlope, dataset.RescaleIntercept


def remove_preamble(dataset):
    dataset.preamble, dataset.file_meta = None, pydicom.dataset.FileMetaDataset()


def set_invalid_tags(dataset):
    values = {"StudyDate": "anonymized", "PatientBirthDate": "19500000", "StudyTime": "12:30:00"}
    values |= {"PatientAge": "000", "AccessionNumber": "a" * 32, "PatientSex": "Anonymous"}
    for name, value in values.items():
        vr = pydicom.datadict.dictionary_VR(name)
        dataset.add(pydicom.DataElement(name, vr, value, validation_mode=pydicom.config.IGNORE))
    dataset.update({"InstanceNumber": None, "AcquisitionNumber": None, "NumberOfFrames": None})


@pytest.mark.parametrize(
    "change",
    [
        make_tag_remover("Modality"),
        make_tag_remover("Modality", "SOPClassUID"),
        as_signed_hu,
        remove_preamble,
        set_invalid_tags,
    ],
)
def test_nonconforming_but_unambiguous_dicom_runs_and_gets_valid_sr(
    lung_detector, baseline_scores, tmp_path, change
):
    (directory := tmp_path / "in").mkdir()
    for index, dataset in enumerate(make_ct_series(HU)):
        dataset.preamble = bytes(128)
        change(dataset)
        dataset.save_as(
            directory / str(index), implicit_vr=not dataset.preamble, little_endian=True
        )
    assert apis.detect(lung_detector, [directory], tmp_path / "out").lesions[
        "score"
    ].tolist() == pytest.approx(baseline_scores, abs=1e-5)
    assert_valid_sr(next(tmp_path.glob("out/sr/*")), len(baseline_scores))


@pytest.mark.parametrize("tag", ["RescaleIntercept", "PixelSpacing", "ImagePositionPatient"])
def test_error_names_missing_tag(lung_detector, tmp_path, tag):
    with pytest.raises(InputError, match=f"lacks .*{tag}"):
        lung_detector(save_series(copy_with_tags(make_ct_series(HU), **{tag: None}), tmp_path))


def test_non_hu_rescale_type_is_skipped(lung_detector, tmp_path):
    with pytest.raises(InputError, match="RescaleType is Z_EFF"):
        lung_detector(
            save_series(copy_with_tags(make_ct_series(HU), RescaleType="Z_EFF"), tmp_path)
        )


def test_equal_input_gives_equal_uids_and_decoded_text(lung_detector, tmp_path):
    code = make_dicom_item(CodeValue="1", CodingSchemeDesignator="99X", CodeMeaning="Größe")
    directory = save_series(
        copy_with_tags(make_ct_series(HU), ProcedureCodeSequence=[code]), tmp_path / "in"
    )
    reports = []
    for name, threshold in ("a", 0.5), ("b", 0.5), ("c", 1):
        apis.detect(
            apis.LesionDetector("lung-nodule", threshold=threshold), [directory], tmp_path / name
        )
        reports.append(pydicom.dcmread(next(tmp_path.glob(f"{name}/sr/*"))))
    first, repeated, other = (
        [element.value for element in x.iterall() if element.VR == "UI"] for x in reports
    )
    assert first == repeated != other
    assert reports[0].SOPInstanceUID != reports[2].SOPInstanceUID
    assert reports[0].ProcedureCodeSequence[0].CodeMeaning == "Größe"


def test_sr_failure_preserves_findings(lung_detector, baseline_scores, tmp_path, monkeypatch):
    monkeypatch.setattr(sr, "_build_report", None)
    result = apis.detect(
        lung_detector, [save_series(make_ct_series(HU), tmp_path / "in")], tmp_path / "out"
    )
    assert len(result.lesions) == len(baseline_scores)
    assert "no SR can be created" in result.inputs["reason"][0]


def test_console_reports_warnings_with_non_utf8_file_names(tmp_path, mmlesion):
    directory = save_series(
        make_ct_series(HU, heights=[0, 2.5, 5, 20, 22.5]), tmp_path / os.fsdecode(b"B\xe4r")
    )
    (directory / os.fsdecode(b"Befund \xfc.txt")).write_text("x")
    output = mmlesion("detect", "lung-nodule", directory, "--out", tmp_path / "out")
    assert "a gap of 15 mm" in output
    assert "Skipped" in output
    assert "Befund \\xfc.txt" in (tmp_path / "out/inputs.csv").read_text()
