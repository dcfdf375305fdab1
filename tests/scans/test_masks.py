"""Tests that no marked lesion is lost or moved, however its mask was saved."""

import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom.uid import RTStructureSetStorage
from scipy import ndimage
from support import (
    dicom_item,
    save,
    save_dicom,
    save_nifti,
    save_segmentation,
    save_series,
    texture,
    write_sheet,
)

import noctule
from noctule import InputError, Scan, read_scan
from noctule.cohort.phantoms import head
from noctule.scans.masks.files import encode_mask, read_mask

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

AFFINE = np.array([[1.0, 0, 0, -20], [0, 1, 0, -30], [0, 0, 2, 8], [0, 0, 0, 1]])
VOLUME = (1000 * head((48, 40, 12), np.random.default_rng(0))[0]).astype(np.int16)
SCAN = Scan(VOLUME.astype(np.float32), AFFINE, tags={"format": "NIfTI"})
NUMBERS = np.zeros(VOLUME.shape, np.uint8)
NUMBERS[4:18, 4:16, 2:8], NUMBERS[30:33, 8:11, 2], NUMBERS[30:32, 28:30, 9] = 1, 2, 3
FLAT = np.zeros((200, 200), np.uint8)
for number in range(20):
    FLAT[6 + 9 * number : 10 + 9 * number, 40:44] = number + 1
PICTURE = Scan(np.zeros(FLAT.shape, np.float32))


def count_lesions(mask):
    return ndimage.label(mask, np.ones((3,) * mask.ndim))[1]


def assert_same_lesions(found, truth, dice=0.85):
    """Assert that each lesion in either mask overlaps exactly one lesion in the other."""
    numbers, count = ndimage.label(found, np.ones((3,) * found.ndim))
    assert count == count_lesions(truth > 0) == len(np.unique(numbers[(truth > 0) & found]))
    assert 2 * (found & (truth > 0)).sum() / (found.sum() + (truth > 0).sum()) >= dice


@pytest.mark.parametrize("stored", [np.uint8, np.int16, np.float32])
@pytest.mark.parametrize("values", [(0, 1, 2, 3), (0, 1, 7, 200), (-1, 1, 2, 3), (0, 0.1, 0.5, 1)])
def test_labels_survive_a_scale_factor(tmp_path, stored, values):
    image = nibabel.Nifti1Image(np.array(values, float)[NUMBERS], AFFINE, dtype=stored)
    nibabel.save(image, tmp_path / "m.nii")
    mask = read_mask(tmp_path / "m.nii", SCAN)
    np.testing.assert_array_equal(mask.inside, NUMBERS > 0)
    assert len(mask.labels) == 3


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
@pytest.mark.parametrize("background", [0, 7])
def test_a_palette_mask_is_read_by_index(tmp_path, suffix, background):
    swapped = np.where(FLAT == 0, background, np.where(background == FLAT, 0, FLAT))
    picture = Image.fromarray(swapped.astype(np.uint8)).convert("P")
    colours = np.random.default_rng(0).integers(0, 256, (256, 3))
    colours[[background, 3]] = 0  # one lesion has the background's colour
    picture.putpalette(colours.ravel().tolist())
    picture.save(tmp_path / f"m.{suffix}", **({"optimize": False} if suffix == "gif" else {}))
    np.testing.assert_array_equal(read_mask(tmp_path / f"m.{suffix}", PICTURE).inside, FLAT > 0)


@pytest.mark.parametrize(
    "colours",
    [
        np.arange(21) * 12,
        np.r_[[[0, 0, 0]], np.random.default_rng(0).choice([0, 64, 128], (20, 3)) | [0, 0, 1]],
        np.array([[255, 255, 255], *[[200, 0, 0], [0, 0, 90]] * 10]),
        np.array([[0, 0, 0, 0], *[[0, 0, 0, 255]] * 20]),
    ],
    ids=["greys", "dark colours", "on white", "black on transparent"],
)
def test_numbered_pictures(tmp_path, colours):
    path = save(tmp_path / "m.png", colours[FLAT].astype(np.uint8))
    np.testing.assert_array_equal(read_mask(path, PICTURE).inside, FLAT > 0)


@pytest.mark.parametrize("blur", ["gaussian", "linear", "cubic"])
@pytest.mark.parametrize(
    ("labels", "stored"),
    [((1, 1, 1), "f4"), ((255,) * 3, "u1"), ((1000,) * 3, "i2"), ((40, 1, 2), "f4")],
)
def test_blurred_volumes_keep_small_lesions_and_large_ones_size(tmp_path, blur, labels, stored):
    values = np.array([0, *labels], float)[NUMBERS]
    if blur == "gaussian":
        values = ndimage.gaussian_filter(values, 0.8)
    else:
        values = ndimage.shift(values, (0.3, 0.2, 0.25), order=1 if blur == "linear" else 3)
    values = values.clip(0, 255) if stored == "u1" else values
    mask = read_mask(save_nifti(tmp_path / "m.nii", values.astype(stored), AFFINE), SCAN)
    assert mask.labels is None
    assert_same_lesions(mask.inside, NUMBERS)


def test_a_blurred_class_around_a_higher_one_is_kept(tmp_path):
    classes = np.zeros(VOLUME.shape)
    classes[8:40, 6:34, 2:10], classes[20:28, 16:24, 4:8] = 1, 4
    path = save_nifti(tmp_path / "m.nii", ndimage.shift(classes, 0.3, order=1), AFFINE)
    assert_same_lesions(read_mask(path, SCAN).inside, classes, 0.95)


@pytest.mark.parametrize("quality", [40, 75, 95])
def test_jpeg_ripples_are_no_lesions(tmp_path, quality):
    truth = (FLAT > 0) | (np.hypot(*np.ogrid[-100:100, -130:70]) < 60)
    path = save(tmp_path / "m.jpg", 255 * truth.astype(np.uint8), quality=quality)
    for each in (path, save(tmp_path / "again.png", np.asarray(Image.open(path)))):
        assert_same_lesions(read_mask(each, PICTURE).inside, truth, 0.98)


def test_a_scan_is_refused_as_a_mask(tmp_path):
    brain = (255 * head(FLAT.shape, np.random.default_rng(0))[0]).astype(np.uint8)
    for path, image in [
        (save_nifti(tmp_path / "a.nii", VOLUME, AFFINE), SCAN),
        (save_nifti(tmp_path / "b.nii", VOLUME / VOLUME.max(), AFFINE), SCAN),
        (
            save_nifti(tmp_path / "ct.nii", -VOLUME - np.int16(texture(0, VOLUME.shape)), AFFINE),
            SCAN,
        ),
        (save(tmp_path / "c.png", brain), PICTURE),
        (save(tmp_path / "d.jpg", brain), PICTURE),
        (save(tmp_path / "e.png", texture(0, FLAT.shape)), PICTURE),
    ]:
        with pytest.raises(InputError, match="looks like a scan"):
            read_mask(path, image)


@given(
    finer=st.tuples(*[st.sampled_from([1, 1.08, 1.5, 2, 3, 5])] * 3),
    corner=st.tuples(*[st.integers(2, 7)] * 3),
    angle=st.sampled_from([0, 0.05, 0.2]),
)
def test_a_single_voxel_of_a_finer_mask_is_kept_where_it_was(
    tmp_path_factory, finer, corner, angle
):
    turn = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(angle), [8, 8, 1])
    affine = AFFINE @ turn @ np.diag([*1 / np.array(finer), 1])
    mask = np.zeros((9, 9, 9), np.uint8)
    mask[corner] = 1
    path = save_nifti(tmp_path_factory.mktemp("finer") / "m.nii", mask, affine)
    inside, place = read_mask(path, SCAN).inside, np.linalg.solve(AFFINE, affine @ [*corner, 1])
    assert count_lesions(inside) == 1
    assert abs(np.argwhere(inside).mean(axis=0) - place[:3]).max() < 0.9


@pytest.mark.parametrize("factor", [2, 3])
def test_a_finer_or_coarser_copy_of_a_mask_comes_back_exactly(tmp_path, factor):
    finer = np.kron(NUMBERS, np.ones((factor,) * 3, np.uint8))
    shrink = nibabel.affines.from_matvec(np.eye(3) / factor, [(1 / factor - 1) / 2] * 3)
    path = save_nifti(tmp_path / "fine.nii", finer, AFFINE @ shrink)
    np.testing.assert_array_equal(read_mask(path, SCAN).inside, NUMBERS > 0)
    path = save_nifti(tmp_path / "coarse.nii", NUMBERS, AFFINE)
    np.testing.assert_array_equal(read_mask(path, Scan(finer, AFFINE @ shrink)).inside, finer > 0)


def test_a_small_lesion_outside_the_scan_is_not_dropped(tmp_path):
    with pytest.raises(InputError, match="only in part"):
        read_mask(save_nifti(tmp_path / "m.nii", NUMBERS, AFFINE), Scan(VOLUME[..., :9], AFFINE))


SHIFTED = AFFINE + np.outer([8, 0, 0, 0], [0, 0, 0, 1])
MIRRORED = AFFINE @ nibabel.affines.from_matvec(np.diag([-1, 1, 1]), [47, 0, 0])


def save_with_forms(path, values, sform, qform):
    image = nibabel.Nifti1Image(values, None)
    image.set_sform(sform, 2 * (sform is not None))
    image.set_qform(qform, int(qform is not None))
    nibabel.save(image, path)
    return path


@pytest.mark.parametrize("sform", [SHIFTED, MIRRORED], ids=["shifted", "mirrored"])
def test_a_mask_drawn_in_either_form_is_matched_and_written_with_both(tmp_path, sform):
    scan = read_scan(save_with_forms(tmp_path / "a.nii", VOLUME, sform, AFFINE))
    for forms in [(sform, None), (None, AFFINE), (AFFINE, AFFINE), (sform, AFFINE), (None, None)]:
        mask = read_mask(save_with_forms(tmp_path / "m.nii", NUMBERS, *forms), scan)
        np.testing.assert_array_equal(mask.inside, NUMBERS > 0)
    written = nibabel.Nifti1Image.from_bytes(gzip.decompress(encode_mask(mask.inside, scan)[1]))
    np.testing.assert_allclose([written.get_sform(), written.get_qform()], [sform, AFFINE])
    assert (written.header["sform_code"], written.header["qform_code"]) == (2, 1)


def test_a_cropped_mask_that_fits_both_forms_is_refused_unless_it_has_both(tmp_path):
    scan = read_scan(save_with_forms(tmp_path / "a.nii", VOLUME, SHIFTED, AFFINE))
    with pytest.raises(InputError, match="which it was drawn in"):
        read_mask(save_nifti(tmp_path / "m.nii", NUMBERS[:36], AFFINE), scan)
    mask = read_mask(save_with_forms(tmp_path / "m.nii", NUMBERS[:36], SHIFTED, AFFINE), scan)
    np.testing.assert_array_equal(mask.inside, NUMBERS > 0)


def test_check_names_doubtful_sides_and_merged_values(tmp_path):
    forms = {"a": (MIRRORED, AFFINE), "b": (None, None), "c": (SHIFTED, AFFINE)}
    rows = [
        {"path": save_with_forms(tmp_path / f"{name}.nii", VOLUME, *both).name, "mask": "m.nii"}
        for name, both in forms.items()
    ]
    save_nifti(tmp_path / "m.nii", NUMBERS, AFFINE)
    audit = noctule.check(write_sheet(tmp_path / "labels.csv", rows))
    assert list(audit.sides_in_doubt.values()) == [["a.nii"], ["b.nii"]]
    assert "disagree on left and right: a.nii" in " ".join(audit.problems)
    assert "values or segments 1, 2 and 3 were merged" in " ".join(audit.problems)


SERIES = {"FrameOfReferenceUID": "1.3", "PixelSpacing": [1, 1]}


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_seg_with_frames_left_out_and_several_segments(tmp_path, kind):
    series = save_series(tmp_path / "s", VOLUME, **SERIES)
    segments = {"left": NUMBERS == 2, "right": NUMBERS == 3}
    path, scan = save_segmentation(tmp_path / "seg.dcm", series, segments, kind), read_scan(series)
    mask = read_mask(path, scan)
    np.testing.assert_array_equal(mask.inside, NUMBERS > 1)
    assert mask.labels == ("left", "right")
    np.testing.assert_array_equal(read_mask(tmp_path / "seg.dcm#Right", scan).inside, NUMBERS == 3)
    with pytest.raises(InputError, match=r"no segment 'middle'.*left, right"):
        read_mask(tmp_path / "seg.dcm#middle", scan)
    converted = nibabel.Nifti1Image(VOLUME, scan.affine).as_reoriented([[2, 1], [0, -1], [1, 1]])
    inside = read_mask(path, Scan(converted.get_fdata(), converted.affine)).inside
    np.testing.assert_array_equal(converted.get_fdata()[inside].sum(), VOLUME[NUMBERS > 1].sum())
    with pytest.raises(InputError, match="another study"):
        read_mask(path, read_scan(save_series(tmp_path / "t", VOLUME, FrameOfReferenceUID="1.4")))


def test_a_seg_on_thick_slices_of_a_resampled_series_is_not_striped(tmp_path):
    heights = [0, 2, 4, 6, 12, 18, 24, 30, 36, 42, 48, 54]
    series = save_series(tmp_path / "s", VOLUME, heights, **SERIES, numbered=True)
    path = save_segmentation(tmp_path / "seg.dcm", series, {"all": NUMBERS > 0})
    inside = read_mask(path, read_scan(series)).inside
    assert count_lesions(inside) == 3
    assert np.flatnonzero(inside[10, 10]).tolist() == list(range(2, 17))  # 4 to 32 mm


def save_structures(path, **structures):
    """Save an RTSTRUCT. Give each structure as its type and (row, column, slice) contours."""
    items = {
        "StructureSetROISequence": [],
        "ROIContourSequence": [],
        "RTROIObservationsSequence": [],
    }
    for number, (name, (kind, *contours)) in enumerate(structures.items(), 1):
        points = [np.array(each)[:, [1, 0, 2]] * [1, 1, 2] + [10, 20, 0] for each in contours]
        drawn = [dicom_item(ContourData=each.ravel().tolist()) for each in points]
        parts = (
            dicom_item(ROINumber=number, ROIName=name),
            dicom_item(ReferencedROINumber=number, ContourSequence=drawn),
            dicom_item(ReferencedROINumber=number, RTROIInterpretedType=kind),
        )
        for sequence, item in zip(items.values(), parts, strict=True):
            sequence.append(item)
    return save_dicom(path, None, SOPClassUID=RTStructureSetStorage, Modality="RTSTRUCT", **items)


def box(top, left, bottom, right, height):
    """Return the outline of `[top:bottom, left:right]` in one slice."""
    corners = [(top, left), (top, right), (bottom, right), (bottom, left)]
    return [(row - 0.5, column - 0.5, height) for row, column in corners]


def test_a_structure_set_with_holes_points_and_a_body_outline(tmp_path):
    scan = read_scan(save_series(tmp_path / "s", VOLUME, **SERIES))
    path = save_structures(
        tmp_path / "rt.dcm",
        Body=("EXTERNAL", box(1, 1, 47, 39, 3)),
        Ring=("GTV", box(4, 6, 20, 16, 3), box(8, 9, 12, 12, 3), *[box(4, 6, 9, 9, 4)] * 2),
        Brain=("ORGAN", box(2, 2, 44, 36, 5)),
        SKIN=("", box(1, 1, 47, 39, 6)),
        Spots=("", [(30, 30, 7)], [(40.2, 10.2, 1), (40.2, 10.4, 1), (40.4, 10.3, 1)]),
    )
    truth = np.zeros(VOLUME.shape, bool)
    truth[4:20, 6:16, 3] = truth[4:9, 6:9, 4] = truth[30, 30, 7] = truth[40, 10, 1] = True
    truth[8:12, 9:12, 3] = False
    mask = read_mask(path, scan)
    np.testing.assert_array_equal(mask.inside, truth)
    assert mask.labels == ("Ring", "Spots")
    assert read_mask(tmp_path / "rt.dcm#Body", scan).inside.sum() == 46 * 38
    assert read_mask(tmp_path / "rt.dcm#spots+2", scan).labels == ("Spots", "Ring")
    for height, reason in ((3.5, "do not lie on"), (40, "outside")):
        with pytest.raises(InputError, match=reason):
            read_mask(save_structures(path, Lost=("GTV", box(4, 6, 9, 9, height))), scan)


def test_a_slicer_segmentation_with_layers_and_a_cropped_extent(tmp_path):
    layers = np.stack([NUMBERS * (NUMBERS < 3), NUMBERS == 3]).astype(np.uint8)[:, 4:33, 4:30, 2:10]
    segments = "".join(
        f"Segment{n}_Name:={name}\nSegment{n}_Layer:={layer}\nSegment{n}_LabelValue:={value}\n"
        for n, (name, layer, value) in enumerate([("big", 0, 1), ("flat", 0, 2), ("dot", 1, 1)])
    )
    header = (
        "NRRD0004\ntype: unsigned char\ndimension: 4\nspace: left-posterior-superior\n"
        "sizes: 2 29 26 8\nspace directions: none (-1,0,0) (0,-1,0) (0,0,2)\nencoding: gzip\n"
        f"kinds: list domain domain domain\nspace origin: (16,26,12)\n{segments}\n"
    )
    (tmp_path / "m.seg.nrrd").write_bytes(header.encode() + gzip.compress(layers.tobytes("F")))
    mask = read_mask(tmp_path / "m.seg.nrrd", SCAN)
    np.testing.assert_array_equal(mask.inside, NUMBERS > 0)
    assert mask.labels == ("big", "flat", "dot")
    np.testing.assert_array_equal(read_mask(tmp_path / "m.seg.nrrd#dot", SCAN).inside, NUMBERS == 3)


def test_a_stack_of_pages_is_a_mask_of_a_series_but_a_volume_without_orientation_is_not(tmp_path):
    scan = read_scan(save_series(tmp_path / "s", VOLUME))
    tifffile.imwrite(tmp_path / "m.tif", np.moveaxis(NUMBERS, 2, 0))
    np.testing.assert_array_equal(read_mask(tmp_path / "m.tif", scan).inside, NUMBERS > 0)
    with pytest.raises(InputError, match="no orientation"):
        read_mask(save_with_forms(tmp_path / "m.nii", NUMBERS, None, None), scan)


@pytest.mark.parametrize("name", ["m.nrrd", "m.mha", "m.nii.gz"])
@pytest.mark.parametrize("width", [200, 150])
def test_a_mask_that_itk_drew_on_a_picture_is_not_transposed(tmp_path, name, width):
    scan = read_scan(save(tmp_path / "a.png", texture(0, (200, width))))
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(FLAT[None, :, :width]), tmp_path / name)
    np.testing.assert_array_equal(read_mask(tmp_path / name, scan).inside, FLAT[:, :width] > 0)


def test_a_square_picture_on_a_placed_volume_is_refused_as_ambiguous(tmp_path):
    scan = read_scan(save_nifti(tmp_path / "a.nii", VOLUME[:40], AFFINE))
    tifffile.imwrite(tmp_path / "m.tif", NUMBERS[:40].T)
    with pytest.raises(InputError, match="which way round"):
        read_mask(tmp_path / "m.tif", scan)


@pytest.mark.parametrize("heights", [None, [0, 2, 4, 6, 12, 18, 24, 30, 36, 42, 48, 54]])
def test_a_mask_that_itk_drew_on_a_series_stays_on_its_slices(tmp_path, heights):
    series = save_series(tmp_path / "s", VOLUME, heights, numbered=True)
    shown = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(series)))
    mask = SimpleITK.GetImageFromArray(np.moveaxis(NUMBERS, 2, 0))
    mask.CopyInformation(shown)
    SimpleITK.WriteImage(mask, tmp_path / "m.nii")
    inside = read_mask(tmp_path / "m.nii", read_scan(series)).inside
    np.testing.assert_array_equal(
        inside[..., np.array(heights or range(0, 24, 2)) // 2], NUMBERS > 0
    )


def test_an_inverted_mask_is_refused_although_a_lesion_touches_its_edge(tmp_path):
    truth = np.hypot(*np.ogrid[-100:100, :200]) < 30
    with pytest.raises(InputError, match="background as 0"):
        read_mask(save(tmp_path / "m.png", ~truth), PICTURE)
    tifffile.imwrite(tmp_path / "m.tif", truth, photometric="miniswhite")
    np.testing.assert_array_equal(read_mask(tmp_path / "m.tif", PICTURE).inside, truth)


def test_a_mask_that_kept_only_its_voxel_size_is_refused(tmp_path):
    path = save_nifti(tmp_path / "m.nii", NUMBERS, np.diag([1, 1, 2, 1]))
    with pytest.raises(InputError, match="only scales"):
        read_mask(path, Scan(VOLUME, nibabel.affines.from_matvec(np.diag([1, 1, 2]), [-3, -3, 0])))


def test_a_finer_lesion_with_a_thin_neck_stays_one(tmp_path):
    mask = np.zeros((48, 40, 60), np.uint8)
    mask[4:10, 4:10, 10:25] = mask[20:26, 4:10, 10:25] = mask[10:20, 6, 17] = 1
    path = save_nifti(tmp_path / "m.nii", mask, AFFINE @ np.diag([1, 1, 0.2, 1]))
    inside = read_mask(path, SCAN).inside
    assert count_lesions(inside) == 1
    assert inside.sum() == pytest.approx(mask.sum() / 5, rel=0.05)


def test_a_slightly_finer_mask_loses_no_single_voxel(tmp_path):
    mask = np.zeros((48, 40, 12), np.uint8)
    for row in range(2, 44):
        mask[row, 4 * (row % 9) + 2, 4] = 1
    path = save_nifti(tmp_path / "m.nii", mask, AFFINE @ np.diag([0.93, 1, 1, 1]))
    assert count_lesions(read_mask(path, SCAN).inside) == 42
