"""PNG, JPEG, BMP and TIFF."""

import math
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from noctule.foundation.aliases import Array
from noctule.foundation.errors import InputError
from noctule.scans.scan import Scan, check_size, make_scan

PAGE_AXES = ("height", "width", "sample")


def read_picture(path: Path) -> Scan:
    """Read a PNG, JPEG or BMP file at its full depth."""
    with Image.open(path, formats=["JPEG", "PNG", "BMP", "GIF", "WEBP"]) as image:
        check_size(image.height, image.width)
        if image.format == "PNG" and image.mode != "I;16" and ";16" in str(image.tile[0][3]):
            import imagecodecs

            values = imagecodecs.png_decode(path.read_bytes())  # Pillow would cut this to 8 bits
        elif image.mode in ("L", "LA", "RGB", "RGBA", "I", "I;16"):
            values = np.asarray(image)
        else:
            values = np.asarray(image.convert("RGBA"))
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return _as_shown(np.atleast_3d(values), orientation, str(image.format))


def read_tiff(path: Path) -> Scan:
    """Read a TIFF file; several pages of one size are a volume."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        series, page = tiff.series[0], tiff.series[0].keyframe
        stacks = [size for axis, size in series.sizes.items() if axis not in PAGE_AXES]
        check_size(page.imagelength, page.imagewidth, math.prod(stacks))
        if len(stacks) > 1 or "C" in series.axes:
            raise InputError(
                f"its axes are {dict(series.sizes)}. Save one channel and one time point"
            )
        if end := max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))):
            tiff.filehandle.seek(end - 1)
            if not tiff.filehandle.read(1):
                raise InputError("it is cut short. Copy or export it again")
        # Writers that append page by page leave each page in a series of its own.
        alike = [other for other in tiff.series if other.shape == series.shape]
        check_size(page.imagelength, page.imagewidth, math.prod(stacks) * len(alike))
        values = np.stack([other.asarray() for other in alike])
        if "S" in series.axes:
            values = np.moveaxis(values, series.axes.find("S") + 1, -1)
        values = values.reshape(-1, page.imagelength, page.imagewidth, page.samplesperpixel)
        values = values[0] if len(values) == 1 else np.moveaxis(values, 0, 2)
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
            values = page.colormap.T[values[..., 0]]
        elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            values = (2**page.bitspersample - 1 if values.dtype.kind != "f" else 1) - values
        elif page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            values = ~values[..., :3] * (1 - values[..., 3:4] / np.iinfo(values.dtype).max)
        return _as_shown(values, page.tags.valueof("Orientation", 1), "TIFF")


def _as_shown(values: Array, orientation: int, name: str) -> Scan:
    """The picture as a viewer shows it on black. The last axis of `values` holds channels."""
    tags = {"format": name, "bit depth": str(8 * values.itemsize)}
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    if values.shape[-1] in (2, 4):
        values, alpha = values[..., :-1], values[..., -1:]
        if alpha.min() < alpha.max():
            values = values * (alpha / np.float32(alpha.max()))
    if values.shape[-1] > 4:
        raise InputError(f"it has {values.shape[-1]} channels. Save it as grey or RGB")
    rgb = values.shape[-1] == 3
    return make_scan(np.ascontiguousarray(values if rgb else values[..., 0]), tags, rgb=rgb)
