import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import save_nifti, texture

from noctule import Scan, read_scan
from noctule.recipes.catalogue import load_recipe
from noctule.scans.regions import ZOOM, Region, measure_region, region_views

VIEW = load_recipe("default", {"view.size": 70}).view


def ball(path, spacing, flip=1):
    """A bright ball with a radius of 10 mm, away from the middle of the volume."""
    axes = [
        np.arange(0, 60, step) - centre for step, centre in zip(spacing, (20, 30, 36), strict=True)
    ]
    inside = (np.linalg.norm(np.meshgrid(*axes, indexing="ij"), axis=0) <= 10)[::flip]
    affine = np.diag([flip * spacing[0], *spacing[1:], 1])
    return read_scan(save_nifti(path, 100 * inside.astype(np.int16), affine)), inside


@pytest.mark.parametrize(("spacing", "flip"), [((1, 1, 1), 1), ((0.5, 1, 2), -1)])
def test_a_ball_is_a_disc_in_all_three_planes_whatever_the_voxels(spacing, flip, tmp_path):
    scan, inside = ball(tmp_path / "ball.nii", spacing, flip)
    region = Region.of(inside, scan)
    views = region_views(scan, region, VIEW, whole=False).images[:, 0] > 127
    radius = 70 * 10 / (ZOOM * region.span)
    disc = np.hypot(*np.indices((70, 70)) - 34.5) <= radius
    assert len(views) == 3
    assert ((views & disc).sum((1, 2)) / (views | disc).sum((1, 2))).min() > 0.9
    size, _, flatness, *_ = np.exp(measure_region(scan, inside, VIEW))
    assert size == pytest.approx(10, rel=0.02)
    assert flatness == pytest.approx(1, abs=0.1)


@given(st.integers(0, 999), st.sampled_from([(9, 9), (1, 30), (40, 25), (6, 7, 2), (5, 5, 5)]))
def test_any_region_has_finite_measures_and_a_picture(seed, shape):
    random = np.random.default_rng(seed)
    inside = random.random(shape) < random.choice([0, 0.1, 1.1])
    inside.flat[random.integers(inside.size)] = True
    scan = Scan(random.choice([0, 1]) * random.random(shape, np.float32))
    assert np.isfinite(measure_region(scan, inside, VIEW)).all()
    assert region_views(scan, Region.of(inside, scan), VIEW, whole=False).images.shape[2:] == (
        70,
        70,
    )


def test_only_the_size_depends_on_the_size_of_a_pixel():
    pixels, inside = texture(0), np.hypot(*np.indices((64, 64)) - 30) < 12
    small, large = (measure_region(Scan(pixels, spacing=(mm, mm)), inside, VIEW) for mm in (1, 4))
    np.testing.assert_allclose((large - small)[:2], np.log(4), rtol=1e-5)
    np.testing.assert_allclose(large[2:], small[2:], atol=1e-4)
