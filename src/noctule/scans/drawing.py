"""Small pictures of scans for people to look at."""

import io

import numpy as np
from PIL import Image

from noctule.foundation.types import Array
from noctule.scans.views import resize

HEAT = np.array([[120, 28, 109], [237, 105, 37], [252, 255, 164]])  # from faint to strong


def as_rgb(view: Array) -> Array:
    """A uint8 view, (1 or 3, rows, columns), as (rows, columns, 3)."""
    return np.broadcast_to(np.moveaxis(view, 0, -1), (*view.shape[1:], 3)).copy()


def with_heat(view: Array, heat: Array) -> Array:
    """The view in grey under a map of any size, scaled to its own peak."""
    strength = resize((heat / (heat.max() or 1)).astype(np.float32), view.shape[1]).clip(0, 1)
    colours = np.stack([np.interp(strength, (0, 0.5, 1), channel) for channel in HEAT.T], axis=-1)
    cover = 0.6 * strength[..., None] ** 0.7
    return np.asarray(view.mean(axis=0)[..., None] * (1 - cover) + colours * cover).astype(np.uint8)


def encode_picture(pixels: Array, kind: str = "JPEG") -> bytes:
    """A uint8 picture as a file's bytes."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, quality=85)
    return buffer.getvalue()
