import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.filters import threshold_otsu
from support import texture

from noctule.features.descriptors import (
    box_dimension,
    orders,
    otsu_thresholds,
    pseudo_zernike,
    radial_polynomial,
    relative_moments,
    sfta,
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


def test_relative_moments_tell_a_region_brightness_only_by_the_first():
    dim, bright = (relative_moments(texture(0) * factor, 6) for factor in (0.5, 1.0))
    assert bright[0] - dim[0] == pytest.approx(np.log(2), abs=0.05)
    np.testing.assert_allclose(dim[1:], bright[1:], rtol=0.01)
