"""Tests of NRRD, MetaImage, Analyze and MGZ, and of TIFF pages and voxel sizes."""

import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
from scipy.spatial.transform import Rotation
from support import save, save_nifti, texture

from noctule import InputError, read_scan
from noctule.scans.finding import find_scans
from noctule.scans.formats import pair_of

VALUES = texture(0, (20, 24, 16)).astype(np.int16)
PAGES = np.moveaxis(VALUES, 2, 0).astype(np.uint8)
AFFINE = nibabel.affines.from_matvec(
    Rotation.from_rotvec([0.2, -0.1, 0.4]).as_matrix() * [-0.5, 1.5, 3], [30, -10, 5]
)


def converted(folder, name):
    """Write the test volume with ITK or nibabel into its own folder."""
    (folder / "out").mkdir()
    path, source = folder / "out" / name, save_nifti(folder / "source.nii", VALUES, AFFINE)
    if path.suffix in (".nrrd", ".nhdr", ".mha", ".mhd"):
        SimpleITK.WriteImage(SimpleITK.ReadImage(source), path, useCompression="z" in name)
    else:
        nibabel.save(nibabel.load(source), path)
    return path


NAMES = ["a.nrrd", "z.nrrd", "a.nhdr", "z.nhdr", "a.mha", "a.mhd", "z.mhd", "a.mgz", "a.mgh"]


@pytest.mark.parametrize("name", [*NAMES, "a.hdr", "a.img", "a.img.gz"])
def test_each_format_gives_the_nifti_files_voxels_in_the_same_places(tmp_path, name):
    path = converted(tmp_path, name)
    for scan in (read_scan(path), read_scan(path.parent)):
        np.testing.assert_array_equal(scan.pixels, VALUES)
        np.testing.assert_allclose(scan.affine, AFFINE, atol=1e-4)
    assert not find_scans(path.parent).passed_over


@pytest.mark.parametrize("name", [*NAMES, "a.hdr"])
def test_a_cut_or_missing_data_file_is_named(tmp_path, name):
    path = converted(tmp_path, name)
    data = max(path.parent.iterdir(), key=lambda file: file.stat().st_size)
    data.write_bytes(data.read_bytes()[:-3000])
    with pytest.raises(InputError, match="cut short"):
        read_scan(path)
    if data != path:
        data.unlink()
        with pytest.raises(InputError, match="is missing"):
            read_scan(path)


def test_analyze_has_a_voxel_size_and_no_orientation(tmp_path):
    nibabel.save(nibabel.AnalyzeImage(VALUES, np.diag([-0.5, 1.5, 3, 1])), tmp_path / "a.img")
    scan = read_scan(tmp_path / "a.img")
    np.testing.assert_array_equal(scan.pixels, VALUES)
    assert (scan.spacing, scan.affine) == ((0.5, 1.5, 3), None)


@pytest.mark.parametrize(
    ("fields", "spacing"), [("", None), ('spacings: 5 5 20\nunits: "um" "um" "um"\n', (5, 5, 20))]
)
def test_a_bare_nrrd_gets_no_made_up_geometry(tmp_path, fields, spacing):
    header = f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 24 20 16\n{fields}encoding: raw\n\n"
    (tmp_path / "a").write_bytes(header.encode() + PAGES.tobytes())
    scan = read_scan(tmp_path / "a")
    assert scan.affine is None
    assert scan.spacing == (spacing and pytest.approx(np.divide(spacing, 1000)))


def test_itk_pictures_4d_files_and_huge_headers(tmp_path):
    picture = SimpleITK.GetImageFromArray(PAGES[0])
    picture.SetSpacing([0.2, 0.3])
    SimpleITK.WriteImage(picture, tmp_path / "a.mha")
    scan = read_scan(tmp_path / "a.mha")
    np.testing.assert_array_equal(scan.pixels, PAGES[0])
    assert scan.spacing == pytest.approx((0.3, 0.2))
    assert np.isnan(scan.voxel_mm3)
    film = SimpleITK.GetImageFromArray(np.stack([PAGES] * 2), isVector=False)
    SimpleITK.WriteImage(film, tmp_path / "b.nrrd")
    (tmp_path / "c").write_text(
        "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4000 4000 4000\nencoding: raw\n\n"
    )
    for name, reason in (("b.nrrd", "4D"), ("c", "limits")):
        with pytest.raises(InputError, match=reason):
            read_scan(tmp_path / name)


def test_every_page_of_a_tiff_is_read_but_not_its_thumbnail(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for part in (PAGES[0], PAGES[1:6], PAGES[6], PAGES[7:]):
            file.write(part)
        file.write(PAGES[0, ::3, ::3], subfiletype=1)
    np.testing.assert_array_equal(read_scan(tmp_path / "a.tif").pixels, VALUES)
    tifffile.imwrite(tmp_path / "a.tif", PAGES[0, 1:], append=True)
    with pytest.raises(InputError, match="pages differ in size"):
        read_scan(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("options", "spacing"),
    [
        ({"imagej": True, "metadata": {"axes": "ZYX", "unit": "mm", "spacing": 3}}, (0.25, 0.5, 3)),
        ({"imagej": True, "metadata": {"axes": "ZYX", "unit": "um"}}, (25e-5, 5e-4, 1e-3)),
        ({"imagej": True, "metadata": {"axes": "TYX", "unit": "mm"}}, None),
        ({"imagej": True, "metadata": {"axes": "ZYX"}}, None),
        (
            {"ome": True, "metadata": {"axes": "ZYX"} | {f"PhysicalSize{a}": 20 for a in "XYZ"}},
            (0.02,) * 3,
        ),
        ({}, None),
    ],
)
def test_imagej_and_ome_sizes_are_kept_and_a_print_resolution_is_not(tmp_path, options, spacing):
    tifffile.imwrite(tmp_path / "a.tif", PAGES, resolution=(2, 4), **options)
    assert read_scan(tmp_path / "a.tif").spacing == (spacing and pytest.approx(spacing))


@pytest.mark.parametrize("colours", [1, 3])
@pytest.mark.parametrize("extra", ["unspecified", "assocalpha", "unassalpha"])
def test_only_unassociated_alpha_darkens_a_tiff(tmp_path, colours, extra):
    values = np.moveaxis(PAGES[: colours + 1], 0, 2).copy()
    values[..., -1] = 255 * (np.arange(24) > 5)
    kind = "rgb" if colours == 3 else "minisblack"
    tifffile.imwrite(tmp_path / "a.tif", values, photometric=kind, extrasamples=[extra])
    expected = values[..., :-1] * (values[..., -1:] > 0 if extra == "unassalpha" else 1)
    np.testing.assert_array_equal(read_scan(tmp_path / "a.tif").channels, expected)


@pytest.mark.parametrize("name", ["a.pgm", "a.jp2"])
def test_rarer_pictures(tmp_path, name):
    np.testing.assert_array_equal(read_scan(save(tmp_path / name, PAGES[0])).pixels, PAGES[0])


@pytest.mark.parametrize(
    "names", [("a.hdr", "a.img"), ("A.HDR", "A.IMG"), ("b.hdr.gz", "b.img.gz")]
)
def test_both_files_of_a_pair_count_as_inputs(names, tmp_path):
    files = [tmp_path / name for name in names]
    for file in files:
        file.touch()
    assert {*pair_of(files[0])} >= {*files} <= {*pair_of(files[1])}
