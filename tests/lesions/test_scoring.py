"""The measures of outlines, against brute force and known values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist

from noctule.scans.masks.lesions import longest_diameter
from noctule.tasks.segmentation.metrics import LesionResults, ScanScore
from noctule.tasks.segmentation.scoring import compare_class

SPACING = np.array([2.5, 0.7, 1.1])


def blobs(random, shape):
    field = ndimage.gaussian_filter(random.normal(size=shape), 1.5)
    return field > np.quantile(field, 0.8)


def surface(mask):
    """The marked voxels with an unmarked face neighbour. A single slice has none above or below."""
    steps = [*np.eye(3, dtype=int)[len(mask) == 1 :], *-np.eye(3, dtype=int)[len(mask) == 1 :]]
    padded = np.pad(mask, 1)
    return np.array([v for v in np.argwhere(mask) if not all(padded[*(v + 1 + s)] for s in steps)])


@given(st.integers(0, 999), st.sampled_from([(1, 20, 18), (7, 12, 10)]))
def test_overlap_and_surface_distances_equal_brute_force(seed, shape):
    random = np.random.default_rng(seed)
    ours, truth = blobs(random, shape), blobs(random, shape)
    score = ScanScore.of(compare_class(ours, truth, SPACING))
    distances = cdist(surface(ours) * SPACING, surface(truth) * SPACING)
    sides = distances.min(0), distances.min(1)
    assert score.dice == pytest.approx(2 * (ours & truth).sum() / (ours.sum() + truth.sum()))
    assert score.surface_distance == pytest.approx(np.concatenate(sides).mean())
    assert score.hausdorff == pytest.approx(max(np.percentile(each, 95) for each in sides))
    assert score.by_lesion[:, [1, 3]].sum(0).tolist() == [truth.sum(), (ours & truth).sum()]


@given(st.integers(0, 999), st.sampled_from([(1, 60, 50), (9, 20, 20), (1, 1, 2000)]))
def test_the_longest_diameter_equals_brute_force(seed, shape):
    voxels = np.argwhere(blobs(np.random.default_rng(seed), shape))
    longest = cdist(voxels * SPACING, voxels * SPACING).max()
    assert longest_diameter(voxels, SPACING) == pytest.approx(longest + 0.7)


def test_lesions_are_scored_in_bands_of_size():
    truth, ours = np.zeros((2, 1, 40, 40), bool)
    truth[0, 2:4, 2:4] = truth[0, 20:32, 20:30] = True  # missed, and half outlined
    ours[0, 20:26, 20:30] = ours[0, 2:4, 30:32] = True
    arrays = compare_class(ours, truth, np.ones(3)) | {"diameters": np.array([2.4, 11.3])}
    bands = LesionResults([ScanScore.of(arrays)], np.zeros(1)).by_size(1, 0)
    values = {
        name: [band[key]["value"] for key in ("f1", "dice", "volume_bias")]
        for name, band in bands.items()
    }
    assert values == {"0 to 5": [0, 0, None], "10 to 20": [1, pytest.approx(2 / 3), -0.5]}


def test_volume_agreement_equals_the_analysis_of_variance():
    sizes = np.random.default_rng(0).integers(1, 90, (12, 1)) + np.arange(24).reshape(12, 2) % 7 * [
        1,
        3,
    ]
    none = np.empty(0, int)
    scans = [ScanScore(none, none > 0, none, 1, ours, true, 0) for true, ours in sizes]
    values = LesionResults(scans, np.arange(12)).measure(np.ones((1, 12)))
    rows, columns = 2 * sizes.mean(1).var(ddof=1), 12 * sizes.mean(0).var(ddof=1)
    error = (24 * sizes.var() - 11 * rows - columns) / 11
    assert values["volume_icc"] == pytest.approx(
        (rows - error) / (rows + error + (columns - error) / 6)
    )
    assert values["volume_bias"] == pytest.approx(sizes[:, 1].sum() / sizes[:, 0].sum() - 1)
