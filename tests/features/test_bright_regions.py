import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support import texture

from noctule.features.bright_regions import (
    FLOOR,
    REGION,
    brain_depth,
    multiscale_retinex,
    spatial_fuzzy_c_means,
)
from noctule.recipes.catalogue import load_recipe

ROWS, COLUMNS = np.indices((128, 128)) - 63.5
RADIUS = np.hypot(ROWS, COLUMNS)
BRAIN, SCALP = RADIUS < 50, (RADIUS > 56) & (RADIUS < 60)
LESION = np.hypot(ROWS - 12, COLUMNS + 15) < 5


def head(seed):
    """A slice whose scalp is brighter than its lesion, under an uneven field."""
    noise = np.random.default_rng(seed).normal(1, 0.03, RADIUS.shape)
    return ((0.4 * BRAIN + 0.3 * LESION + 0.9 * SCALP) * noise * (1 + ROWS / 400)).clip(0, 1)


def test_depth_is_the_distance_from_the_surface_of_the_brain():
    expected = (50 - RADIUS).clip(min=0) / 128
    np.testing.assert_allclose(brain_depth(head(0)), expected, atol=1.5 / 128)


@pytest.mark.parametrize("step", [3, 4])
def test_a_small_picture_loses_its_scalp_too(step):
    inside = brain_depth(head(0)[::step, ::step]) > 0
    assert not inside[SCALP[::step, ::step]].any()
    assert inside[RADIUS[::step, ::step] < 40].all()


@given(st.integers(0, 99))
def test_the_region_is_the_lesion_and_not_the_scalp(seed):
    image = (255 * head(seed)).astype(np.uint8)[None]
    inner, whole = (
        load_recipe("ms-sfla-kelm", {"brain": brain, "clusters": 4}).segmented(image)[0][REGION] > 0
        for brain in (True, False)
    )
    assert 2 * (inner & LESION).sum() / (inner.sum() + LESION.sum()) > 0.9
    assert whole[SCALP].mean() > 0.5


@pytest.mark.parametrize("level", [0, 255])
def test_a_blank_image_has_finite_descriptors(level):
    blank = torch.full((1, 1, 32, 32), level, dtype=torch.uint8)
    features = load_recipe("ms-sfla-kelm").extractor(None).extract(blank)
    assert all(each.isfinite().all() for each in features.values())


def test_pixels_outside_change_neither_surrounds_nor_centres():
    image = texture(0, BRAIN.shape)
    other = np.where(RADIUS < 53, image, 255).astype(np.uint8)
    first, second = (multiscale_retinex(each / 255, (5, 20), BRAIN) for each in (image, other))
    np.testing.assert_allclose(first[BRAIN], second[BRAIN], atol=1e-5)
    first, second = (spatial_fuzzy_c_means(each, 4, inside=BRAIN) for each in (image, other))
    np.testing.assert_allclose(first.centres, second.centres, atol=1e-3)


def test_without_its_spatial_term_csfcm_is_plain_fcm():
    image = texture(0)
    pixels, centres = image.ravel().astype(float), np.array([80.0, 110, 140])
    for _ in range(500):
        distances = (pixels - centres[:, None]) ** 2 + 1e-12
        memberships = 1 / (distances[:, None] / distances).sum(1)
        centres = memberships**2 @ pixels / (memberships**2).sum(1)
    result = spatial_fuzzy_c_means(image, 3, p=1, q=0)
    np.testing.assert_allclose(result.centres, centres, atol=0.05)
    np.testing.assert_allclose(result.memberships.reshape(3, -1), memberships, atol=5e-3)


def test_the_spatial_term_follows_its_equations_and_cleans_noise():
    truth = np.indices((64, 64))[0] > 31
    image = (90 + 60 * truth + np.random.default_rng(0).normal(0, 20, truth.shape)).astype(np.uint8)
    plain, spatial = spatial_fuzzy_c_means(image, 2, 1, 0), spatial_fuzzy_c_means(image, 2)
    local = ndimage.uniform_filter(plain.memberships, (1, 3, 3), mode="nearest")
    z = plain.memberships**2 * (local * plain.memberships) ** 2
    np.testing.assert_allclose(spatial.memberships, z / z.sum(0), atol=1e-4)
    assert (spatial.labels != truth).mean() < 0.7 * (plain.labels != truth).mean()


def test_retinex_is_the_log_ratio_to_gaussian_surrounds():
    image = texture(0) / 255
    expected = np.mean(
        [
            np.log((image + FLOOR) / ndimage.gaussian_filter(image + FLOOR, r / 2**0.5))
            for r in (2, 5)
        ],
        axis=0,
    )
    np.testing.assert_allclose(
        multiscale_retinex(image, (2, 5))[16:-16, 16:-16], expected[16:-16, 16:-16], atol=1e-3
    )
