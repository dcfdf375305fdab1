"""Pictures for reviewing a lesion finder: overlays, hits, misses and false positives."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from noctule.features.descriptors.fractal import borders
from noctule.foundation.aliases import Array
from noctule.lesions.frame import Frame
from noctule.report.blocks import Gallery, Picture, short_path
from noctule.scans.drawing import encode_picture
from noctule.studies.held_scan import HeldScan, open_marked

MOST_SCANS = 12
MOST_PICTURES = 18
CLOSE_UP_MM = 40
SIDE = 224
REFERENCE, PREDICTED = (60, 230, 120), (255, 130, 40)


def galleries(reviewed: Sequence[HeldScan], *, in_pixels: bool) -> Iterator[Gallery]:
    """Of scans sorted from worst to best, a dozen across that range."""
    chosen = [
        reviewed[i]
        for i in np.unique(np.linspace(0, len(reviewed) - 1, MOST_SCANS).round().astype(int))
    ]
    each_scan, found = -(-MOST_PICTURES // len(chosen)), defaultdict(list)
    for scan in chosen:
        _, frame, reference = open_marked(scan.case, in_pixels=in_pixels)
        score, marks = scan.score, (reference.voxels, scan.outlined)
        busiest = np.bincount(
            np.concatenate([*marks, [np.array(frame.values.shape) // 2]])[:, 0]
        ).argmax()
        title = f"{score.found} of {score.lesions} found, {score.false} false"
        found["Each scan's busiest slice"].append(
            Picture(_draw(frame, marks, [int(busiest)]), title, short_path(scan.case.path))
        )
        missed = [
            reference.voxels[reference.numbers == n]
            for n in np.setdiff1d(reference.numbers, score.matches[score.detected])
        ]
        places = {
            "Hits": np.flatnonzero(score.detected & (score.matches > 0)),
            "False positives": np.flatnonzero(score.detected & (score.matches == 0)),
        }
        close_ups = {
            name: [(scan.points[i], f"Score {score.scores[i]:.2f}") for i in at]
            for name, at in places.items()
        }
        close_ups["Misses"] = [
            (
                voxels[abs(voxels - voxels.mean(0)).sum(1).argmin()],
                f"{len(voxels) * frame.spacing.prod():.0f} mm³",
            )
            for voxels in sorted(missed, key=len, reverse=True)
        ]
        for name, items in close_ups.items():
            for point, title in items[:each_scan]:
                where = ", ".join(map(str, frame.turn.indices(point[None])[0]))
                found[name].append(
                    Picture(
                        _draw(frame, marks, point),
                        title,
                        f"{short_path(scan.case.path)} at {where}",
                    )
                )
    note = "Green outlines the reference, and orange the prediction."
    for name in ("Each scan's busiest slice", "Hits", "Misses", "False positives"):
        if found[name]:
            yield Gallery(name, found[name][:MOST_PICTURES], note)
            note = ""


def _draw(frame: Frame, marks: Sequence[Array], place: Sequence[int] | Array) -> bytes:
    """A whole slice, given (slice,), or a close-up, given a voxel."""
    shape, steps = np.array(frame.values.shape[1:]), frame.spacing[1:]
    centre, span = (
        (np.add(place[1:], 0.5), CLOSE_UP_MM)
        if len(place) == 3
        else (shape / 2, (shape * steps).max())
    )
    (top, left), (bottom, right) = centre - span / steps / 2, centre + span / steps / 2

    def cut(values: Array, resample: Image.Resampling) -> Array:
        return np.asarray(
            Image.fromarray(values).transform(
                (SIDE, SIDE), Image.Transform.EXTENT, (left, top, right, bottom), resample
            )
        )

    grey = cut(frame.values[int(place[0])].numpy(), Image.Resampling.BICUBIC)
    pixels = np.repeat((grey * 130).clip(0, 255).astype(np.uint8)[..., None], 3, axis=2)
    for voxels, colour in zip(marks, (REFERENCE, PREDICTED), strict=True):
        mask = np.zeros(shape, np.uint8)
        mask[tuple(voxels[voxels[:, 0] == place[0], 1:].T)] = 1
        # The line runs just outside, so that it hides nothing of a small lesion.
        pixels[borders(cut(mask, Image.Resampling.NEAREST)[None] == 0)[0]] = colour
    return encode_picture(pixels)
