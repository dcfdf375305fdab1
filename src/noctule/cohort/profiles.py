"""The few kilobytes that are kept of each scan after it has been read once."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image
from xxhash import xxh3_128

from noctule.cohort.case import Case
from noctule.foundation.aliases import Array
from noctule.scans.masks import number_lesions, read_mask
from noctule.scans.orientation import upright
from noctule.scans.reading import UnreadableError, read_scan

THUMBNAIL = 64


@dataclass(frozen=True)
class Marks:
    """A mask's digest and, for each lesion, its widest span in mm and whether it is dark."""

    digest: str
    spans: tuple[float, ...]
    dark: tuple[bool, ...]


@dataclass(frozen=True, eq=False)
class Profile:
    """What the audit needs of a scan.

    Attributes:
        digest: equal for scans with equal values, however they are stored.
        thumbnail: uint8 (64, 64) over the full range; a volume's central slab.
        border: the mean and spread of the outermost pixels, in the file's own values.
        blank: next to nothing is in the picture.
    """

    digest: str
    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None
    affine: tuple[float, ...]
    tags: Mapping[str, str]
    thumbnail: Array
    border: tuple[float, float]
    blank: bool
    marks: Marks | None


def profile_case(case: Case) -> Profile | UnreadableError:
    """Read a case's scan and mask. Failure is returned, so that all can be listed at once."""
    try:
        scan = read_scan(case.source)
        mask = read_mask(case.mask, scan) if case.mask else None
    except UnreadableError as error:
        return error
    values = upright(scan).apply(scan.pixels)
    digest = xxh3_128(repr(values.shape).encode())
    for plane in values:
        digest.update(np.ascontiguousarray(plane).data)
    margin = int(0.45 * len(values))
    central = values[margin : len(values) - margin]
    picture = central[0] if len(central) == 1 else central.mean(axis=0)
    small = np.asarray(
        Image.fromarray(picture).resize((THUMBNAIL,) * 2, Image.Resampling.BILINEAR, reducing_gap=2)
    )
    # Not the very brightest, which may be one hot pixel.
    low, high = small.min(), np.partition(small, -9, axis=None)[-9]
    thumbnail = ((small - low) * (255 / (high - low or 1)) + 0.5).clip(0, 255).astype(np.uint8)
    edge = np.concatenate([small[0], small[-1], small[:, 0], small[:, -1]])
    level = float(edge.sum()) / edge.size
    filled = np.count_nonzero(small > low + (high - low) / 32) / thumbnail.size
    return Profile(
        digest.hexdigest(),
        scan.pixels.shape,
        case.spacing(scan),
        () if scan.affine is None else tuple(scan.affine.ravel().tolist()),
        {**scan.tags, "colour": "grey" if scan.colour is None else "colour"},
        thumbnail,
        border=(level, float(abs(edge - level).sum()) / edge.size),
        blank=bool(filled < 0.01),
        marks=None if mask is None else _marks(mask, scan.pixels, case.spacing(scan)),
    )


def _marks(mask: Array, pixels: Array, spacing: tuple[float, ...] | None) -> Marks:
    from scipy.ndimage import find_objects

    numbers, spans, dark = number_lesions(mask)[0], [], []
    for number, box in enumerate(find_objects(numbers), 1):
        spans.append(
            float(np.max(np.multiply([side.stop - side.start for side in box], spacing or 1)))
        )
        around = tuple(slice(max(0, side.start - 2), side.stop + 2) for side in box)
        values, near = pixels[around], numbers[around]
        dark.append(
            bool(not near.all() and values[near == number].mean() < values[near == 0].mean())
        )
    return Marks(xxh3_128(np.packbits(mask).data).hexdigest(), tuple(spans), tuple(dark))
