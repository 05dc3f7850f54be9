"""Lung masks, slice context, and merging of slices into findings."""

import numpy as np
import pandas as pd
import pytest
from chests import PIXEL_MM, make_chest_volume, write_chest_series
from hospital import make_ct_series, to_nifti
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mmlesion.datasets import LesionDataset
from mmlesion.evaluation.slice_merging import merge_slices
from mmlesion.geometry.slabs import compute_slice_weights, compute_thick_slice_weights
from mmlesion.io.images.series import open_series
from mmlesion.modalities.ct.lungs import (
    _merge_labels_across_slices,
    compute_lung_mask,
    compute_mask_distances,
)

LUNGS = np.abs(make_chest_volume() + 850) < 20


def test_lung_mask_excludes_external_air_couch_and_bowel():
    hu = make_chest_volume(slices=16)
    hu[12:][hu[12:] > -900] = 40
    hu[14:, 50:56, 60:66] = -950
    hu[:, 112:124, 10:118] = 100
    hu[:, 113:123, 11:117] = -900
    mask = compute_lung_mask(hu, PIXEL_MM)
    assert (mask[:12] == LUNGS).all() and not mask[12:].any()


def test_lung_mask_includes_lungs_truncated_by_field_of_view():
    hu = make_chest_volume()
    y, x = np.mgrid[:128, :128]
    is_outside = np.hypot(x - 64, y - 60) > 44
    hu[:, is_outside] = -2048
    assert (compute_lung_mask(hu, PIXEL_MM) == LUNGS & ~is_outside).all()
    assert compute_lung_mask(make_chest_volume()[:, 40:80, 20:50], PIXEL_MM)[
        LUNGS[:, 40:80, 20:50]
    ].all()


@pytest.mark.parametrize(
    "sphere", [(-150, -50, -12.5, 8), (-148, -50, -12.5, 45), (-64, -50, -12.5, 70)]
)
def test_chest_wall_lesion_touches_lung_mask(sphere):
    distances = compute_mask_distances(
        compute_lung_mask(make_chest_volume([sphere]), PIXEL_MM), PIXEL_MM
    )
    assert 0 < distances[5, 60, round((sphere[0] + 180) / PIXEL_MM)] <= sphere[3] / 2 + PIXEL_MM


@given(st.integers(0, 1000))
def test_region_merging_matches_scipy_label(seed):
    mask = np.random.default_rng(seed).random((5, 6, 6)) < 0.35
    in_plane = np.zeros((3, 3, 3), bool)
    in_plane[1] = ndimage.generate_binary_structure(2, 1)
    regions, count = ndimage.label(mask, in_plane)
    actual = _merge_labels_across_slices(regions, count + 1)[regions][mask]
    assert (pd.factorize(actual)[0] == pd.factorize(ndimage.label(mask)[0][mask])[0]).all()


def test_context_is_interpolated_and_blank_beyond_scan_ends():
    depths = np.array([0.0, 5, 10])
    values = np.array([0, 100, 300])
    assert (
        compute_slice_weights(depths, np.array([2, 4, 7.5, 13])) @ values
    ).tolist() == pytest.approx([40, 80, 200, 0])
    thin_depths = np.arange(-10, 10.5, 0.5)
    assert compute_thick_slice_weights(
        thin_depths, np.array([-2.5, 5]), 5
    ) @ thin_depths == pytest.approx([-2.5, 5])


def test_stack_ending_at_nodule_is_extended_without_nodule(tmp_path):
    hu = make_chest_volume([(-110, -50, -2.5, 12)], slices=3)
    to_nifti(make_ct_series(hu, (PIXEL_MM, PIXEL_MM))).to_filename(tmp_path / "a.nii")
    rows = [f"a.nii,{index},35.5,60.5,3,3,0" for index in range(3)]
    (tmp_path / "lesions.csv").write_text("\n".join(["image,slice,cx,cy,a,b,angle_deg", *rows]))
    step = dict(type="LoadRandomContext", offsets_mm=[-5, 0, 5])
    dataset = LesionDataset(data=tmp_path, split="all", pipeline=[step])
    np.random.seed(0)
    samples = np.stack([dataset[1]["img"] for _ in range(30)])
    assert (samples[:, 60, 35, 1] > 0).all()
    assert (samples[:, 60, 35, [0, 2]] < -700).all()
    has_chest = samples[:, 60, 64, 0] > 0
    assert 5 < has_chest.sum() < 25 and (samples[~has_chest][..., 0] == -1024).all()


def make_detections(*rows):
    table = pd.DataFrame(rows, columns=["slice", "score", "cx", "a"])
    size = 2 * table["a"] * PIXEL_MM
    return table.assign(image="", cy=60.0, b=table["a"], angle_deg=0.0, long_mm=size, short_mm=size)


def test_sphere_merges_into_one_finding_with_correct_measurements(tmp_path):
    heights = np.arange(-3, 4) * 2.5
    radii = np.sqrt(9**2 - heights**2) / PIXEL_MM
    rows = [(n + 2, 0.8, 40.5, radius) for n, radius in enumerate(radii)]
    (lesion,) = merge_slices(
        make_detections(*rows), open_series(write_chest_series(tmp_path))
    ).lesions.itertuples()
    assert (lesion.x_mm, lesion.z_mm, lesion.diameter_mm, lesion.extent_mm) == (-100, -15, 18, 17.5)
    assert lesion.volume_mm3 == pytest.approx(4 / 3 * np.pi * 9**3, rel=0.02)


def test_tumor_absorbs_nested_detections_but_low_scores_do_not_merge_nodules():
    tumor = [(n, 0.7, 40.0, 15.0) for n in range(5)] + [(1, 0.8, 32.0, 3.0), (3, 0.75, 49.0, 3.0)]
    nodules = [(n, score, 90.0, 3.0) for n, score in enumerate([0.9, 0.2, 0.2, 0.2, 0.6])]
    lesions, *_ = merge_slices(make_detections(*tumor, *nodules), None)
    spans = lesions[lesions["score"] > 0.5][["first_slice", "last_slice", "a"]]
    assert spans.to_numpy().tolist() == [[0, 0, 3], [0, 4, 15], [4, 4, 3]]
