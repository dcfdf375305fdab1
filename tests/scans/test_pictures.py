import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from support import save, texture

from noctule import InputError, read_scan

GREY = texture(0, (40, 56))
COLOUR = np.stack([texture(seed, (40, 56)) for seed in range(3)], axis=-1)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P"])
def test_grey_is_the_same_however_it_is_stored_and_named(tmp_path, kind, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / "scan.JPG", kind)
    scan = read_scan(tmp_path / "scan.JPG")
    assert scan.pixels.dtype == np.float32
    assert scan.colour is None
    np.testing.assert_allclose(scan.pixels / scan.pixels.max(), GREY / GREY.max(), atol=1e-6)


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.tiff_encode])
def test_sixteen_bits_are_kept(tmp_path, encode):
    for values in (GREY.astype(np.uint16) * 200 + 7, COLOUR.astype(np.uint16) * 200 + 7):
        (tmp_path / "scan").write_bytes(encode(values))
        np.testing.assert_array_equal(read_scan(tmp_path / "scan").channels.squeeze(), values)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_as_pillow_applies_it(tmp_path, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    shown = Image.fromarray(GREY)
    shown.info["exif"] = exif.tobytes()
    path = (
        save(
            tmp_path / "scan", GREY, format=kind, exif=exif, quality=100 if kind == "JPEG" else None
        )
        if kind != "TIFF"
        else tmp_path / "scan"
    )
    if kind == "TIFF":
        tifffile.imwrite(path, GREY, extratags=[(274, "H", 1, orientation)])
    np.testing.assert_allclose(read_scan(path).pixels, ImageOps.exif_transpose(shown), atol=2)


def test_colour_is_kept_and_transparency_is_black(tmp_path):
    alpha = np.full(GREY.shape, 255, np.uint8)
    alpha[:5] = 0
    scan = read_scan(save(tmp_path / "scan.png", np.dstack([COLOUR, alpha])))
    np.testing.assert_array_equal(scan.colour[5:], COLOUR[5:])
    assert not scan.pixels[:5].any()


def test_tiff_conventions(tmp_path):
    tifffile.imwrite(tmp_path / "white.tif", 255 - GREY, photometric="miniswhite")
    np.testing.assert_array_equal(read_scan(tmp_path / "white.tif").pixels, GREY)
    tifffile.imwrite(
        tmp_path / "planar.tif",
        np.moveaxis(COLOUR, 2, 0),
        photometric="rgb",
        planarconfig="separate",
    )
    np.testing.assert_array_equal(read_scan(tmp_path / "planar.tif").colour, COLOUR)
    pages = [texture(seed) for seed in range(5)]
    save(
        tmp_path / "stack.tif",
        pages[0],
        save_all=True,
        append_images=list(map(Image.fromarray, pages[1:])),
    )
    np.testing.assert_array_equal(read_scan(tmp_path / "stack.tif").pixels, np.dstack(pages))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP", "JPEG"])
def test_a_truncated_file_is_named(tmp_path, kind):
    path = save(tmp_path / "scan", texture(1, (200, 200)), format=kind)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"scan: .*cut short"):
        read_scan(path)


@pytest.mark.parametrize(("content", "reason"), [(b"", "empty"), (b"<html>", "not a PNG")])
def test_other_content_is_named(tmp_path, content, reason):
    (tmp_path / "scan.png").write_bytes(content)
    with pytest.raises(InputError, match=reason):
        read_scan(tmp_path / "scan.png")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_200, 12_000, 100_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    path = save(tmp_path / "scan.png", GREY)
    content = path.read_bytes()
    header = content[12:16] + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match="limit"):
        read_scan(path)


def test_real_sizes_are_within_the_limits():
    from noctule.scans.scan import MAX_PIXELS, MAX_VOXELS

    assert MAX_PIXELS > 6000 * 6000
    assert MAX_VOXELS > 512 * 512 * 1500
