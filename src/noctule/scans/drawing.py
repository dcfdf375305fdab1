"""Draw small preview pictures of scans."""

import io

import numpy as np
from PIL import Image

from noctule.foundation.types import Array
from noctule.scans.views import resize

HEAT_COLOURS = np.array([[120, 28, 109], [237, 105, 37], [252, 255, 164]])  # from weak to strong
HEAT_OPACITY = 0.6  # at the peak; the anatomy must remain visible under the overlay
HEAT_GAMMA = 0.7  # below 1, so that weak values are visible too
JPEG_QUALITY = 85  # a compromise between file size and visible artefacts


def as_rgb(view: Array) -> Array:
    """Convert a uint8 view of shape (1 or 3, rows, columns) to shape (rows, columns, 3)."""
    return np.broadcast_to(np.moveaxis(view, 0, -1), (*view.shape[1:], 3)).copy()


def with_heat(view: Array, heat: Array) -> Array:
    """Overlay a heat map of any size, scaled to its own peak, on the view in grey."""
    strength = resize((heat / (heat.max() or 1)).astype(np.float32), view.shape[1]).clip(0, 1)
    colours = np.stack([np.interp(strength, (0, 0.5, 1), c) for c in HEAT_COLOURS.T], axis=-1)
    alpha = HEAT_OPACITY * strength[..., None] ** HEAT_GAMMA
    return np.asarray(view.mean(axis=0)[..., None] * (1 - alpha) + colours * alpha).astype(np.uint8)


def encode_picture(pixels: Array, kind: str = "JPEG") -> bytes:
    """Encode a uint8 picture as the bytes of an image file."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, quality=JPEG_QUALITY)
    return buffer.getvalue()
