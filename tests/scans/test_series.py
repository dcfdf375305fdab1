"""Tests of DICOM series as real scanners and anonymisers write them."""

import shutil

import numpy as np
import pydicom
import pytest
from pydicom.uid import generate_uid
from support import dicom_item, save_dicom, save_series, texture

from noctule import InputError, read_scan
from noctule.scans.finding import find_scans
from noctule.scans.views import is_ct

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

VOLUME = np.dstack([texture(seed, (12, 16)) for seed in range(10)]).astype(np.uint16)
AXIAL = [1, 0, 0, 0, 1, 0]


def change_each(folder, tags):
    """Set the tags `tags(index)` on each slice, counting from the lowest slice."""
    slices = sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda s: s.ImagePositionPatient[2])
    for index, each in enumerate(slices):
        each.update(tags(index))
        each.save_as(each.filename)
    return folder


@pytest.mark.parametrize("phase_series", ["1.2", "1.3"])
@pytest.mark.parametrize("kinds", [("M\\ND", "P\\ND"), ("M_FFE\\M\\FFE", "PHASE MAP\\P\\FFE")])
def test_of_magnitude_and_phase_the_magnitude_is_taken(tmp_path, kinds, phase_series):
    for kind, series, volume in zip(
        kinds, ("1.2", phase_series), (VOLUME, VOLUME % 9), strict=True
    ):
        tags = {"ImageType": f"ORIGINAL\\PRIMARY\\{kind}", "SeriesNumber": series[-1]}
        save_series(tmp_path, volume, prefix=kind[0], SeriesInstanceUID=series, **tags)
    np.testing.assert_array_equal(read_scan(tmp_path).pixels, VOLUME)
    named = "phase" if phase_series == "1.2" else "3"
    np.testing.assert_array_equal(read_scan(f"{tmp_path}#{named}").pixels, VOLUME % 9)
    assert [len(files) for files in find_scans(tmp_path).passed_over.values()] == [10]


def test_each_echo_is_offered_by_name(tmp_path):
    for time in (20, 5, 10):
        save_series(
            tmp_path, VOLUME + time, prefix=str(time), SeriesInstanceUID="1.2", EchoTime=time
        )
    with pytest.raises(InputError, match=r"#1-echo1 \(10 files\).*#1-echo2.*#1-echo3"):
        read_scan(tmp_path)
    np.testing.assert_array_equal(read_scan(f"{tmp_path}#1-echo2").pixels, VOLUME + 10)
    np.testing.assert_array_equal(read_scan(f"{tmp_path}#echo3").pixels, VOLUME + 20)


def test_echoes_and_phase_in_one_enhanced_file(tmp_path):
    frames = [
        (k, time, part) for k in range(10) for time in (5, 9) for part in ("MAGNITUDE", "PHASE")
    ]
    groups = [
        dicom_item(
            PlanePositionSequence=[dicom_item(ImagePositionPatient=[0, 0, 3 * k])],
            MREchoSequence=[dicom_item(EffectiveEchoTime=time)],
            MRImageFrameTypeSequence=[dicom_item(ComplexImageComponent=part)],
        )
        for k, time, part in frames
    ]
    path = save_dicom(
        tmp_path / "a.dcm",
        np.stack([VOLUME[..., k] * (part != "PHASE") + time for k, time, part in frames]),
        PerFrameFunctionalGroupsSequence=groups,
        ImageOrientationPatient=AXIAL,
        PixelSpacing=[1, 1],
    )
    with pytest.raises(InputError, match=r"a\.dcm#echo1.*a\.dcm#echo2"):
        read_scan(path)
    scan = read_scan(f"{path}#echo2")
    np.testing.assert_array_equal(scan.pixels, VOLUME + 9)
    assert scan.spacing == (1, 1, 3)


@pytest.mark.parametrize(
    ("steps", "thickness", "is_whole"),
    [
        ([2] * 4 + [6] * 5, [2] * 5 + [6] * 5, True),
        ([2] * 4 + [4] + [6] * 4, [2] * 5 + [6] * 5, True),
        ([6] * 3 + [2] * 3 + [6] * 3, [6] * 3 + [2] * 4 + [6] * 3, True),
        ([2] * 4 + [6] * 5, [2] * 10, True),
        ([2] * 4 + [6, 6, 12, 6, 6], [2] * 5 + [6] * 5, False),
        ([2, 2, 4, 2] + [6] * 5, [2] * 5 + [6] * 5, False),
        ([2] * 4 + [4] + [2] * 4, [2] * 10, False),
        ([2] * 3 + [4] * 3 + [2] * 3, [2] * 10, False),
        ([2] * 8 + [4], [2] * 10, False),
    ],
)
def test_two_slice_steps_are_resampled_and_a_gap_is_refused(tmp_path, steps, thickness, is_whole):
    heights = np.cumsum([0, *steps])
    ramp = (VOLUME[..., :1] + heights).astype(np.uint16)
    save_series(tmp_path, ramp, heights.tolist(), numbered=True)
    change_each(tmp_path, lambda index: {"SliceThickness": thickness[index]})
    if not is_whole:
        with pytest.raises(InputError, match="a gap"):
            read_scan(tmp_path)
        return
    scan = read_scan(tmp_path)
    np.testing.assert_allclose(scan.pixels, VOLUME[..., :1] + np.arange(0, heights[-1] + 1, 2))
    assert scan.spacing == (0.5, 0.8, 2)


def test_every_other_slice_missing_from_the_top_is_a_gap(tmp_path):
    heights = [0, 2, 4, 6, 8, 12, 16, 20, 24, 28]
    change_each(
        save_series(tmp_path, VOLUME, heights), lambda n: {"InstanceNumber": heights[n] // 2}
    )
    with pytest.raises(InputError, match="a gap"):
        read_scan(tmp_path)


def test_a_series_uid_for_each_slice(tmp_path):
    change_each(save_series(tmp_path, VOLUME), lambda _: {"SeriesInstanceUID": generate_uid()})
    np.testing.assert_array_equal(read_scan(tmp_path).pixels, VOLUME)
    change_each(
        tmp_path, lambda index: {"ImagePositionPatient": [0, 0, 2 * index + 2 * (index > 5)]}
    )
    with pytest.raises(InputError, match="a gap"):
        read_scan(tmp_path)
    change_each(tmp_path, lambda index: {"PatientID": f"P{index}"})
    assert len(find_scans(tmp_path).sources) == 10


def test_a_disc_is_read_by_its_dicomdir_and_an_archive_says_what_to_do(tmp_path):
    save_series(tmp_path / "disc/ST0/SE0", VOLUME)
    save_dicom(
        tmp_path / "disc/DICOMDIR", None, SOPClassUID=pydicom.uid.MediaStorageDirectoryStorage
    )
    (tmp_path / "disc/viewer.exe").write_bytes(b"MZ")
    np.testing.assert_array_equal(read_scan(tmp_path / "disc/DICOMDIR").pixels, VOLUME)
    with pytest.raises(InputError, match=r"archive\. Unpack"):
        read_scan(shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "disc"))


def test_a_mosaic_without_its_private_header_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="Siemens mosaic"):
        read_scan(save_dicom(tmp_path / "a", VOLUME[..., 0], ImageType="ORIGINAL\\PRIMARY\\MOSAIC"))


@pytest.mark.parametrize(
    ("tags", "steps"),
    [
        ({"SpacingBetweenSlices": 3, "SliceThickness": 2}, (0.5, 0.8, 3)),
        ({"SliceThickness": 2}, (0.5, 0.8, 2)),
        ({"SliceThickness": 2, "FrameTime": 30}, (0.5, 0.8, np.nan)),
    ],
)
def test_a_classic_multi_frame_keeps_its_voxel_size(tmp_path, tags, steps):
    path = save_dicom(tmp_path / "a", np.moveaxis(VOLUME, 2, 0), PixelSpacing=[0.5, 0.8], **tags)
    scan = read_scan(path).with_pixel_size(9)
    np.testing.assert_array_equal(scan.voxel_mm, steps)
    assert scan.spacing[:2] == steps[:2]


def test_a_nuclear_medicine_tomogram_is_placed(tmp_path):
    detector = dicom_item(ImagePositionPatient=[1, 2, 30], ImageOrientationPatient=AXIAL)
    tags = {"ImageType": "ORIGINAL\\PRIMARY\\RECON TOMO", "DetectorInformationSequence": [detector]}
    tags |= {"Modality": "NM", "PixelSpacing": [4, 4], "SpacingBetweenSlices": -3}
    scan = read_scan(save_dicom(tmp_path / "a", np.moveaxis(VOLUME, 2, 0), **tags))
    np.testing.assert_array_equal(scan.pixels, VOLUME[..., ::-1])
    np.testing.assert_allclose(scan.affine @ [0, 0, 9, 1], [-1, -2, 30, 1])
    assert scan.spacing == (4, 4, 3)


def test_an_ultrasound_region_gives_the_pixel_size(tmp_path):
    units = {"PhysicalUnitsXDirection": 3, "PhysicalUnitsYDirection": 3}
    regions = [dicom_item(PhysicalDeltaX=0.02, PhysicalDeltaY=0.03, **units)]
    path = save_dicom(tmp_path / "a", VOLUME[..., 0], SequenceOfUltrasoundRegions=regions)
    assert read_scan(path).spacing == pytest.approx((0.3, 0.2))


def test_a_tilted_gantry_shrinks_a_voxel(tmp_path):
    tilted = [1, 0, 0, 0, 0.8, -0.6]
    scan = read_scan(save_series(tmp_path, VOLUME, ImageOrientationPatient=tilted))
    assert scan.voxel_mm3 == pytest.approx(0.5 * 0.8 * 2 * 0.8)


@pytest.mark.parametrize(
    ("padding", "tags", "background"),
    [
        (-32768, [("PixelPaddingValue", "SS", -32768)], 0),
        (-2000, [("PixelPaddingValue", "US", 63536)], 0),
        (30000, [("PixelPaddingValue", "SS", 30000)], 0),
        (-9, [("PixelPaddingValue", "SS", -20), ("PixelPaddingRangeLimit", "SS", -5)], 0),
        (110, [("PixelPaddingValue", "SS", 110)], 110),
    ],
)
def test_declared_padding_is_background(tmp_path, padding, tags, background):
    stored, expected = (VOLUME[..., 0].astype(np.int16) for _ in range(2))
    stored[:3], expected[:3] = padding, background
    dataset = pydicom.dcmread(save_dicom(tmp_path / "a", stored))
    for tag in tags:
        dataset.add_new(*tag)
    dataset.save_as(tmp_path / "a")
    np.testing.assert_array_equal(read_scan(tmp_path / "a").pixels, expected)


@pytest.mark.parametrize("word", ["u1", "<u2"])
@pytest.mark.parametrize("sequence", ["ModalityLUTSequence", "VOILUTSequence"])
def test_a_table_of_8_bit_entries_does_not_wrap(tmp_path, word, sequence):
    table, item, stored = np.arange(2048) // 8, pydicom.Dataset(), 16 * VOLUME[..., 0]
    item.add_new("LUTDescriptor", "US", [2048, 100, 8])
    item.add_new("LUTData", "OW", table.astype(word).tobytes())
    scan = read_scan(save_dicom(tmp_path / "a", stored, **{sequence: [item]}))
    np.testing.assert_array_equal(scan.pixels, table[(stored - 100).clip(0, 2047)])


@pytest.mark.parametrize(
    ("stored", "tags", "expected"),
    [
        (VOLUME + 1000, {"RescaleIntercept": -1024, "RescaleSlope": 1}, True),
        (VOLUME.astype(np.int16) - 200, {}, True),
        (VOLUME, {"RescaleType": "HU"}, True),
        (VOLUME.astype(np.uint8), {"RescaleType": "HU"}, False),
        (VOLUME * 9, {"RescaleIntercept": 0, "RescaleSlope": 1}, False),
    ],
)
def test_the_modality_alone_does_not_prove_hounsfield_units(tmp_path, stored, tags, expected):
    path = save_dicom(tmp_path / "a", stored[..., 0], Modality="CT", **tags)
    assert is_ct(read_scan(path)) == expected
