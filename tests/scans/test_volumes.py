from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from support import save, save_nifti, texture

from noctule import InputError, Scan, read_scan
from noctule.scans.masks.files import read_mask
from noctule.scans.orientation import upright

VALUES = texture(0, (20, 24, 16)).astype(np.float32)
AFFINE = np.array([[-1.0, 0, 0, 30], [0, 1.5, 0, -10], [0, 0, 3, 5], [0, 0, 0, 1]])
SHIPPED = sorted((Path(nibabel.__file__).parent / "tests/data").glob("*.nii*"))
TURNS = st.tuples(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3))


def turned(values, turn):
    return nibabel.Nifti1Image(values, AFFINE).as_reoriented(np.column_stack(turn))


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_scaling_and_a_trailing_axis(tmp_path, kind):
    image = kind(VALUES[..., None] * 0.37 - 20, AFFINE)
    image.set_data_dtype(np.int16)
    nibabel.save(image, tmp_path / "a.nii.gz")
    scan = read_scan((tmp_path / "a.nii.gz").rename(tmp_path / "no extension"))
    np.testing.assert_allclose(scan.pixels, VALUES * 0.37 - 20, atol=0.01)
    np.testing.assert_allclose(scan.affine, AFFINE)
    assert scan.spacing == (1, 1.5, 3)


def test_nan_is_background_and_one_slice_is_2d(tmp_path):
    values = VALUES[:, :, :1].copy()
    values[0, 0] = np.nan
    scan = read_scan(save_nifti(tmp_path / "a.nii", values, AFFINE))
    np.testing.assert_array_equal(scan.pixels, np.nan_to_num(values[:, :, 0]))


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: file.name)
def test_shipped_files(file):
    image = nibabel.load(file)
    if len(image.shape) != 3:
        with pytest.raises(InputError, match=r"it is [46]D"):
            read_scan(file)
        return
    expected = image.get_fdata()
    np.testing.assert_allclose(
        read_scan(file).pixels[~np.isnan(expected)], expected[~np.isnan(expected)], rtol=1e-6
    )


@given(TURNS)
def test_every_orientation_looks_the_same_upright(turn):
    image = turned(VALUES, turn)
    scan, plain = Scan(image.get_fdata(dtype=np.float32), image.affine), Scan(VALUES, AFFINE)
    for plane in ("axial", "sagittal", None):
        own = upright(scan, plane)
        view = own.apply(scan.pixels)
        np.testing.assert_array_equal(view, upright(plain, plane).apply(VALUES))
        np.testing.assert_array_equal(own.undo(view), scan.pixels)
        assert scan.pixels[tuple(own.indices(np.array([[1, 2, 3]]))[0])] == view[1, 2, 3]


@given(turn=TURNS)
def test_masks_are_matched_in_world_space(tmp_path_factory, turn):
    mask, path = (VALUES > 130).astype(np.uint8), tmp_path_factory.mktemp("mask") / "mask.nii"
    nibabel.save(turned(mask, turn).slicer[:], path)
    np.testing.assert_array_equal(
        read_mask(path, Scan(VALUES, AFFINE + np.diag([1e-4, 0, 0, 0]))).inside, mask
    )


def test_a_cropped_mask_is_placed_and_a_distant_one_refused(tmp_path):
    mask = np.zeros(VALUES.shape, np.uint8)
    mask[5:8, 6:9, 7] = 1
    nibabel.save(nibabel.Nifti1Image(mask, AFFINE).slicer[4:10, 4:10, 5:9], tmp_path / "crop.nii")
    np.testing.assert_array_equal(
        read_mask(tmp_path / "crop.nii", Scan(VALUES, AFFINE)).inside, mask
    )
    away = AFFINE + np.outer([500, 0, 0, 0], [0, 0, 0, 1])
    with pytest.raises(InputError, match="does not overlap"):
        read_mask(save_nifti(tmp_path / "away.nii", mask, away), Scan(VALUES, AFFINE))


def test_a_picture_mask_must_have_its_image_size(tmp_path):
    with pytest.raises(InputError, match="same size"):
        read_mask(
            save(tmp_path / "mask.png", 255 * (texture(0) > 130).astype(np.uint8)),
            Scan(VALUES[:, :, 0]),
        )


def test_a_mask_that_lost_its_header_is_refused(tmp_path):
    path = save_nifti(tmp_path / "mask.nii", (VALUES > 130).astype(np.uint8), np.eye(4))
    with pytest.raises(InputError, match="identity affine"):
        read_mask(path, Scan(VALUES, np.eye(4) - np.outer([2, 2, 2, 0], [0, 0, 0, 1])))


def test_picture_masks_as_tools_save_them(tmp_path):
    disc = np.hypot(*np.ogrid[-32:32, -20:44]) < 9
    image = Scan(np.zeros(disc.shape))
    coloured = np.where(disc[..., None], [253, 231, 37], [68, 1, 84]).astype(np.uint8)
    blurred = (255 * gaussian_filter(disc * 1.0, 1)).astype(np.uint8)
    for name, pixels in {
        "a.png": coloured,
        "b.png": blurred,
        "c.jpg": disc * np.uint8(255),
        "d.png": disc * np.uint8(1),
    }.items():
        assert (read_mask(save(tmp_path / name, pixels), image).inside != disc).sum() <= 4
    transparent = np.full((64, 64, 4), [255, 255, 255, 0], np.uint8)
    assert not read_mask(save(tmp_path / "e.png", transparent), image).inside.any()
    with pytest.raises(InputError, match="background as 0"):
        read_mask(save(tmp_path / "f.png", ~disc * np.uint8(255)), image)
