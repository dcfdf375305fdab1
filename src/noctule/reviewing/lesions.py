"""One scan's lesions under review: what was proposed, and the reader's changes to that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from xxhash import xxh3_64_hexdigest

from noctule.foundation.types import Array, Row
from noctule.reviewing.viewing import Shown
from noctule.runs.cases import PredictedCase
from noctule.scans.masks.files import read_mask
from noctule.scans.masks.lesions import box_around, central_voxel, number_lesions, split_by

Decision = Literal["open", "accepted", "rejected", "unsure"]


@dataclass(frozen=True)
class Lesion:
    """A candidate. It came from the user's own `mask`, the `model`, the model's `lower` scores, or
    the `reader`. `point` is a voxel in it."""

    origin: Literal["mask", "model", "lower", "reader"]
    point: Sequence[int]
    score: float | None = None
    decision: Decision = "open"


class Lesions:
    """The lesions of a scan after some events.

    An event gives a `decision` on some `lesions`, which are numbered from 1. It may also hold
    `voxels` that get a `class`, or are erased if that is 0. A new number adds a lesion.

    Attributes:
        owners, classes: each voxel's lesion and class, or 0.
        digest: identifies what was proposed, since events make sense only for that.
    """

    def __init__(self, predicted: PredictedCase, shown: Shown, folder: Path) -> None:
        self.shown, target = shown, predicted.case.target
        file, shape = folder / predicted.cells["predicted_mask"], shown.shape
        ours = read_mask(file, shown.scan, classes=target.mask_classes).classes.reshape(shape)
        # In a scored run, the user's own outlines are kept wherever there are any.
        is_scored = target.mask and "true_count" in predicted.cells
        theirs = target.read_mask(shown.scan).classes.reshape(shape) if is_scored else 0 * ours
        self._proposed, voxels = _proposals(predicted, ours, theirs, shown.spacing)
        self._marks = [
            (own, np.where(theirs[*own.T] > 0, theirs[*own.T], ours[*own.T])) for own in voxels
        ]
        content = b"".join(each.astype("<i4").tobytes() for mark in self._marks for each in mark)
        self.digest = xxh3_64_hexdigest(repr(shape).encode() + content)
        self.replay([])

    def replay(self, events: Sequence[Row]) -> None:
        """Start again from what was proposed, and apply these events."""
        self.list = list(self._proposed)
        self.owners, self.classes = (np.zeros(self.shown.shape, kind) for kind in ("<u4", "u1"))
        self._touched = [np.zeros((0, 3), int)]
        for number, (voxels, classes) in enumerate(self._marks, 1):
            self._paint(voxels, number, classes)
        for event in events:
            self.apply(event)

    def apply(self, event: Row) -> None:
        for number in event.get("lesions", ()):
            if number > len(self.list):
                self.list.append(Lesion("reader", event["point"]))
            if "decision" in event:
                self.list[number - 1] = replace(self.list[number - 1], decision=event["decision"])
        if "voxels" in event:
            starts, lengths = np.reshape(event["voxels"], (2, -1))
            flat = np.repeat(starts - lengths.cumsum() + lengths, lengths)
            voxels = np.unravel_index(flat + np.arange(len(flat)), self.shown.shape)
            number = event["lesions"][0] if event["class"] else 0
            self._paint(np.transpose(voxels), number, event["class"])

    def painting(self, voxels: Array, number: int, kind: int) -> Row:
        """Return the event that gives these voxels to a lesion. They are stored as runs."""
        flat = np.sort(np.ravel_multi_index(tuple(voxels.T), self.shown.shape))
        firsts = np.flatnonzero(np.diff(flat, prepend=-2) != 1)
        runs = [*flat[firsts].tolist(), *np.diff(firsts, append=len(flat)).tolist()]
        event: Row = {"voxels": runs, "class": kind}
        if kind:
            event |= {"lesions": [number], "point": _middle(voxels), "decision": "accepted"}
        return event

    def standing(self, voxels: Array) -> Array:
        """Return the lesion that each voxel belongs to, or 0 if there is none or it is rejected."""
        stands = np.array([False, *(each.decision != "rejected" for each in self.list)])
        owners = self.owners[*voxels.T]
        return np.asarray(owners * stands[owners])

    def touching(self, voxels: Array) -> list[int]:
        """Return the standing lesions in or beside these voxels, the most touched first."""
        start = np.maximum(voxels.min(0) - 1, 0)
        marked = np.zeros(np.minimum(voxels.max(0) + 2, self.shown.shape) - start, bool)
        marked[*(voxels - start).T] = True
        around = np.argwhere(ndimage.binary_dilation(marked, np.ones((3, 3, 3)))) + start
        numbers, counts = np.unique(self.standing(around), return_counts=True)
        return [number for number in numbers[np.argsort(-counts)].tolist() if number]

    def describe(self) -> list[Row]:
        """Return each lesion for the page, with its classes, size and extent on each axis in mm."""
        voxels = np.concatenate(self._touched)
        flat = np.unique(np.ravel_multi_index(tuple(voxels.T), self.shown.shape))
        voxels = np.transpose(np.unravel_index(flat, self.shown.shape))
        owned, rows = split_by(self.owners[*voxels.T], voxels), []
        for number, lesion in enumerate(self.list, 1):
            own = owned.get(number, voxels[:0])
            extent = (np.ptp(own, axis=0) + 1 if len(own) else 0) * self.shown.spacing
            kinds = np.unique(self.classes[*own.T]).tolist()
            sizes = {"voxels": len(own), "extent": extent.tolist()}
            rows.append({**vars(lesion), **sizes, "classes": kinds})
        return rows

    def accepted(self) -> Array:
        """Return the class of each voxel of the accepted lesions, in the scan's own shape."""
        counts = np.array([False, *(each.decision == "accepted" for each in self.list)])
        return np.asarray(self.classes * counts[self.owners]).reshape(self.shown.scan.pixels.shape)

    def _paint(self, voxels: Array, number: int, classes: Array | int) -> None:
        self.owners[*voxels.T], self.classes[*voxels.T] = number, classes
        self._touched.append(voxels)


def _proposals(
    predicted: PredictedCase, ours: Array, theirs: Array, spacing: Array
) -> tuple[list[Lesion], list[Array]]:
    """Return the candidates, and the voxels of those that have an outline, which come first."""
    candidates = [(point.tolist(), *rest) for point, *rest in predicted.candidates.tolist()]
    detected = [(point, score) for point, score, is_one in candidates if is_one]
    points = np.array([point for point, _ in detected], int).reshape(-1, 3)
    found: dict[int, Array] = {}
    for part in _parts(ours):
        # Two detections may have outlines that touch.
        own = np.flatnonzero(KDTree(part).query(points)[0] == 0)
        if len(own):
            found |= split_by(own[KDTree(points[own] * spacing).query(part * spacing)[1]], part)
    lesions, outlines = [], _parts(theirs)
    numbers = np.zeros(theirs.shape, np.uint32)
    for number, part in enumerate(outlines, 1):
        numbers[*part.T] = number
    scores = {
        number: detected[index][1]
        for index in sorted(found, reverse=True)
        for number in np.unique(numbers[*found[index].T]).tolist()
    }
    for number, part in enumerate(outlines, 1):
        lesions.append(Lesion("mask", _middle(part), scores.get(number)))
    for index in (index for index in sorted(found) if not theirs[*found[index].T].any()):
        lesions.append(Lesion("model", *detected[index]))
        outlines.append(found[index])
    for point, score, is_detected in candidates:
        if not is_detected and not ours[*point] and not theirs[*point]:
            lesions.append(Lesion("lower", point, score))
    return lesions, outlines


def _parts(mask: Array) -> list[Array]:
    """Return the voxels of each connected part."""
    if not mask.any():
        return []
    box = box_around(mask > 0)
    numbers = number_lesions(mask[box])[0]
    voxels = np.argwhere(numbers)
    return [*split_by(numbers[*voxels.T], voxels + [side.start for side in box]).values()]


def _middle(voxels: Array) -> list[int]:
    return list(central_voxel(voxels).tolist())
