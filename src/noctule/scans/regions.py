"""A region of interest: pictures of it and of its surroundings, and its size and shape."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import ConvexHull

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.masks.files import read_mask
from noctule.scans.masks.lesions import box_around
from noctule.scans.orientation import upright
from noctule.scans.reading import UnreadableError
from noctule.scans.scan import Scan, Source
from noctule.scans.views import Views, ViewSettings, scale_robustly, windowed

ZOOM = 1.4  # a crop is this many times as wide as the region, so that it shows the margin
MIN_CROP_PIXELS = 8  # a smaller crop would show only interpolation
RING = 0.4  # of the region's radius: how far out the tissue lies that it is compared with
RIM = 0.12  # of the radius: the band on each side of the outline in which sharpness is measured
ROUGH, SMOOTH = 1 / 20, 1 / 4  # of the radius: outlines smoothed by these differ if it is lobed
MEASURED_VOXELS = 200_000  # larger regions are measured on a coarser grid
TEXTURE_SCALES = (1 / 6, 1 / 20)  # of the radius: coarse and fine
MIN_SIGMA = 0.7  # voxels; a narrower Gaussian has no usable derivative
FLAT = 1e-3  # added to gradients, so that a flat area has a logarithm and no direction
HOUNSFIELD_UNIT = 1e-3  # brings CT values to the range of other scans' scaled values


@dataclass(frozen=True, eq=False)
class Region:
    """Where a region lies.

    Attributes:
        points: (2, 3) indices into the scan's array: the middle of the region's box, and the
            slice along each axis in which the region is largest.
        span: the longest side of its box, in mm, or in pixels if their size is unknown.
    """

    points: Array
    span: float

    @classmethod
    def of(cls, inside: Array, scan: Scan) -> Region:
        """Locate the region of a mask that is on the scan's grid."""
        box = box_around(inside := np.atleast_3d(inside))
        starts, stops = np.array([(side.start, side.stop) for side in box]).T
        areas = (inside[box].sum(tuple({0, 1, 2} - {axis})) for axis in range(3))
        points = np.array([(starts + stops - 1) / 2, starts + [each.argmax() for each in areas]])
        sides = ((stops - starts) * _spacing(scan))[: scan.pixels.ndim]
        return cls(points, float(sides.max()))

    def moved(self, scan: Scan, other: Scan) -> Region:
        """Return the same place in another volume, or raise InputError."""
        if scan.affine is None or other.affine is None:
            if (scan.pixels.shape, scan.spacing) == (other.pixels.shape, other.spacing):
                return self
            raise InputError(
                "its grid differs from the first image's, and one of them has no position, so the "
                "region cannot be found in it. Save both with their geometry"
            )
        matrix = np.linalg.inv(other.affine) @ scan.affine
        points = self.points @ matrix[:3, :3].T + matrix[:3, 3]
        if not ((points > -0.5) & (points < np.array(other.pixels.shape) - 0.5)).all():
            raise InputError(
                "the region lies outside it in world space. Register it to the first image, or "
                "leave its cell blank"
            )
        return Region(points, self.span)


def read_region(source: Source, scan: Scan) -> Array:
    """Read a region's mask onto the scan's grid. Raise UnreadableError if it marks nothing."""
    inside = read_mask(source.path, scan, source.scan).inside
    if not inside.any():
        raise UnreadableError(source.path, "the region is empty. Outline it, or remove the row")
    return inside


def region_views(scan: Scan, region: Region, settings: ViewSettings, *, whole: bool) -> Views:
    """Cut a square around the region, or with `whole` around the scan, without distortion.

    A volume gives an axial, a coronal and a sagittal view through the region.
    """
    turn = upright(scan)
    values, spacing = turn.apply(scan.channels), _spacing(scan)[list(turn.axes)]
    points, last = region.points[:, list(turn.axes)], np.array(values.shape[:3]) - 1
    centre, through = np.where(turn.flipped, last - points, points)
    is_ct, images = settings.is_ct(scan), []
    for axis in range(3 if scan.pixels.ndim == 3 else 1):
        plane, within = values.take(round(through[axis]), axis)[None], np.arange(3) != axis
        plane = windowed(plane, settings) if is_ct else scale_robustly(plane, values)
        steps = spacing[within]
        middle, span = centre[within], max(ZOOM * region.span, MIN_CROP_PIXELS * steps.min())
        if whole:
            middle, span = last[within] / 2, ((last + 1)[within] * steps).max()
        channels = np.moveaxis(plane[0], -1, 0)
        images.append([_cut(each, middle, span / steps, settings.size) for each in channels])
    pixels = (255 * np.array(images)).round().clip(0, 255).astype(np.uint8)
    return Views(pixels, np.zeros(len(images), int), turn.axes[0])


def measure_region(scan: Scan, inside: Array, settings: ViewSettings) -> Array:
    """Return numbers for the region's size, shape, contrast to its surroundings and texture.

    Only the first two depend on the size of a pixel.
    """
    turn, dimensions = upright(scan), scan.pixels.ndim
    spacing = _spacing(scan)[list(turn.axes)][-dimensions:]
    mask, values = turn.apply(inside), turn.apply(scan.pixels)
    size = np.count_nonzero(mask) * spacing.prod()
    radius = (size / (math.pi if dimensions == 2 else 4 / 3 * math.pi)) ** (1 / dimensions)
    margin = np.r_[[0] * (3 - dimensions), np.ceil(RING * radius / spacing) + 1].astype(int)
    box = box_around(mask, margin)
    part = values[box][..., None]
    part = part * HOUNSFIELD_UNIT if settings.is_ct(scan) else scale_robustly(part, values)
    mask, part = (each.reshape(each.shape[3 - dimensions : 3]) for each in (mask[box], part))
    step = math.ceil((mask.size / MEASURED_VOXELS) ** (1 / dimensions))
    if (coarse := mask[(grid := (slice(None, None, step),) * dimensions)]).any():
        mask, part, spacing = coarse, part[grid], spacing * step
    distance = ndimage.distance_transform_edt(np.logical_not(mask), spacing)
    distance -= ndimage.distance_transform_edt(mask, spacing)
    numbers = [
        np.log(radius),
        *_shape(mask, spacing, radius),
        *_contrast(distance, part, spacing, radius),
        *_gradients(distance, part, spacing, radius),
    ]
    return np.array(numbers, np.float32)


def _shape(mask: Array, spacing: Array, radius: float) -> list[float]:
    dimensions, points = mask.ndim, np.argwhere(mask) * spacing
    size = len(points) * spacing.prod()
    covariance = np.cov(points.T, bias=True) + np.diag(spacing**2 / 12)  # with a voxel's own extent
    axes = np.linalg.eigvalsh(covariance)
    edge = np.argwhere(mask & ~ndimage.binary_erosion(mask)) * spacing
    corners = np.concatenate(
        [edge + (np.array(c) - 0.5) * spacing for c in np.ndindex(*[2] * dimensions)]
    )
    hull, sides = ConvexHull(corners), np.ptp(corners, axis=0)
    # Distances from the middle, in units of the best-fitting ellipse.
    radii = np.linalg.norm(
        (edge - points.mean(0)) @ np.linalg.cholesky(np.linalg.inv(covariance)), axis=1
    )

    def surface(smoothing: float) -> float:
        sigmas = max(smoothing * radius, spacing.min()) / spacing
        padded = np.pad(mask, [(math.ceil(3 * sigma) + 1,) * 2 for sigma in sigmas])
        slopes = np.gradient(ndimage.gaussian_filter(padded.astype(np.float32), sigmas), *spacing)
        return float(np.linalg.norm(slopes, axis=0).sum() * spacing.prod())

    rough = surface(ROUGH)
    ratios = [
        sides.max(),
        axes[0] / axes[-1],  # flatness
        axes[-2] / axes[-1],  # elongation
        sides[0] / sides[-1],  # "taller than wide"
        1.01 - size / hull.volume,  # concavity
        rough / radius ** (dimensions - 1),  # compactness
        rough / hull.area,
        rough / surface(SMOOTH),
        radii.std() / (radii.mean() or 1) + 0.01,  # irregularity
        size / sides.prod(),
    ]
    return list(np.log(ratios))


def _contrast(distance: Array, values: Array, spacing: Array, radius: float) -> list[float]:
    """Compare the region with its surroundings. `distance` from the outline is negative inside."""
    mask = distance < 0

    def band(share: float) -> Array:
        return np.asarray(values[_band(distance, share * radius, spacing)])

    own, ring = (np.percentile(each, [10, 50, 90]) for each in (values[mask], band(RING)))
    sharpness = (band(RIM).mean() - band(-RIM).mean()) / (abs(ring[1] - own[1]) + 0.05)
    return [*own, values[mask].std(), *(ring - own[1]), sharpness]


def _gradients(distance: Array, values: Array, spacing: Array, radius: float) -> list[float]:
    """Return how strong the edges are in, on and around the outline, and whether they follow it."""
    edge = _band(distance, 0.0, spacing) | _band(-distance, 0.0, spacing)
    near, numbers = _band(distance, RING * radius, spacing), []

    def slopes(image: Array, sigmas: Array) -> Array:
        each = (
            ndimage.gaussian_filter(image, sigmas, order) / step
            for order, step in zip(np.eye(image.ndim, dtype=int), spacing, strict=True)
        )
        return np.array(list(each))

    for scale in TEXTURE_SCALES:
        sigmas = np.maximum(scale * radius / spacing, MIN_SIGMA)
        gradient = slopes(values.astype(np.float32), sigmas) * (sigmas * spacing).min()
        strength = np.linalg.norm(gradient, axis=0) + FLAT
        numbers += [np.log(strength[part].mean()) for part in (distance < 0, edge, near)]
        numbers.append(strength[edge].std() / strength[edge].mean())
    outwards = slopes(distance.astype(np.float32), np.ones_like(spacing))
    across = (gradient * outwards).sum(0) / (np.linalg.norm(outwards, axis=0) + FLAT)
    follows = (across[near] ** 2).sum() / (strength[near] ** 2).sum()
    return [*numbers, across[edge].sum() / strength[edge].sum(), follows]


def _band(distance: Array, width: float, spacing: Array) -> Array:
    """Mark a band outside the outline, or inside for a negative width. It is never empty."""
    side = distance * np.copysign(1, width)
    if side.max() <= 0:
        return np.ones_like(side, bool)
    return np.asarray((side > 0) & (side <= max(abs(width), spacing.max(), side[side > 0].min())))


def _spacing(scan: Scan) -> Array:
    return np.array([*(scan.spacing or (1.0, 1.0)), 1.0][:3])


def _cut(plane: Array, centre: Array, sides: Array, size: int) -> Array:
    """Resize a box of a picture to a square. Whatever lies beyond the picture is black."""
    low, high = centre + 0.5 - sides / 2, centre + 0.5 + sides / 2
    corner, end = np.floor(low).astype(int), np.ceil(high).astype(int)
    (top, left), (bottom, right) = corner.tolist(), end.tolist()
    picture = Image.fromarray(np.ascontiguousarray(plane)).crop((left, top, right, bottom))
    box = (*(low - corner)[::-1], *(high - corner)[::-1])
    return np.asarray(picture.resize((size, size), Image.Resampling.BICUBIC, box))
