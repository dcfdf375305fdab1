from pathlib import Path

import data_store
import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_color_lut, apply_modality_lut, pixel_array
from pydicom.uid import JPEG2000Lossless, JPEGLosslessSV1, JPEGLSLossless, RLELossless, generate_uid
from support import save_dicom, save_series, texture

from noctule import InputError, read_scan
from noctule.scans.finding import find_scans

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PIXELS = texture(0, (40, 56)).astype(np.uint16) * 9
VOLUME = np.dstack([texture(seed, (12, 16)) for seed in range(6)])
SHIPPED = {
    file.name: file
    for folder in (
        Path(pydicom.__file__).parent / "data/test_files",
        Path(data_store.__file__).parent / "data",
        Path(nibabel.__file__).parent / "nicom/tests/data",
    )
    for file in folder.glob("*.dcm*")
}
REFUSED = {
    "damaged": {"JPEG2000-embedded-sequence-delimiter.dcm", "badVR.dcm"},
    "mosaic that was resized": {"0.dcm", "1.dcm"},
    "header lacks": {"meta_missing_tsyntax.dcm", "nested_priv_SQ.dcm"},
    "cut short": {"MR_truncated.dcm", "emri_small_jpeg_2k_lossless_too_short.dcm"},
}


def test_rescale_signed_pixels_and_monochrome1(tmp_path):
    signed = PIXELS.astype(np.int16) - 1000
    scan = read_scan(save_dicom(tmp_path / "a", signed, RescaleSlope=0.5, RescaleIntercept=-24))
    np.testing.assert_array_equal(scan.pixels, signed * 0.5 - 24)
    np.testing.assert_array_equal(
        read_scan(save_dicom(tmp_path / "b", 65535 - PIXELS, "MONOCHROME1")).pixels, PIXELS
    )


@pytest.mark.parametrize("sequence", ["ModalityLUTSequence", "VOILUTSequence"])
def test_look_up_tables(tmp_path, sequence):
    table, item = (np.arange(256) ** 2).astype("<u2"), pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [256, 0, 16])
    item.add_new("LUTData", "OW", table.tobytes())
    scan = read_scan(save_dicom(tmp_path / "a", texture(0), **{sequence: [item]}))
    np.testing.assert_array_equal(scan.pixels, table[texture(0)])


@pytest.mark.parametrize("syntax", [RLELossless, JPEGLSLossless, JPEG2000Lossless, JPEGLosslessSV1])
def test_lossless_compression(tmp_path, syntax):
    dataset = pydicom.dcmread(save_dicom(tmp_path / "a", PIXELS))
    encoded = {
        JPEGLosslessSV1: imagecodecs.jpeg8_encode(PIXELS, lossless=True, bitspersample=16),
        JPEGLSLossless: imagecodecs.jpegls_encode(PIXELS),
    }
    if syntax in encoded:
        dataset.PixelData = encapsulate([encoded[syntax]])
        dataset["PixelData"].VR, dataset.file_meta.TransferSyntaxUID = "OB", syntax
    else:
        dataset.compress(syntax)
    dataset.save_as(tmp_path / "a")
    np.testing.assert_array_equal(read_scan(tmp_path / "a").pixels, PIXELS)
    if syntax in encoded:  # another installed plugin may have come first
        np.testing.assert_array_equal(pixel_array(dataset, decoding_plugin="noctule"), PIXELS)


@pytest.mark.parametrize("spacing", [None, [0, 0], ""])
def test_zero_or_missing_spacing_is_unknown(tmp_path, spacing):
    scan = read_scan(save_series(tmp_path, VOLUME, PixelSpacing=spacing))
    assert (scan.affine, scan.spacing) == (None, None)
    np.testing.assert_array_equal(scan.pixels, VOLUME)


def test_a_series_is_ordered_by_position_and_placed_in_ras(tmp_path):
    save_series(tmp_path, VOLUME)
    save_dicom(tmp_path / "report", None, SOPClassUID=pydicom.uid.BasicTextSRStorage)
    scan = read_scan(tmp_path)
    np.testing.assert_array_equal(scan.pixels, VOLUME)
    np.testing.assert_allclose(scan.affine @ [2, 5, 3, 1], [-(10 + 5 * 0.8), -(20 + 2 * 0.5), 6, 1])
    assert find_scans(tmp_path).passed_over == {
        "DICOM objects that are not images": [tmp_path / "report"]
    }


def test_series_in_one_folder_are_told_apart(tmp_path):
    save_series(tmp_path, VOLUME, prefix="a", SeriesNumber=3, SeriesDescription="T1")
    save_series(tmp_path, VOLUME[::-1], prefix="b", SeriesNumber=4)
    with pytest.raises(InputError, match=r"2 separate series.*#3 \(6 files, T1\).*#4"):
        read_scan(tmp_path)
    np.testing.assert_array_equal(read_scan(f"{tmp_path}#4").pixels, VOLUME[::-1])


@pytest.mark.parametrize(
    ("heights", "reason"),
    [([0, 2, 4, 8, 10, 12], "a gap"), ([0, 2, 2, 4, 6, 8], "repeated position")],
)
def test_uneven_positions_are_named(tmp_path, heights, reason):
    with pytest.raises(InputError, match=reason):
        read_scan(save_series(tmp_path, VOLUME, heights))


def test_mixed_orientations_are_named(tmp_path):
    series = generate_uid()
    save_series(tmp_path, VOLUME, prefix="a", SeriesInstanceUID=series)
    save_series(
        tmp_path,
        VOLUME,
        prefix="b",
        SeriesInstanceUID=series,
        ImageOrientationPatient=[1, 0, 0, 0, 0, -1],
    )
    with pytest.raises(InputError, match="mixed orientations"):
        read_scan(tmp_path)


def test_a_huge_header_is_refused(tmp_path):
    with pytest.raises(InputError, match="limits"):
        read_scan(save_dicom(tmp_path / "a", PIXELS, Rows=5000, Columns=5000, NumberOfFrames=5000))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("MR_small.dcm", "MR_small_bigendian.dcm"),
        ("emri_small.dcm", "emri_small_big_endian.dcm"),
        ("OBXXXX1A.dcm", "OBXXXX1A_expb.dcm"),
        ("gdcm-US-ALOKA-16.dcm", "gdcm-US-ALOKA-16_big.dcm"),
        ("SC_rgb.dcm", "SC_rgb_jpeg_gdcm.dcm"),
        ("RG3_UNCR.dcm", "RG3_J2KR.dcm"),
        ("color-pl.dcm", "color-px.dcm"),
        ("MR_small.dcm", "MR_small_jpeg_ls_lossless.dcm"),
        ("emri_small.dcm", "emri_small_jpeg_ls_lossless.dcm"),
        ("SC_rgb_jls_lossy_line.dcm", "SC_rgb_jls_lossy_sample.dcm"),
    ],
)
def test_shipped_twins_agree(one, other):
    np.testing.assert_array_equal(
        read_scan(SHIPPED[one]).channels, read_scan(SHIPPED[other]).channels
    )


@pytest.mark.parametrize("name", sorted(SHIPPED))
def test_every_shipped_file_reads_right_or_is_refused_for_a_true_reason(name):
    from noctule.scans.dicom.headers import open_dataset

    reason = next((reason for reason, names in REFUSED.items() if name in names), None)
    if reason is None and "PixelData" not in (dataset := open_dataset(SHIPPED[name])):
        reason = "without pixels|not a PNG"
    if reason:
        with pytest.raises(InputError, match=reason):
            read_scan(SHIPPED[name])
        return
    expected, scan = dataset.pixel_array, read_scan(SHIPPED[name])
    if "MOSAIC" in dataset.get("ImageType", ""):
        from nibabel.nicom.dicomwrappers import wrapper_from_data

        mosaic = wrapper_from_data(dataset)
        step = 1 if scan.affine[:3, 2] @ ([-1, -1, 1] * mosaic.affine[:3, 2]) > 0 else -1
        np.testing.assert_array_equal(scan.pixels, mosaic.get_data()[:, :, ::step])
        first = mosaic.affine @ [0, 0, (mosaic.n_mosaic - 1) * (step < 0), 1]
        np.testing.assert_allclose(scan.affine[:, 3], first * [-1, -1, 1, 1], atol=1e-3)
        return
    if (padding := expected == dataset.get("PixelPaddingValue")).any():
        expected = np.where(padding, expected[~padding].min(), expected)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        if not dataset.file_meta.TransferSyntaxUID.is_little_endian:
            test_shipped_twins_agree(name, name.replace("_expb", "").replace("_big", ""))
            return
        expected = apply_color_lut(expected, dataset)
    elif dataset.SamplesPerPixel == 1:
        expected = apply_modality_lut(expected, dataset) * (
            -1.0 if dataset.PhotometricInterpretation == "MONOCHROME1" else 1
        )
    found = np.moveaxis(scan.channels, 2, 0) if scan.pixels.ndim == 3 else scan.channels
    expected = expected.reshape(*found.shape[:-1], -1).astype(float)
    if expected.shape[-1] > found.shape[-1]:  # grey stored as colour
        expected = expected @ [0.299, 0.587, 0.114]
    step = found.size // 10**6 + 1
    # Frames may have been put in order of position.
    likeness = [
        np.corrcoef(each.flat[::step], expected.flat[::step])[0, 1] for each in (found, found[::-1])
    ]
    assert max(likeness) > 0.999 or np.ptp(found) == np.ptp(expected) == 0
