import math

import numpy as np
import pytest
import shapely
import torch
from helpers import compute_shapely_iou, make_polygon
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.distributions import MultivariateNormal, kl_divergence
from torch.testing import assert_close

from mmlesion import geometry as g

PI = math.pi
ellipses = st.tuples(*[st.floats(-20, 20)] * 2, *[st.floats(0.5, 30)] * 2, st.floats(-10, 10))
matrices = st.lists(st.floats(-3, 3), min_size=6, max_size=6).map(lambda m: np.reshape(m, (2, 3)))


def make_tensor(*rows):
    return torch.tensor(rows, dtype=torch.float64)


def make_random_ellipses(count, seed, spread=8):
    rng = np.random.default_rng(seed)
    columns = rng.uniform(-spread, spread, (count, 2)), rng.uniform(3, 20, (count, 2))
    return torch.tensor(np.column_stack([*columns, rng.uniform(-4, 4, count)]))


def make_edge_case_pairs(scenario, count=40):
    a, b, rng = (
        make_random_ellipses(count, 0),
        make_random_ellipses(count, 1),
        np.random.default_rng(2),
    )
    if scenario == "identical":
        b = a.clone()
    elif scenario == "nearly identical":
        b = a + torch.tensor(rng.normal(size=(count, 5)) * 10 ** rng.uniform(-14, -3, (count, 1)))
    elif scenario == "nested":
        b = a * make_tensor(1, 1, 0.6, 0.3, 1)
    elif scenario == "tangent":  # scaled about a boundary point, for internal or external tangency
        scale = torch.tensor(rng.uniform(0.1, 1, (count, 1)) * rng.choice([-1, 1], (count, 1)))
        tangent_point = g.ellipse_to_outline(a, count)[range(count), range(count)]
        b = torch.cat(
            [tangent_point + (a[:, :2] - tangent_point) * scale, a[:, 2:4] * scale.abs(), a[:, 4:]],
            1,
        )
    elif scenario == "on a grid":  # exact symmetries, and centers on boundaries
        a, b = (
            torch.tensor(
                np.c_[
                    rng.integers(-2, 3, (300, 2)),
                    rng.integers(1, 5, (300, 2)),
                    rng.integers(0, 4, 300) * PI / 4,
                ]
            )
            for _ in range(2)
        )
    elif "needle" in scenario:
        thin = torch.tensor(10 ** rng.uniform(-5, -2, count))
        a[:, 3] *= thin
        if scenario == "crossing needles":
            b[:, 3] *= thin
        elif scenario == "parallel needles":
            b = a.clone()
            b[:, 4] += thin
    return a, b


@pytest.mark.parametrize(
    "scenario",
    [
        "random",
        "identical",
        "nearly identical",
        "nested",
        "tangent",
        "on a grid",
        "one needle",
        "crossing needles",
        "parallel needles",
    ],
)
def test_iou_matches_polygon_reference_within_tolerance(scenario, device):
    a, b = make_edge_case_pairs(scenario)
    expected = make_tensor(
        *(compute_shapely_iou(make_polygon(p), make_polygon(q)) for p, q in zip(a, b, strict=True))
    )
    for first, second in (a, b), (b, a):
        actual = g.ellipse_iou(first.to(device), second.to(device), aligned=True)
        assert_close(actual.cpu(), expected, atol=1e-6, rtol=0)
        numpy_result = g.ellipse_iou(first.numpy(), second.numpy(), aligned=True)
        np.testing.assert_allclose(numpy_result, expected, atol=1e-6, rtol=0)


def test_iou_is_symmetric(device):
    a, b = make_random_ellipses(100_000, 3).to(device), make_random_ellipses(100_000, 4).to(device)
    a[:, 3] *= torch.logspace(0, -5, len(a), device=device)
    assert_close(g.ellipse_iou(a, b, True), g.ellipse_iou(b, a, True), atol=1e-9, rtol=0)


def test_iou_supports_matrix_iof_and_empty_input(device):
    a = make_tensor((0, 0, 20, 10, 0), (500, 0, 5, 5, 0), (0, 0, 3, 0, 0)).float().to(device)
    b = make_tensor((0, 0, 20, 10, PI / 2), (0, 0, 40, 40, 1)).float().to(device)
    expected = torch.tensor([[0.41878, 0.125], [0, 0], [0, 0]], device=device)
    with torch.autocast(device, torch.bfloat16):
        assert_close(g.ellipse_iou(a, b), expected, atol=1e-5, rtol=0)
    assert g.ellipse_iou(a, b, mode="iof")[0, 1].item() == pytest.approx(1)
    assert g.ellipse_iou(a[:0], b).shape == (0, 2)
    with pytest.raises(ValueError, match="shapes"):
        g.ellipse_iou(a, b, aligned=True)


@given(ellipses, ellipses, matrices)
def test_iou_is_affine_invariant(a, b, matrix):
    assume(abs(np.linalg.det(matrix[:, :2])) > 0.05)
    transformed = (g.transform_ellipses(make_tensor(e), matrix) for e in (a, b))
    assert_close(
        g.ellipse_iou(*transformed),
        g.ellipse_iou(make_tensor(a), make_tensor(b)),
        atol=1e-7,
        rtol=0,
    )


def test_box_iou_matches_torchvision():
    from torchvision.ops import box_iou

    a, b = (
        g.ellipse_to_box(make_random_ellipses(20, 0, 30)),
        g.ellipse_to_box(make_random_ellipses(20, 1, 30)),
    )
    assert_close(g.box_iou(a, b), box_iou(a, b))
    assert_close(g.box_iou(a, b, aligned=True), box_iou(a, b).diagonal())


def test_nms_matches_greedy_reference(device):
    shapes, rng = make_random_ellipses(300, 5, spread=70), np.random.default_rng(0)
    scores, labels = rng.integers(0, 50, 300), rng.integers(0, 2, 300)  # with ties
    polygons, expected = [make_polygon(shape, 256) for shape in shapes], []
    for i in sorted(range(300), key=lambda i: -scores[i]):
        same_label_polygons = (polygons[j] for j in expected if labels[j] == labels[i])
        if all(
            compute_shapely_iou(polygons[i], other) <= 0.3
            for other in same_label_polygons
            if other.intersects(polygons[i])
        ):
            expected.append(i)
    shapes, scores, labels = (torch.as_tensor(x, device=device) for x in (shapes, scores, labels))
    assert g.ellipse_nms(shapes, scores, 0.3, labels=labels).tolist() == expected
    assert g.ellipse_nms(shapes, scores, 0.3, labels=labels, max_kept=7).tolist() == expected[:7]
    assert g.ellipse_nms(shapes[:0], scores[:0], 0.3).tolist() == []


@pytest.mark.parametrize(
    ("target", "prediction", "expected"),
    [
        ((0, 0, 10, 10, 0), (0, 0, 20, 20, 0), 0.636294),
        ((0, 0, 20, 20, 0), (0, 0, 10, 10, 0), 1.613706),
        ((0, 0, 20, 10, 0), (0, 0, 20, 10, PI / 2), 1.125),
        ((0, 0, 20, 10, 0.3), (0, 0, 10, 20, 0.3 + PI / 2), 0),
        ((5, 5, 7, 7, 0), (5, 5, 7, 7, 1), 0),
        ((0, 0, 300, 200, 0), (30, 0, 300, 200, 0), 0.005),
    ],
)
def test_kl_has_expected_values_and_finite_gradients_under_autocast(
    target, prediction, expected, device
):
    prediction = make_tensor(prediction).float().to(device).requires_grad_()
    with torch.autocast(device, torch.bfloat16):
        kl = g.gaussian_kl(make_tensor(target).float().to(device), prediction)
    kl.sum().backward()
    assert kl.item() == pytest.approx(expected, abs=1e-6)
    assert prediction.grad.isfinite().all()


@given(ellipses, ellipses)
def test_kl_matches_torch_distributions(a, b):
    expected = kl_divergence(
        *(MultivariateNormal(*g.ellipse_to_gaussian(make_tensor(e))) for e in (a, b))
    )
    assert_close(g.gaussian_kl(make_tensor(a), make_tensor(b)), expected, atol=1e-6, rtol=1e-7)


def test_affine_transforms_give_expected_values():
    stretched = g.transform_ellipses(make_tensor(0, 0, 20, 10, PI / 4), [[2, 0, 0], [0, 1, 0]])
    assert_close(
        stretched, make_tensor(0, 0, 33.245, 12.032, math.radians(19.330)), atol=1e-3, rtol=0
    )
    flipped = g.transform_ellipses(make_tensor(30, 40, 9, 4, PI / 6), [[-1, 0, 100], [0, 1, 0]])
    assert_close(flipped, make_tensor(70, 40, 9, 4, -PI / 6))
    assert g.transform_boxes(
        make_tensor(100, 50, 200, 150), [[-2, 0, 3000], [0, 2, 200]]
    ).tolist() == [
        2600,
        300,
        2800,
        500,
    ]


@given(ellipses, matrices)
def test_transformed_boundary_points_lie_on_transformed_ellipse(ellipse, matrix):
    assume(abs(np.linalg.det(matrix[:, :2])) > 0.05)
    points = g.ellipse_to_outline(make_tensor(*ellipse), 9).numpy() @ matrix[:, :2].T + matrix[:, 2]
    radius = g.compute_squared_mahalanobis(
        torch.tensor(points), g.transform_ellipses(make_tensor(*ellipse), matrix)
    )
    assert_close(radius, torch.ones_like(radius), atol=1e-5, rtol=0)


@given(ellipses)
def test_conversions_round_trip_to_canonical_ellipse(ellipse):
    e = make_tensor(ellipse)
    outline = torch.tensor(np.array(make_polygon(ellipse).exterior.coords))
    for converted in (
        g.canonicalize_ellipses(e),
        g.gaussian_to_ellipse(*g.ellipse_to_gaussian(e)),
        g.diameters_to_ellipse(g.ellipse_to_diameters(e)),
        g.outline_to_ellipse(outline[None]),
        g.outline_to_ellipse(outline.flip(0)[None]),
    ):
        assert converted[0, 2] >= converted[0, 3]
        assert -PI / 2 <= converted[0, 4] < PI / 2
        assert g.gaussian_kl(e, converted) < 1e-8
    assert g.ellipse_to_box(e)[0].tolist() == pytest.approx(
        shapely.bounds(make_polygon(ellipse)), abs=1e-4
    )


def test_vertical_long_diameter_stays_vertical():
    assert g.diameters_to_ellipse(make_tensor(50, 40, 50, 60, 47, 50, 53, 50)).tolist() == [
        50,
        50,
        10,
        3,
        -PI / 2,
    ]


def test_rectangle_mask_outline_and_box_convert_to_expected_ellipses():
    mask = torch.zeros(20, 30, dtype=torch.bool)
    mask[4:10, 6:24] = True
    expected = make_tensor(
        15, 7, 18 / math.sqrt(3), 6 / math.sqrt(3), 0
    )  # a uniform variance is side^2 / 12
    assert_close(g.mask_to_ellipse(mask), expected)
    assert_close(g.outline_to_ellipse(make_tensor((6, 4), (24, 4), (24, 10), (6, 10))), expected)
    assert_close(g.box_to_ellipse(make_tensor(4, 6, 10, 24)), make_tensor(7, 15, 9, 3, -PI / 2))


@given(st.lists(ellipses, min_size=1, max_size=4), matrices)
def test_numpy_results_match_torch_results(rows, matrix):
    def compute_covariances(shapes):  # unlike angles, continuous under rounding
        return g.ellipse_to_gaussian(shapes)[1]

    functions = [
        lambda x: compute_covariances(g.canonicalize_ellipses(x)),
        lambda x: compute_covariances(g.transform_ellipses(x, matrix)),
        lambda x: compute_covariances(g.scale_ellipses(x, x[:, 2:4])),
        lambda x: compute_covariances(g.box_to_ellipse(g.ellipse_to_box(x))),
        lambda x: compute_covariances(g.diameters_to_ellipse(g.ellipse_to_diameters(x))),
        lambda x: compute_covariances(g.outline_to_ellipse(g.ellipse_to_outline(x))),
        lambda x: g.transform_boxes(g.ellipse_to_box(x), matrix),
        lambda x: g.gaussian_kl(x, x[:1]),
        lambda x: g.ellipse_iou(x, x),
        lambda x: g.ellipse_iou(x, x, mode="iof", upper=True),
        lambda x: g.box_iou(g.ellipse_to_box(x), g.ellipse_to_box(x[:1])),
        lambda x: compute_covariances(g.fuse_ellipses(x, x[:, 2])),
    ]
    for function in functions:
        result = function(np.array(rows))
        assert isinstance(result, np.ndarray)
        np.testing.assert_allclose(result, function(make_tensor(*rows)), rtol=1e-7, atol=1e-7)
