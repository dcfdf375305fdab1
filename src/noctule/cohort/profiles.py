"""The few kilobytes that are kept of each scan after it has been read once."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import find_objects
from xxhash import xxh3_128

from noctule.cohort.case import Case
from noctule.cohort.copies.signatures import Miniature, in_grey_levels, shrink
from noctule.foundation.types import Array
from noctule.scans.masks.lesions import number_lesions
from noctule.scans.masks.reading import Mask, read_mask
from noctule.scans.orientation import doubt_about_sides, upright
from noctule.scans.readers.pictures import border_of
from noctule.scans.reading import UnreadableError, read_source
from noctule.scans.scan import MOST_VOXELS, MOST_VOXELS_SEARCHED, Request, Scan

THUMBNAIL = 64


@dataclass(frozen=True)
class Marks:
    """A mask's digest and, for each lesion, its widest span in mm and whether it is dark.

    `labels` and `sides` are those of `Mask`.
    """

    digest: str
    spans: tuple[float, ...]
    dark: tuple[bool, ...]
    labels: tuple[str, ...] | None
    sides: str


@dataclass(frozen=True, eq=False)
class Profile:
    """What the audit needs of a scan.

    Attributes:
        digest: equal for scans with equal values, however they are stored.
        thumbnail: uint8 (64, 64) over the full range; a volume's central slab.
        miniature: the same picture, for finding copies.
        sides: why left and right are in doubt, if they are.
        border: the mean and spread of the outermost pixels, in the file's own values.
        blank: next to nothing is in the picture.
    """

    digest: str
    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None
    affine: tuple[float, ...]
    tags: Mapping[str, str]
    thumbnail: Array
    miniature: Miniature
    sides: str
    border: tuple[float, float]
    blank: bool
    marks: Marks | None


def profile_case(case: Case) -> Profile | UnreadableError:
    """Read a case's scan and mask. Failure is returned, so that all can be listed at once."""
    most = MOST_VOXELS_SEARCHED if case.target.mask and not case.target.label else MOST_VOXELS
    try:
        scan = read_source(case.source, Request(most)).with_pixel_size(case.pixel_mm)
        mask = read_mask(case.target.mask, scan) if case.target.mask else None
    except UnreadableError as error:
        return error
    values = upright(scan).apply(scan.pixels)
    digest = xxh3_128(repr(values.shape).encode())
    for plane in values:
        digest.update(np.ascontiguousarray(plane).data)
    margin = int(0.45 * len(values))
    central = values[margin : len(values) - margin]
    picture = central[0] if len(central) == 1 else central.mean(axis=0)
    small = shrink(picture, THUMBNAIL)
    levels = in_grey_levels(small)
    edge = border_of(small)
    level = float(edge.sum()) / edge.size
    return Profile(
        digest.hexdigest(),
        scan.pixels.shape,
        scan.spacing,
        () if scan.affine is None else tuple(scan.affine.ravel().tolist()),
        {**scan.tags, "colour": "grey" if scan.colour is None else "colour"},
        (levels + 0.5).astype(np.uint8),
        Miniature.of(picture),
        doubt_about_sides(scan),
        border=(level, float(abs(edge - level).sum()) / edge.size),
        blank=bool((levels > 255 / 32).mean() < 0.01),
        marks=None if mask is None else _marks(mask, scan),
    )


def _marks(mask: Mask, scan: Scan) -> Marks:
    pixels, spacing = scan.pixels, scan.spacing
    numbers, spans, dark = number_lesions(mask.inside)[0], [], []
    for number, box in enumerate(find_objects(numbers), 1):
        spans.append(
            float(np.max(np.multiply([side.stop - side.start for side in box], spacing or 1)))
        )
        around = tuple(slice(max(0, side.start - 2), side.stop + 2) for side in box)
        values, near = pixels[around], numbers[around]
        dark.append(
            bool(not near.all() and values[near == number].mean() < values[near == 0].mean())
        )
    digest = xxh3_128(np.packbits(mask.inside).data).hexdigest()
    return Marks(digest, tuple(spans), tuple(dark), mask.labels, mask.sides)
