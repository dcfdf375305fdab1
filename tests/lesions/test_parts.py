import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.svm import LinearSVC
from support import texture

from noctule import Scan
from noctule.elm.hard_negatives import HardNegativeELM, HardNegativeSettings, margins, subsample
from noctule.features.lesions.image import NormalisedImage
from noctule.features.lesions.spots import describe_spots, find_spots
from noctule.foundation.hardware import choose_hardware
from noctule.networks.backbone import FrozenBackbone
from noctule.networks.runtime import Runtime, Weights
from noctule.recipes.catalogue import load_recipe
from noctule.recipes.finders.detections import detect_regions, detect_spots
from noctule.recipes.papers.vgg_elm import cut_windows, window_centres
from noctule.tasks.segmentation.metrics import LesionResults, ScanScore
from noctule.validation.matching import Reference


def image_of(values, spacing=(1.0, 1.0, 2.0)):
    return NormalisedImage.of(Scan(values.astype(np.float32), spacing=spacing))


@given(st.integers(0, 999))
def test_matching_equals_brute_force(seed):
    random, spacing = np.random.default_rng(seed), np.array([2.9, 0.71, 1.13])
    mask, points = random.random((5, 14, 12)) < 0.01, random.integers((5, 14, 12), size=(30, 3))
    mask[2, 3, 3] = mask[3, 4, 4] = True  # touching by a corner
    reference = Reference.of(mask, spacing)
    assert len(set(reference.match(np.array([[2, 3, 3], [3, 4, 4]])))) == 1
    for point, lesion in zip(points, reference.match(points), strict=True):
        distances = np.linalg.norm((reference.voxels - point) * spacing, axis=1)
        assert lesion in (
            reference.numbers[distances < distances.min() + 1e-9] if distances.min() <= 3 else [0]
        )


def test_metrics_of_a_worked_example():
    def scan(scores, matches, lesions, volumes):
        return ScanScore(
            np.array(scores),
            np.array(scores) > 0,
            np.array(matches),
            lesions,
            *volumes,
            1.0,
        )

    # The second hit on lesion 1 is ignored, and lesion 2 is found only below the threshold.
    scored = LesionResults(
        [scan([5, 4, 3, -1], [1, 1, 0, 2], 3, (30, 10, 8)), scan([2, -3], [0, 0], 0, (4, 0, 0))],
        np.arange(2),
    )
    values = {name: value[0] for name, value in scored.measure(np.ones((1, 2))).items()}
    expected = {
        "sensitivity": 1 / 3,
        "precision": 1 / 3,
        "f1": 1 / 3,
        "false_positives_per_scan": 1,
        "dice": 0.4,
        "count_error": 0.5,
        "volume_error_mm3": 12,
        "sensitivity_at_0.5": 1 / 3,
        "sensitivity_at_1": 2 / 3,
    }
    assert {name: values[name] for name in expected} == pytest.approx(expected)


def test_hard_negative_refitting_reaches_the_squared_hinge_optimum():
    features = torch.randn(600, 4, generator=torch.Generator().manual_seed(0))
    positive = features[:, :2].norm(dim=1) < 0.6
    learner = HardNegativeELM.of(
        features, positive, HardNegativeSettings(hidden_nodes=30, ridge=1.0, rounds=30), 0
    )
    machine = LinearSVC(C=0.5, fit_intercept=False, tol=1e-8).fit(learner.hidden, positive)
    np.testing.assert_allclose(
        margins(learner.fit(torch.ones(600))[0], features),
        machine.decision_function(learner.hidden),
        atol=0.05,
    )


def test_smoothing_and_sampling_agree_with_scipy():
    image = image_of(texture(0, (40, 40, 24)), (0.5, 1.0, 2.0))
    values, inner = image.values.numpy(), (slice(8, -8), slice(16, -16), slice(8, -8))
    np.testing.assert_allclose(
        image.smooth(image.values, 2, 2)[inner],
        ndimage.gaussian_filter(values, (1, 4, 2))[inner],
        atol=1e-4,
    )
    sampled = image.sample(
        image.values, torch.tensor([[3, 10, 39]]), torch.tensor([[0.7, -1.2], [-9.0, 3.0]]), step=1
    )
    np.testing.assert_allclose(
        sampled[0],
        ndimage.map_coordinates(values, [[4, 4], [11.4, -8], [37.8, 42]], order=1, mode="nearest"),
        atol=1e-5,
    )


@pytest.mark.parametrize("place", [(20, 20, 0), (0, 20, 9), (20, 20, 5), (25, 39, 9)])
def test_a_spot_is_found_and_outlined_also_at_the_edge(place):
    values = 100 + np.random.default_rng(0).normal(size=(40, 40, 10))
    rows, columns = np.ogrid[:40, :40]
    spot = np.hypot(rows - place[0], columns - place[1]) < 1.9
    values[spot, place[2]] = 30
    image = image_of(values)
    points = find_spots(image, 200, -1)
    assert all(each.isfinite().all() for each in describe_spots(image, points, -1))
    detections = detect_spots(
        image, points.numpy(), 1 - image.values[tuple(points.T)].numpy(), 0.5, -1
    )
    np.testing.assert_array_equal(image.turn.undo(detections.labels), values == 30)


def test_regions_keep_their_best_voxel_and_rejected_ones_stay_listed():
    points = np.array([[0, 0, 0], [0, 1, 1], [0, 5, 5], [0, 5, 6], [0, 9, 9]])
    detections = detect_regions(
        image_of(texture(0, (10, 10, 2))), points, np.array([0.2, 0.9, 0.3, 0.1, -1]), 0.0, 0.5
    )
    assert (
        detections.points.tolist(),
        detections.sizes.tolist(),
        detections.detected.tolist(),
    ) == (
        [[0, 1, 1], [0, 5, 5]],
        [2, 2],
        [True, False],
    )
    assert detections.labels.sum() == 2


@pytest.mark.parametrize("side", [0, 3])
def test_every_scan_gives_negative_windows(side):
    image = image_of(texture(0, (60, 60, 12)))
    mask = np.zeros(image.values.shape, bool)
    mask[6, 30 : 30 + side, 30 : 30 + side] = True
    points, on_lesion = window_centres(image, Reference.of(mask, image.spacing), 20)
    assert on_lesion.tolist() == mask[*points.T].tolist() == [True] * side**2 + [False] * 20


@pytest.mark.parametrize("size", [96, 224])
def test_fc8_of_a_window_is_the_output_of_vgg(size):
    runtime = Runtime(choose_hardware("cpu", "float32"), Weights())
    image = image_of(texture(0, (60, 60, 2)))
    points = torch.tensor([[1, 30, 20]])
    ours = load_recipe("vgg-elm-gba", {"input_size": size}).extract(image, runtime, points)
    vgg = FrozenBackbone(runtime.weights.pinned["vgg16.tv_in1k"], size, runtime.hardware).get()
    expected = vgg.network(vgg.normalise(cut_windows(image, points, 41, 0.25, size)))
    torch.testing.assert_close(ours["features"].float(), expected, atol=0.01, rtol=0)


@given(st.integers(0, 400), st.integers(0, 400), st.integers(2, 500))
def test_thinning_spares_rare_lesions_and_keeps_each_side_weight(lesions, others, most):
    positive = torch.from_numpy(np.random.default_rng(0).permutation(lesions + others) < lesions)
    kept, stands_for = subsample(positive, most)
    assert len(kept) <= most
    if lesions + others <= most:
        assert len(kept) == lesions + others
    if lesions <= most // 2:
        assert positive[kept].sum() == lesions
    for side, count in ((positive[kept], lesions), (~positive[kept], others)):
        assert count <= stands_for[side].sum() <= 2 * count
