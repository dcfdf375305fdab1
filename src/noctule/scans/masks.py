"""Masks, brought onto their image's own grid."""

import gzip
import itertools
from pathlib import Path

import numpy as np

from noctule.foundation.aliases import Array
from noctule.scans.drawing import encode_picture
from noctule.scans.reading import UnreadableError, read_scan
from noctule.scans.scan import Scan

TOLERANCE = 0.1  # of a voxel: tools round affines differently


def read_mask(path: Path, image: Scan) -> Array:
    """The mask as booleans of `image.pixels`' shape, matched in world space where both have one."""
    mask = read_scan(path)
    inside = _marked(mask, path)
    shape = image.pixels.shape
    if mask.affine is None or image.affine is None:
        if inside.shape != shape:
            raise UnreadableError(
                path, f"the mask is {inside.shape} and its image {shape}. Save it at the same size"
            )
        return inside
    to_mask = np.linalg.solve(mask.affine, image.affine)
    grid = (*shape, 1)[:3]
    corners = np.array([(*c, 1) for c in itertools.product(*((0, n - 1) for n in grid))]).T
    if inside.shape == shape and abs(to_mask @ corners - corners).max() < TOLERANCE:
        return inside
    if inside.shape == shape and np.array_equal(abs(mask.affine), np.eye(4)):
        raise UnreadableError(
            path,
            "the mask has its image's size but an identity affine. Save it with the image's header",
        )
    inside = np.atleast_3d(inside)
    marked = np.argwhere(inside) if inside.any() else (np.array([inside.shape]) - 1) / 2
    landed = np.linalg.solve(to_mask, np.column_stack([marked, np.ones(len(marked))]).T)[:3].T
    if ((landed > -0.5) & (landed < np.array(grid) - 0.5)).all(axis=1).mean() < 0.9:
        raise UnreadableError(
            path,
            "the mask does not overlap its image in world space, or only in part. Check that it "
            "belongs to this image and that it kept the image's header",
        )
    from scipy.ndimage import affine_transform

    moved = affine_transform(inside, to_mask, output_shape=grid, order=0, mode="grid-constant")
    return np.asarray(moved).reshape(shape)


def _marked(mask: Scan, path: Path) -> Array:
    values, is_picture = mask.pixels, mask.tags["format"] not in ("NIfTI", "DICOM")
    if is_picture:  # a colour map's background is dark, but not black
        values = values - values.min()
        soft = mask.tags["format"] == "JPEG" or (values.max() > 127 and len(np.unique(values)) > 16)
    else:
        soft = bool((values[values > 0] % 1).any())
    # Compression and interpolation leave a faint halo around each outline.
    inside: Array = values > (values.max() / 2 if soft else 0)
    if inside[[0, -1]].all() and inside[:, [0, -1]].all():
        raise UnreadableError(path, "the mask's whole border is marked. Save its background as 0")
    return inside


def number_lesions(mask: Array) -> tuple[Array, int]:
    """The 26-connected lesions numbered from 1, and how many there are."""
    from scipy.ndimage import label

    numbers, count = label(mask, np.ones((3,) * mask.ndim))
    return numbers, count


def borders(masks: Array) -> Array:
    """The pixels of (n, rows, columns) that are set and have an unset 8-neighbour."""
    padded = np.pad(masks, [(0, 0), (1, 1), (1, 1)], constant_values=True)
    across = padded[:, :, :-2] & padded[:, :, 1:-1] & padded[:, :, 2:]
    return np.asarray(masks & ~(across[:, :-2] & across[:, 1:-1] & across[:, 2:]))


def encode_mask(mask: Array, image: Scan) -> tuple[str, bytes]:
    """The suffix and content of a file that overlays `image`: PNG for a picture, else NIfTI."""
    if mask.ndim == 2 and image.tags["format"] != "NIfTI":
        return ".png", encode_picture(255 * mask.astype(np.uint8), "PNG")
    import nibabel

    file = nibabel.Nifti1Image(mask.astype(np.uint8), image.affine)
    file.header.set_xyzt_units("mm")
    if image.affine is None and image.spacing:
        file.header.set_zooms(image.spacing)
    return ".nii.gz", gzip.compress(file.to_bytes(), compresslevel=1, mtime=0)
