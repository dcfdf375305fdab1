"""Read PNG, JPEG, BMP and other picture formats with Pillow."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.scan import LUMA, Request, Scan, make_scan

FORMATS = ["JPEG", "PNG", "BMP", "GIF", "WEBP", "PPM", "JPEG2000"]
MAX_GREY_LABELS = 16  # a palette with more greys is a grey scale, and its indices are not labels


def read_picture(path: Path, request: Request) -> Scan:
    """Read a picture at its full bit depth."""
    with Image.open(path, formats=FORMATS) as image:
        request.check_size(image.height, image.width)
        if image.format in ("GIF", "PNG", "WEBP") and getattr(image, "is_animated", False):
            raise InputError("it is an animation. Save one frame, or all as the pages of a TIFF")
        if image.format == "PNG" and image.mode != "I;16" and ";16" in str(image.tile[0][3]):
            import imagecodecs

            values = imagecodecs.png_decode(path.read_bytes())  # Pillow would cut this to 8 bits
        elif image.mode in ("L", "LA", "RGB", "RGBA", "I", "I;16", "F"):
            values = np.asarray(image)
        else:
            values = np.asarray(image.convert("RGBA"))
            if request.mask and image.mode == "P":
                values = palette_labels(np.asarray(image), values, request)
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return picture_to_scan(np.atleast_3d(values), orientation, str(image.format), request)


def palette_labels(indices: Array, colours: Array, request: Request) -> Array:
    """Return a palette mask's indices as one channel, with the background set to 0."""
    if np.ptp(colours[..., :3], axis=-1).max() == 0 and len(np.unique(colours)) > MAX_GREY_LABELS:
        return colours
    if request.classes:  # they name the indices as they are stored
        return indices[..., None]
    # Tools that shrink files reorder the palette, so the background need not be index 0.
    background = int(np.bincount(border_of(indices).ravel()).argmax())
    if background and (colours[indices == 0][:1, :3] == 0).all(axis=1).any():
        background = 0  # black at index 0 is the background, however much is marked
    labels = np.where(indices == background, 0, np.where(indices == 0, background, indices))
    return labels[..., None]


def border_of(values: Array) -> Array:
    """Return the first and last rows and columns, concatenated along the first axis."""
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def picture_to_scan(
    values: Array, orientation: int, name: str, request: Request, steps: Sequence[float] = ()
) -> Scan:
    """Build a `Scan` from channels-last values, applying EXIF orientation and alpha on black."""
    tags = {"format": name, "bit depth": str(8 * values.itemsize)}
    if orientation in (5, 6, 7, 8):
        values, steps = values.swapaxes(0, 1), (*steps[1::-1], *steps[2:])
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    if values.shape[-1] in (2, 4):
        values, alpha = values[..., :-1], values[..., -1:]
        if alpha.min() < alpha.max():
            values = values * (alpha / np.float32(alpha.max()))
            if request.mask and not values.any():  # the mask is black on a transparent layer
                values = alpha
    if values.shape[-1] > 4:
        raise InputError(f"it has {values.shape[-1]} channels. Save it as grey or RGB")
    if request.classes and np.ptp(values, axis=-1).any():
        raise InputError("it holds colours, not values. Save it as grey levels, or with a palette")
    if request.mask and not request.classes:
        values = _subtract_background(values.astype(np.float32))
    rgb = values.shape[-1] == 3
    values = np.ascontiguousarray(values if rgb else values[..., 0])
    return make_scan(values, tags, rgb=rgb, steps=steps)


def _subtract_background(values: Array) -> Array:
    """Return a mask's distance from its background colour, which may not be the darkest."""
    if not np.ptp(values, axis=-1).any():
        return np.asarray(values[..., :1] - values.min())
    background = np.quantile(border_of(values).reshape(-1, 3), 0.5, axis=0, method="nearest")
    return np.asarray(np.ceil(abs(values - background) @ LUMA))[..., None]
