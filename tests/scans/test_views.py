import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import texture

from noctule import Scan
from noctule.scans.views import ViewSettings, is_ct, prepare_views

PIXELS = texture(0, (90, 120)).astype(np.float32)


def view(pixels, tags=None, **settings):
    return prepare_views(
        Scan(pixels.astype(np.float32), tags=tags or {}), ViewSettings(size=64, **settings)
    ).images.astype(int)


@given(st.floats(1e-3, 257), st.floats(0, 500))
def test_gain_and_offset_change_nothing(gain, offset):
    assert abs(view(gain * (PIXELS + offset)) - view(PIXELS)).max() <= 1


@pytest.mark.parametrize("place", [(0, 0), (40, 50)])
def test_a_hot_pixel_changes_nothing(place):
    hot = PIXELS.copy()
    hot[place] = 65535
    assert abs(view(hot) - view(PIXELS)).max() <= 5


def test_a_small_bright_lesion_stays_brighter_than_all_else():
    pixels = texture(0, (200, 200)).astype(np.float32)
    pixels[100:106, 100:106] = 400
    image = prepare_views(Scan(pixels), ViewSettings(size=200)).images[0, 0]
    assert image[pixels == 400].min() > image[pixels < 400].max() + 5


def test_edges_are_kept():
    pixels = np.full((60, 200), 50.0)
    pixels[:, :6] = pixels[:, -6:] = 100
    image = view(pixels)[0, 0]
    assert image[:, [0, -1]].min() > 200


def test_a_blank_image_is_black():
    assert not view(np.full((30, 30), 7)).any()


def test_ct_is_windowed_and_never_stretched():
    settings = {
        "tags": {"Modality": "CT", "units": "Hounsfield"},
        "ct_window": [40, 80],
        "trim": False,
    }
    assert np.unique(view(np.full((30, 30), 20), **settings)) == [64]
    assert np.unique(view(np.full((30, 30), 60), **settings)) == [191]


def test_ct_is_recognised_without_a_tag():
    random = np.random.default_rng(0)
    ct = random.normal(-1000, 5, (60, 60))
    ct[15:45, 15:45] = random.normal(35, 10, (30, 30))
    assert is_ct(Scan(ct))
    assert not is_ct(Scan(PIXELS))
    assert not is_ct(Scan(random.uniform(-4096, 4096, (60, 60))))  # a phase image


def test_volumes_are_sampled_by_millimetre():
    counts = []
    for thickness, slices in ((0.5, 80), (1, 40), (2, 20)):
        scan = Scan(
            texture(0, (32, 32, slices)).astype(np.float32),
            np.diag([1, 1, thickness, 1]),
            (1, 1, thickness),
        )
        views = prepare_views(scan, ViewSettings(size=32))
        counts.append(len(views.images))
        assert views.slices[0] * thickness == 2
    assert counts == [10, 10, 10]
