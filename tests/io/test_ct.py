"""DeepLesion, and CT pixels from the file to the network's input."""

import numpy as np
import pytest
import torch
from helpers import save_hu
from PIL import Image
from scipy import ndimage

from mmlesion.apis import load_config
from mmlesion.datasets import LesionDataset, StreamSampler
from mmlesion.datasets.transforms import RandomResample, Resample
from mmlesion.errors import InputError
from mmlesion.geometry import compute_squared_mahalanobis, gaussian_kl, mask_to_ellipse
from mmlesion.io import BOX, ELLIPSE, read_lesions
from mmlesion.io.images import raster
from mmlesion.io.images.ct import CTSlice, read_ct
from mmlesion.registry import MODELS, TRANSFORMS
from mmlesion.structures import EllipseBoxes

INFO = """File_name,Measurement_coordinates,Bounding_boxes,Coarse_lesion_type,Possibly_noisy,Spacing_mm_px_,DICOM_windows,Patient_age,Train_Val_Test
000089_01_01_037.png,"10, 5, 10, 25, 7, 15, 13, 15","2, 0, 18, 30",4,0,"0.4, 0.4, 5","-175, 275",NaN,3
000089_01_01_1001.png,"1, 5, 21, 5, 9, 5, 9, 5","-4, 0, 26, 10",8,0,"0.4, 0.4, 5","-175, 275",50,3
000090_01_01_005.png,"1, 5, 21, 5, 9, 3, 9, 7","-4, 0, 26, 10",-1,1,"0.4, 0.4, 5","-175, 275",50,1
"""  # noqa: E501


def make_constant_image(hu):
    return np.full((32, 32), hu)


def build_pipeline(config, stage="test"):
    return [
        TRANSFORMS.build(step)
        for step in load_config(config)[f"{stage}_dataloader"].dataset.pipeline
    ]


@pytest.mark.parametrize("directory", ["Images_png", "Images_png/Images_png"])
def test_deeplesion_layouts_load(write_csv, tmp_path, directory):
    write_csv(INFO, "DL_info.csv")
    for slice_index, hu in (36, -100), (37, 0), (38, 100):
        save_hu(tmp_path / directory / f"000089_01_01/0{slice_index}.png", make_constant_image(hu))
    rows = read_lesions(tmp_path)
    assert rows["image"].tolist() == ["000089_01_01_037.png", "000089_01_01_1001.png"]
    assert rows["lesion_type"].tolist() == ["liver", "pelvis"]
    assert rows.loc[0, ELLIPSE + BOX].tolist() == [9.5, 14.5, 10, 3, -90, 1.5, -0.5, 17.5, 29.5]
    assert rows.loc[1, "b"] > 0

    pipeline = build_pipeline("gpn_vgg16_1anchor_deeplesion")
    with pytest.raises(InputError, match=r"1 of the 2 images.*1001\.png.*--skip-missing"):
        LesionDataset(data=tmp_path, split="test", pipeline=pipeline)
    dataset = LesionDataset(data=tmp_path, split="test", pipeline=pipeline, skip_missing=True)
    assert (len(dataset), dataset.images_missing) == (1, 1)
    inputs = dataset[0]["inputs"]
    assert inputs.shape == (3, 16, 16)
    assert inputs[:, 8, 8].tolist() == pytest.approx(
        [(hu + 1024) / 4095 * 255 for hu in (-40, 0, 40)]
    )


def test_real_deeplesion_has_published_counts(get_real_dataset):
    rows = read_lesions(get_real_dataset("deeplesion"))
    counts = rows.groupby("split")["image"].agg(["nunique", "size"])
    assert counts.loc[["test", "val"]].to_numpy().tolist() == [[4817, 4912], [4791, 4887]]
    upright = rows[rows["long_x1"] == rows["long_x2"]]
    assert len(upright) > 300
    assert (upright["angle_deg"] == -90).mean() > 0.95  # the rest have a longer "short" axis


def test_slices_are_interpolated_and_missing_slices_use_fallback(tmp_path):
    for name, hu in ("999", 0), ("1000", 100), ("1002", 300):
        save_hu(tmp_path / f"{name}.png", make_constant_image(hu))
    stack, in_hu = read_ct(CTSlice(tmp_path / "999.png", interval_mm=5), [-7, 0, 2, 4, 10, 15, 25])
    assert in_hu
    assert stack[0, 0].tolist() == pytest.approx([0, 0, 40, 80, 100, 300, 300], abs=0.01)
    below, _ = read_ct(CTSlice(tmp_path / "1000.png", interval_mm=5), [-5])
    assert below[0, 0, 0] == 0


def test_slices_reach_network_ordered_and_distinct(write_csv, tmp_path):
    levels = [0, 50, 200, -300, 1, 2, 900, -1000, 30]
    pages = [Image.fromarray((make_constant_image(hu) + 32768).astype(np.uint16)) for hu in levels]
    pages[0].save(tmp_path / "stack.tif", save_all=True, append_images=pages[1:])
    pipeline = build_pipeline("gpn_vgg16_1anchor_deeplesion")
    pipeline[0].offsets_mm = range(-4, 5)
    data = write_csv("image,slice,slice_interval_mm\nstack.tif,4,1")
    item = LesionDataset(data=data, split="test", pipeline=pipeline)[0]
    preprocessor = MODELS.build(load_config("gpn_vgg16_1anchor_deeplesion").model.data_preprocessor)
    batch = preprocessor({key: [value] for key, value in item.items()})["inputs"]
    assert batch.shape == (1, 9, 512, 512)
    expected = [(hu + 1024) / 4095 * 255 - 50 for hu in levels]
    assert batch[0, :, 5, 5].tolist() == pytest.approx(expected, abs=1e-3)


def test_pixels_inconsistent_with_table_are_rejected(tmp_path, monkeypatch):
    Image.fromarray(np.uint8(make_constant_image(51))).save(tmp_path / "8.png")
    assert read_ct(CTSlice(tmp_path / "8.png", hu_range=(-1000, 400)))[0][0, 0, 0] == pytest.approx(
        -720
    )
    assert read_ct(CTSlice(tmp_path / "8.png"))[1] is False
    with pytest.raises(InputError, match="Key_slices"):
        read_ct(CTSlice(tmp_path / "8.png", hu_range=(-32768, 32767)))
    Image.fromarray(np.uint16(make_constant_image(1024))).save(tmp_path / "16.png")
    with pytest.raises(InputError, match="hu_min"):
        read_ct(CTSlice(tmp_path / "16.png"))
    noisy = save_hu(tmp_path / "cut.png", np.random.default_rng(0).integers(0, 999, (64, 64)))
    noisy.write_bytes(noisy.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"cut\.png is not a complete"):
        read_ct(CTSlice(noisy))
    monkeypatch.setattr(raster, "MAX_PIXELS", 100)
    with pytest.raises(InputError, match="limit"):
        read_ct(CTSlice(tmp_path / "8.png"))


def make_ellipse_sample(ellipse, shape=(200, 260)):
    grid = torch.stack(
        torch.meshgrid(*(torch.arange(n) + 0.5 for n in shape[::-1]), indexing="xy"), -1
    )
    return {
        "img": (compute_squared_mahalanobis(grid, torch.tensor(ellipse)) <= 1)
        .float()
        .numpy()[..., None],
        "img_shape": shape,
        "spacing": (1.0, 1.3),
        "background": 0.0,
        "gt_bboxes": EllipseBoxes([ellipse]),
        "gt_bboxes_labels": np.array([0]),
        "gt_ignore_flags": np.array([False]),
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "step",
    [
        Resample(spacing_mm=0.5),
        Resample(spacing_mm=0.5, max_size=300),
        RandomResample(spacing_mm=0.7, rotate=180, mirror=0.5, zoom=1.3, stretch=1.4),
        RandomResample(spacing_mm=0.9, rotate=180, mirror=0.5, crop=400, near_lesion=1),
        {"type": "Resize", "scale": (500, 300), "keep_ratio": False},
        {"type": "RandomFlip", "prob": 1.0, "direction": ["horizontal", "vertical", "diagonal"]},
        {"type": "RandomCrop", "crop_size": (240, 190)},
        {"type": "Rotate", "prob": 1.0, "min_mag": 25.0, "max_mag": 30.0, "img_border_value": 0},
    ],
)
def test_ellipses_transform_with_pixels(step, seed):
    np.random.seed(seed)
    transform = TRANSFORMS.build(step) if isinstance(step, dict) else step
    transformed = transform(make_ellipse_sample([120.0, 95, 30, 14, 0.5]))
    image = np.atleast_3d(transformed["img"])[..., 0]
    from_pixels = mask_to_ellipse(torch.from_numpy(image > 0.5))
    centroid = torch.tensor(ndimage.center_of_mass(image)[::-1]) + 0.5
    from_annotation = transformed["gt_bboxes"].tensor[0].double()
    # mmdet's Rotate uses rotation centers half a pixel apart for the image and the boxes.
    assert (centroid - from_annotation[:2]).abs().max() < (0.5 if "Rotate" in str(step) else 0.05)
    assert gaussian_kl(from_pixels, from_annotation) < 1e-3


def test_lesion_centered_outside_crop_is_ignored():
    results = make_ellipse_sample([120.0, 95, 30, 14, 0.5])
    results["gt_bboxes"] = EllipseBoxes([[120.0, 95, 5, 5, 0], [220, 95, 5, 5, 0]])
    results["gt_ignore_flags"] = np.array([False, False])
    cropped = RandomResample(spacing_mm=1, crop=64, near_lesion=1)(results)
    assert sorted(cropped["gt_ignore_flags"]) == [False, True]


def test_stream_sampler_yields_images_once_per_pass_and_resumes_at_any_offset():
    def sample_indices(rank, start, count):
        sampler = StreamSampler(dataset=range(7), seed=3)
        sampler.rank, sampler.world_size, sampler.start = rank, 2, start
        return [
            (int(sample), sample.seed) for _, sample in zip(range(count), sampler, strict=False)
        ]

    stream = [
        sample
        for pair in zip(sample_indices(0, 0, 7), sample_indices(1, 0, 7), strict=True)
        for sample in pair
    ]
    passes = [[index for index, _ in stream[start : start + 7]] for start in (0, 7)]
    assert sorted(passes[0]) == sorted(passes[1]) == list(range(7))
    assert passes[0] != passes[1]
    assert sample_indices(1, 5, 2) == sample_indices(1, 0, 7)[5:]


def test_phantom_nodules_match_table_positions(phantoms):
    rows = read_lesions(phantoms)
    assert rows["cx"].isna().any()
    for row in rows.dropna(subset="cx").itertuples():
        hu, _ = read_ct(CTSlice(phantoms.parent / row.image))
        assert hu[int(row.cy), int(row.cx), 0] > -680  # lung is about -850
        assert hu[:10].mean() == pytest.approx(-1000, abs=10)
