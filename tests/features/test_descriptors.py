import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.filters import threshold_otsu
from support import texture

from noctule.features.descriptors import (
    FLOOR,
    box_dimension,
    multiscale_retinex,
    orders,
    otsu_thresholds,
    pseudo_zernike,
    radial_polynomial,
    sfta,
    spatial_fuzzy_c_means,
)
from noctule.scans.masks.lesions import borders


def test_radial_polynomials_are_the_known_ones_and_orthogonal():
    r, weights = np.polynomial.legendre.leggauss(40)
    r, weights = (r + 1) / 2, weights / 2
    for (n, m), expected in {
        (1, 0): 3 * r - 2,
        (2, 0): 10 * r**2 - 12 * r + 3,
        (2, 1): 5 * r**2 - 4 * r,
    }.items():
        np.testing.assert_allclose(radial_polynomial(n, m, r), expected, atol=1e-12)
    basis = np.array([radial_polynomial(n, 3, r) for n in range(3, 26)])
    np.testing.assert_allclose(
        basis * r * weights @ basis.T, np.diag(0.5 / np.arange(4, 27)), atol=1e-10
    )


@pytest.mark.parametrize("size", [32, 33])
def test_moments_equal_the_plain_sum(size):
    image, axis = texture(0, (size, size)) / 255, (2 * np.arange(size) + 1) / size - 1
    z = axis + 1j * axis[:, None]
    expected = []
    for n, m in orders(6):
        terms = image * radial_polynomial(n, m, abs(z)) * np.exp(-1j * m * np.angle(z))
        expected.append(abs((n + 1) / np.pi * terms[abs(z) <= 1].sum()) * (2 / size) ** 2)
    np.testing.assert_allclose(pseudo_zernike(image, 6), expected, atol=1e-5)


@given(st.floats(0, 360))
def test_moments_do_not_change_under_rotation(angle):
    image = ndimage.gaussian_filter(np.pad(texture(1) / 255, 32), 2)
    np.testing.assert_allclose(
        pseudo_zernike(ndimage.rotate(image, angle, reshape=False), 8),
        pseudo_zernike(image, 8),
        atol=4e-3,
    )


def test_known_dimensions():
    rows, columns = np.indices((256, 256))
    shapes = np.stack([rows == 100, rows >= 0, (rows & columns) == 0, rows < 0])
    np.testing.assert_allclose(box_dimension(shapes), [1, 2, np.log2(3), 0], atol=1e-9)


@given(st.integers(0, 99))
def test_borders_and_the_first_threshold_agree_with_libraries(seed):
    image = texture(seed)
    mask = image > 110
    np.testing.assert_array_equal(
        borders(mask[None])[0],
        mask & ~ndimage.binary_erosion(mask, np.ones((3, 3)), border_value=1),
    )
    assert otsu_thresholds(np.bincount(image.ravel(), minlength=256), 1) == [threshold_otsu(image)]


@pytest.mark.parametrize(
    "image", [texture(0), np.zeros((40, 40), np.uint8), np.full((40, 40), 255, np.uint8)]
)
def test_sfta_has_48_finite_features(image):
    assert np.isfinite(sfta(image)).sum() == 48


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
