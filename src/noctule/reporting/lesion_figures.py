"""Pictures for reviewing a lesion finder: overlays, hits, misses and false positives."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from noctule.features.lesions.image import NormalisedImage
from noctule.foundation.errors import count
from noctule.foundation.types import Array
from noctule.reporting.blocks import Gallery, Picture, short_path
from noctule.scans.drawing import encode_picture
from noctule.scans.masks.lesions import borders
from noctule.studies.masks.held_scan import HeldScan, open_marked
from noctule.validation.matching import Reference

MOST_SCANS = 12
MOST_PICTURES = 18
CLOSE_UP_MM = 40
SIDE = 224
REFERENCE, PREDICTED = (60, 230, 120), (255, 130, 40)


def galleries(reviewed: Sequence[HeldScan], *, in_pixels: bool) -> Iterator[Gallery]:
    """Of scans sorted from worst to best, a dozen across that range."""
    chosen = np.unique(np.linspace(0, len(reviewed) - 1, MOST_SCANS).round().astype(int))
    each_scan, found = math.ceil(MOST_PICTURES / len(chosen)), defaultdict(list)
    for scan in (reviewed[index] for index in chosen):
        _, image, reference = open_marked(scan.case, in_pixels=in_pixels)
        score, marks = scan.score, (reference.voxels, scan.outlined)
        path, middle = short_path(scan.case.path), np.array(image.values.shape) // 2
        busiest = int(np.bincount(np.concatenate([*marks, [middle]])[:, 0]).argmax())
        title = f"{score.found} of {score.lesions} found, {score.false} false"
        picture = Picture(_draw(image, marks, [busiest]), title, path)
        found["Each scan's busiest slice"].append(picture)
        for name, places in _close_ups(scan, reference).items():
            for point, title in places[:each_scan]:
                where = f"{path} at {', '.join(map(str, image.turn.indices(point[None])[0]))}"
                found[name].append(Picture(_draw(image, marks, point), title, where))
    note = "Green outlines the reference, and orange the prediction."
    for name in ("Each scan's busiest slice", "Hits", "Misses", "False positives"):
        if found[name]:
            yield Gallery(name, found[name][:MOST_PICTURES], note)
            note = ""


def _close_ups(scan: HeldScan, reference: Reference) -> dict[str, list[tuple[Array, str]]]:
    """For each gallery, the voxels to show and their titles, the weightiest first."""
    score = scan.score

    def detections(chosen: Array) -> list[tuple[Array, str]]:
        places = np.flatnonzero(score.detected & chosen)
        return [(scan.points[at], f"Score {score.scores[at]:.2f}") for at in places]

    def miss(voxels: Array) -> tuple[Array, str]:
        middle = voxels[abs(voxels - voxels.mean(0)).sum(1).argmin()]
        volume = len(voxels) * score.voxel_mm3
        return middle, count(len(voxels), "voxel") if math.isnan(volume) else f"{volume:.0f} mm³"

    numbers = np.setdiff1d(reference.numbers, score.matches[score.detected])
    missed = (reference.voxels[reference.numbers == number] for number in numbers)
    return {
        "Hits": detections(score.matches > 0),
        "False positives": detections(score.matches == 0),
        "Misses": [miss(voxels) for voxels in sorted(missed, key=len, reverse=True)],
    }


def _draw(image: NormalisedImage, marks: Sequence[Array], place: Sequence[int] | Array) -> bytes:
    """A whole slice, given (slice,), or a close-up, given a voxel."""
    shape, steps = np.array(image.values.shape[1:]), image.spacing[1:]
    centre, span = shape / 2, (shape * steps).max()
    if len(place) == 3:
        centre, span = np.add(place[1:], 0.5), CLOSE_UP_MM
    (top, left), (bottom, right) = centre - span / steps / 2, centre + span / steps / 2

    def cut(values: Array, resample: Image.Resampling) -> Array:
        return np.asarray(
            Image.fromarray(values).transform(
                (SIDE, SIDE), Image.Transform.EXTENT, (left, top, right, bottom), resample
            )
        )

    grey = cut(image.values[int(place[0])].numpy(), Image.Resampling.BICUBIC)
    pixels = np.repeat((grey * 130).clip(0, 255).astype(np.uint8)[..., None], 3, axis=2)
    for voxels, colour in zip(marks, (REFERENCE, PREDICTED), strict=True):
        mask = np.zeros(shape, np.uint8)
        mask[tuple(voxels[voxels[:, 0] == place[0], 1:].T)] = 1
        # The line runs just outside, so that it hides nothing of a small lesion.
        pixels[borders(cut(mask, Image.Resampling.NEAREST)[None] == 0)[0]] = colour
    return encode_picture(pixels)
