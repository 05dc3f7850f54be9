"""Mammogram pixels, pairs and augmentation."""

import os

import numpy as np
import pydicom
import pytest
from helpers import save_dicom
from PIL import Image
from scipy import ndimage

from mmlesion.apis import load_config
from mmlesion.datasets import TwoViewDataset
from mmlesion.datasets.transforms import AddLocalContrast
from mmlesion.errors import InputError
from mmlesion.io import read_lesions
from mmlesion.io.images import grayscale
from mmlesion.io.images.dicom_display import read_dicom
from mmlesion.io.table.schema import get_unique_images
from mmlesion.modalities.mammography.loading import read_breast, read_mammogram
from mmlesion.modalities.mammography.pairing import group_breast_views

RAMP = [[500, 1000, 1500]]
WINDOW = {"WindowCenter": [1000, 7], "WindowWidth": [1000, 7]}


def make_voi_lut():
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [1001, 500, 8])
    item.add_new("LUTData", "US", [0] * 500 + [51] * 500 + [255])
    return [item]


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, [0, 0.5, 1]),
        (
            WINDOW
            | {
                "VOILUTFunction": "LINEAR_EXACT",
                "PhotometricInterpretation": "MONOCHROME1",
                "PresentationLUTShape": "INVERSE",
            },
            [1, 0.5, 0],
        ),
        (WINDOW, [0, 0.5 + 0.5 / 999, 1]),
        (WINDOW | {"VOILUTFunction": "SIGMOID"}, 1 / (1 + np.exp([2, 0, -2]))),
        (
            WINDOW
            | {"VOILUTFunction": "LINEAR_EXACT", "RescaleSlope": 0.5, "RescaleIntercept": 500},
            [0.25, 0.5, 0.75],
        ),
        (WINDOW | {"VOILUTSequence": make_voi_lut()}, [0, 0.2, 1]),
    ],
)
def test_dicom_window_and_polarity_are_applied(tmp_path, tags, expected):
    image, spacing = read_mammogram(
        save_dicom(tmp_path / "no_extension", RAMP, PixelSpacing=[0.1, 0.2], **tags)
    )
    assert image[0].tolist() == pytest.approx(expected, abs=1e-6)
    assert spacing == (0.2, 0.1)


def test_raw_truncated_and_oversized_dicom_are_rejected(tmp_path):
    for message, tags in (
        ("FOR PROCESSING", {"PresentationIntentType": "FOR PROCESSING"}),
        ("limit", {"Rows": 60000, "Columns": 60000}),
    ):
        with pytest.raises(InputError, match=message):
            read_mammogram(save_dicom(tmp_path / "a.dcm", RAMP, **tags))
    path = save_dicom(tmp_path / "a.dcm", np.ones((64, 64)), PatientName="Private^Name")
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(InputError, match=r"a\.dcm is not a complete") as error:
        read_mammogram(path)
    assert "Private" not in str(error.value)


def make_mammogram(side="R"):
    """Return a breast with a bright label and, for side R, a mass at x 1050..1100, y 500..560."""
    y, x = np.mgrid[:1400, :1200]
    pixels = np.where(((x - 1200) / 500) ** 2 + ((y - 700) / 450) ** 2 < 1, 1500, 40)
    pixels[500:560, 1050:1100] = pixels[60:130, 100:250] = 4000
    return pixels if side == "R" else pixels[:, ::-1]


def test_breast_crop_and_flip_transform_box(tmp_path, write_csv):
    for side in "LR":
        save_dicom(tmp_path / f"{side}.dcm", make_mammogram(side))
    data = write_csv(
        "image,patient,side,view,x1,y1,x2,y2\nR.dcm,p,R,CC,1050,500,1100,560\nL.dcm,p,L,CC,100,500,150,560"
    )
    steps = [
        {"type": "LoadLesions", "shape": "box"},
        {"type": "LoadMammogram", "size": 700},
        {"type": "mmlesion.PackLesionInputs"},
    ]
    (right,), (left,) = (TwoViewDataset(data=data, split="test", pipeline=steps)[n] for n in (0, 1))
    np.testing.assert_allclose(right["inputs"], left["inputs"], atol=0.01)
    assert right["inputs"].shape[1] < 520
    assert right["inputs"].shape[2] < 290
    for view in right, left:
        rows, columns = ndimage.find_objects(ndimage.label(view["inputs"][0] > 175)[0])[0]
        box = view["data_samples"].gt_instances.bboxes[0].tolist()
        assert box == pytest.approx([columns.start, rows.start, columns.stop, rows.stop], abs=1e-3)


def test_large_image_is_cached_until_file_changes(tmp_path, monkeypatch):
    path, reads = save_dicom(tmp_path / "a.dcm", make_mammogram()), []
    monkeypatch.setattr(grayscale, "read_dicom", lambda p: reads.append(p) or read_dicom(p))
    first, second = read_breast(path, 256), read_breast(path, 256)
    np.testing.assert_equal(second, first)
    assert len(reads) == 1
    before = path.stat()
    save_dicom(path, make_mammogram("L"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read_breast(path, 256)["matrix"][0, 0] == -first["matrix"][0, 0]


def test_image_size_mismatch_with_annotation_raises(tmp_path, write_csv):
    Image.new("L", (20, 30)).save(tmp_path / "a.png")
    data = write_csv("image,patient,side,view,image_width,image_height\na.png,p,L,CC,200,300")
    with pytest.raises(InputError, match="is 20 x 30, but was annotated at 200 x 300"):
        TwoViewDataset(data=data, split="test", pipeline=[{"type": "LoadMammogram", "size": 64}])[0]


def test_views_pair_only_within_patient_study_and_side(write_csv):
    views = [
        "p,1,Left,CC",
        "p,1,L,CC",
        "p,1,R,mlo",
        "p,1,r,cc",
        "p,1,R,ML",
        "p,2,L,MLO",
        "q,1,L,MLO",
        ",1,L,CC",
        ",1,L,MLO",
        "r,,L,CC",
        "r,,L,MLO",
        "r,,L,CC",
    ]
    rows = read_lesions(
        write_csv(
            "image,patient,study,side,view\n"
            + "\n".join(f"{n:02},{v}" for n, v in enumerate(views))
        )
    )
    assert group_breast_views(rows) == [
        (0,),
        (1,),
        (3, 2),
        (4,),
        (5,),
        (6,),
        (7,),
        (8,),
        (9, 10),
        (11,),
    ]
    with pytest.raises(InputError, match="no column side"):
        group_breast_views(read_lesions(write_csv("image,patient,view\na,p,CC")))


def test_augmentation_keeps_mass_depth_and_size_equal_across_views(mammo_phantoms):
    steps = load_config("cvr_rcnn_r18_small").train_dataloader.dataset.pipeline
    steps[2].update(rotate=0, shear=0)
    dataset = TwoViewDataset(data=mammo_phantoms, split="train", pipeline=steps)
    np.random.seed(0)
    widths = set()
    for index in [*range(8)] * 3:
        cc, mlo = (view["data_samples"].gt_instances.bboxes.numpy() for view in dataset[index])
        if len(cc) == len(mlo):  # zooming can move a mass out of one view
            np.testing.assert_allclose(cc[:, [0, 2]], mlo[:, [0, 2]], atol=0.05)
            np.testing.assert_allclose(cc[:, 3] - cc[:, 1], mlo[:, 3] - mlo[:, 1], atol=0.05)
            widths |= set(cc[:, 2] - cc[:, 0])
    assert len(widths) > 10


def test_local_contrast_normalizes_mass_intensity_without_skin_line_artifact():
    y, x = np.mgrid[:201, :150]
    breast, mass = np.hypot(x / 130, (y - 100) / 95) < 1, np.hypot(x - 60, y - 90) < 8
    pattern = 8 * np.random.default_rng(0).normal(size=x.shape) + 40 * mass

    def compute_contrast(image):
        image = np.float32(image * breast)[..., None]
        channels = AddLocalContrast(sigma=16)({"img": image})["img"]
        assert (channels[..., :1] == image).all() and not channels[~breast].any()
        return channels[..., 1]

    high_contrast, low_contrast = (
        compute_contrast(120 + 2 * pattern),
        compute_contrast(60 + pattern / 2),
    )
    assert low_contrast[mass].mean() == pytest.approx(high_contrast[mass].mean(), rel=0.05)
    assert low_contrast[mass].mean() > 180
    np.testing.assert_allclose(compute_contrast(90)[breast], 114, atol=15)

    surroundings = ndimage.gaussian_filter(
        np.float32([(120 + 2 * pattern) * breast, breast]), (0, 16, 16)
    )
    excess = (120 + 2 * pattern - surroundings[0] / surroundings[1])[breast]
    assert np.corrcoef(np.sinh((high_contrast[breast] - 114) / 50), excess)[0, 1] > 0.999


def test_real_dicom_views_pair_and_boxes_cover_masses(get_real_dataset):
    data = get_real_dataset("dicom") / "mg_lesions.csv"
    steps = load_config("cvr_rcnn_r101_cbis").train_dataloader.dataset.pipeline
    dataset = TwoViewDataset(data=data, split="test", pipeline=[*steps[:2], steps[3]])
    assert len(dataset) == 1
    assert [view["data_samples"].view for view in dataset[0]] == ["CC", "MLO"]
    for view in dataset[0]:
        image, (x1, y1, x2, y2) = (
            view["inputs"][0],
            view["data_samples"].gt_instances.bboxes[0].int(),
        )
        inner, surroundings = (
            image[y1 + 12 : y2 - 12, x1 + 12 : x2 - 12],
            image[y1 - 25 : y2 + 25, x1 - 25 : x2 + 25],
        )
        assert inner.mean() > surroundings.median() + 8
        assert image[:, :20].mean() > 3 * image[:, -20:].median()  # the chest wall is on the left


def test_real_cesm_has_documented_pair_counts(get_real_dataset):
    sizes = [
        len(views)
        for views in group_breast_views(get_unique_images(read_lesions(get_real_dataset("cesm"))))
    ]
    assert (sizes.count(2), sizes.count(1)) == (247, 69)
