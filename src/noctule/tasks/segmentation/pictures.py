"""Pictures of outlines on their scans, with close-ups of hits, misses and false positives."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image

from noctule.cohort.case import Case
from noctule.features.lesions.image import UprightImage
from noctule.foundation.errors import count
from noctule.foundation.types import Array
from noctule.reporting.blocks import Gallery, Picture, jpeg, short_path
from noctule.scans.masks.lesions import (
    borders,
    central_voxel,
    number_lesions,
    split_by,
    unpack_labels,
)
from noctule.tasks.evaluation import HeldOutCase
from noctule.tasks.segmentation.metrics import ScanScore

MAX_SCANS = 12
MAX_PICTURES = 18
TISSUE_GREY = 130  # ordinary tissue is drawn in mid-grey
CLOSE_UP_MM = 40
SIDE = 224
REFERENCE, PREDICTED = (60, 230, 120), (255, 130, 40)
WHOLE = "The slice with most outline in each scan"

Reviewed = tuple[HeldOutCase, ScanScore]


def galleries(
    reviewed: Sequence[Reviewed],
    open_marked: Callable[[Case], tuple[UprightImage, Array]],
    *,
    one_object: bool,
) -> Iterator[Gallery]:
    """Yield pictures of a dozen scans, spread over a list that runs from worst to best."""
    chosen = np.unique(np.linspace(0, len(reviewed) - 1, MAX_SCANS).round().astype(int))
    each_scan, found = math.ceil(MAX_PICTURES / len(chosen)), defaultdict(list)
    for scan, score in (reviewed[index] for index in chosen):
        (image, truth), arrays = open_marked(scan.case), scan.prediction.arrays
        marks, path = (
            (truth, unpack_labels(arrays["labels"], image.shape)),
            short_path(scan.case.path),
        )
        title = f"{score.found} of {score.lesions} found, {score.false} false"
        if one_object:
            title = f"Dice {score.dice:.2f}" if score.lesions else "No reference outline"
        found[WHOLE].append(Picture(jpeg(overview(image, marks)), title, path))
        for name, places in (
            {} if one_object else _close_ups(arrays["points"], score, truth > 0)
        ).items():
            for point, title in places[:each_scan]:
                where = f"{path} at {', '.join(map(str, image.turn.indices(point[None])[0]))}"
                found[name].append(Picture(jpeg(_draw(image, marks, point)), title, where))
    note = "Green outlines the reference, and orange the prediction."
    for name in (WHOLE, "Hits", "Misses", "False positives"):
        if found[name]:
            yield Gallery(name, found[name][:MAX_PICTURES], note)
            note = ""


def overview(image: UprightImage, marks: Sequence[Array]) -> Array:
    """Draw the slice with most outline. `marks` are any reference, and then the prediction."""
    areas = sum(np.count_nonzero(each, axis=(1, 2)) for each in marks)
    return _draw(image, marks, [int(np.argmax(areas)) if np.any(areas) else image.shape[0] // 2])


def _close_ups(points: Array, score: ScanScore, truth: Array) -> dict[str, list[tuple[Array, str]]]:
    """Return the voxels to show in each gallery and their titles, the most important first."""

    def detections(chosen: Array) -> list[tuple[Array, str]]:
        places = np.flatnonzero(score.detected & chosen)
        title = "" if (score.scores == 1).all() else "Score {:.2f}"  # given masks have no scores
        return [(points[at], title.format(score.scores[at])) for at in places]

    def miss(voxels: Array) -> tuple[Array, str]:
        middle = central_voxel(voxels)
        volume = len(voxels) * score.voxel_mm3
        return middle, count(len(voxels), "voxel") if math.isnan(volume) else f"{volume:.0f} mm³"

    lesions = split_by(number_lesions(truth)[0][truth], np.argwhere(truth))
    missed = (lesions[n] for n in sorted(lesions.keys() - score.matches[score.detected].tolist()))
    return {
        "Hits": detections(score.matches > 0),
        "False positives": detections(score.matches == 0),
        "Misses": [miss(voxels) for voxels in sorted(missed, key=len, reverse=True)],
    }


def _draw(image: UprightImage, marks: Sequence[Array], place: Sequence[int] | Array) -> Array:
    """Draw a whole slice if `place` is (slice,), or a close-up if it is a voxel."""
    shape, steps = np.array(image.shape[1:]), image.spacing[1:]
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

    grey = cut(image.grey(int(place[0])), Image.Resampling.BICUBIC)
    pixels = np.repeat((grey * TISSUE_GREY).clip(0, 255).astype(np.uint8)[..., None], 3, axis=2)
    for labels, colour in zip(marks, (REFERENCE, PREDICTED)[-len(marks) :], strict=True):
        shown = cut(labels[place[0]], Image.Resampling.NEAREST)
        # The line runs just outside each class, so that it hides nothing of a small lesion.
        outside = shown != np.unique(shown[shown > 0])[:, None, None]
        pixels[borders(outside).any(0)] = colour
    return pixels
