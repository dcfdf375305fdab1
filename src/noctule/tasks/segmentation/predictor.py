"""Finding the lesions of a scan, and writing them as rows and as a mask on the scan's own grid."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from noctule.cohort.case import Case
from noctule.features.extraction import Features
from noctule.features.lesions.image import UprightImage
from noctule.foundation.checkpoint import State, unnest
from noctule.foundation.errors import InputError, count, join_words, short_message
from noctule.foundation.types import Row
from noctule.options import OutputOptions
from noctule.recipes.finders.detections import Detections
from noctule.scans.masks.classes import MaskClasses, stored_values
from noctule.scans.masks.files import encode_mask
from noctule.scans.masks.lesions import number_lesions, pack_labels, split_by
from noctule.scans.reading import UnreadableError
from noctule.scans.scan import Scan
from noctule.tasks.base import OtherKindError, Predictor
from noctule.tasks.prediction import Prediction
from noctule.tasks.segmentation.dicom_seg import require_highdicom, to_dicom_seg
from noctule.tasks.segmentation.pictures import overview
from noctule.validation.kinds import OTHER_KIND

if TYPE_CHECKING:
    from noctule.tasks.segmentation.task import Segmentation

COUNT_COLUMNS = ["lesion_count", "lesion_volume_mm3", "predicted_mask", "stages"]
SIZE_COLUMNS = ["voxels", "area_mm2", "voxel_mm"]
PLACE_COLUMNS = ["i", "j", "k", "x_mm", "y_mm", "z_mm"]
MEASURE_COLUMNS = ["volume_mm3", "score", "detected", "voxels", "area_mm2"]
LESION_COLUMNS = [*PLACE_COLUMNS, *MEASURE_COLUMNS, "id", "diameter_mm", "diameter_pixels"]
CLASS_SIZES = ("volume_mm3", "voxels")
MAX_MASK_SHARE = 0.75  # of the voxels; even a large organ leaves some background
MAX_WINDOWS = 100_000


class OpenScans(NamedTuple):
    """A case's `first` scan, each sequence's scan if it has one, and the recipe's image of all."""

    first: Scan
    scans: Sequence[Scan | None]
    image: UprightImage


class LesionPredictor(Predictor):
    """Finds lesions.

    A scored prediction's arrays are the `points`, `scores`, `diameters`, `detected` and packed
    `labels` of its `Detections`, with `voxel_mm3` and `voxel_size`. Points are indices into the
    `UprightImage`. Any other prediction has the `mask` on the scan's own grid, and a `picture`.
    """

    takes = ("dicom_seg", "region", "pixel_mm")

    def __init__(
        self, task: Segmentation, state: State, options: OutputOptions, *, scored: bool
    ) -> None:
        super().__init__(task, state, options, scored=scored)
        if options.region is not None and not task.recipe.scores_any_voxel:
            raise InputError(
                f"--region is for the vgg-elm recipes; {task.recipe.recipe!r} searches the whole "
                "scan."
            )
        if options.pixel_mm is not None and not 0 < options.pixel_mm < math.inf:
            raise InputError(f"--pixel-mm is {options.pixel_mm}. Give a size above 0, such as 0.5.")
        if options.dicom_seg:
            require_highdicom()
        if state:
            task.recipe.find_weights(task.runtime)
        self.task, self.state = task, unnest(state, "recipe", task.runtime.hardware.device)
        self.box = None if options.region is None else _parse_box(options.region)

    @property
    def columns(self) -> list[str]:
        by_class = (f"{size}_{name}" for name in self.task.classes for size in CLASS_SIZES)
        optional = {
            "unfamiliar": bool(self.judge.state),
            OTHER_KIND: self.options.answer_all,
            "dicom_seg": self.options.dicom_seg,
        }
        return [*COUNT_COLUMNS, *SIZE_COLUMNS, *by_class, *filter(optional.get, optional)]

    def predict(
        self, cases: Sequence[Case], features: Sequence[Features] | None
    ) -> list[Prediction | UnreadableError]:
        (case,) = cases
        try:
            return [self._predict(case, features[0] if features else None)]
        except UnreadableError as error:
            return [error.seen_from(case.source.path)]
        except OtherKindError as error:
            return [error.prediction()]
        except MemoryError:
            reason = "there is not enough free memory to search it"
            return [UnreadableError(case.source.path, reason)]

    def notes(self, cases: Sequence[Case], rows: Sequence[Row]) -> Iterator[str]:
        yield from super().notes(cases, rows)
        given = (case.pixel_mm or self.options.pixel_mm for case in cases)
        if overruled := sum(
            bool(size and row["voxel_mm"] and not row["voxel_mm"].startswith(f"{size:.4g} x"))
            for size, row in zip(given, rows, strict=True)
        ):
            yield (
                f"The pixel size that you gave was not used for {count(overruled, 'scan')} whose "
                "file states its own (column `voxel_mm`)."
            )
        if skipped := sum(row.get("dicom_seg") == row["error"] == "" for row in rows):
            yield f"Only a DICOM series gets a DICOM SEG, so {count(skipped, 'scan')} got none."

    def detect(self, case: Case, scan: Scan, image: UprightImage, features: Features) -> Detections:
        """Find the lesions of a case that is open."""
        try:
            return self.task.recipe.detect(self.state, features, image, self.task.runtime)
        except InputError as error:
            raise UnreadableError(case.source.path, str(error)) from None

    def _extract(self, case: Case, opened: OpenScans) -> Features:
        self.task.require_dimensions(case, opened.first.pixels.ndim)
        require_no_mask(case, opened.first, self.task.classes)
        self.judged(kinds := self.task.kinds_of(opened))  # before the long work, where it can be
        return self.task.extract(opened, kinds, self._region(opened.first, opened.image))

    def _predict(self, case: Case, features: Features | None) -> Prediction:
        task, case = self.task, replace(case, pixel_mm=case.pixel_mm or self.options.pixel_mm)
        scan, _, image = opened = task.open(case)
        features = self._extract(case, opened) if features is None else features
        verdict = self.judged(features)
        detections = self.detect(case, scan, image, features)
        labels = image.turn.undo(detections.labels)
        mask = stored_values(labels, task.classes)
        suffix, content = encode_mask(mask, scan)
        files = {f"predicted_masks/{case.id}{suffix}": content}
        cells = _scan_cells(scan, detections, *files)
        for number, name in enumerate(task.classes, 1):
            voxels = int(np.count_nonzero(labels == number))
            cells[f"volume_mm3_{name}"] = _cell(round(voxels * scan.voxel_mm3, 3))
            cells[f"voxels_{name}"] = voxels
        if self.judge.state:
            cells["unfamiliar"] = int(verdict.is_unfamiliar)
        cells |= self.kind_cells(verdict)
        if self.options.dicom_seg:
            try:
                if segmentation := to_dicom_seg(case.source, labels, [*task.classes]):
                    cells["dicom_seg"] = f"predicted_masks/{case.id}.seg.dcm"
                    files[cells["dicom_seg"]] = segmentation
            except Exception as error:  # highdicom refuses odd headers with errors of many kinds
                reason = short_message(error)
                cells["error"] = (
                    f"its lesions are counted, but no DICOM SEG could be made ({reason})"
                )
        arrays = {"mask": mask}
        if self.scored:
            arrays = {
                **{
                    n: getattr(detections, n) for n in ("points", "scores", "diameters", "detected")
                },
                "labels": pack_labels(detections.labels),
                "voxel_mm3": np.array(scan.voxel_mm3, float),
                "voxel_size": np.array(image.spacing.prod()),
            }
        lesions = _lesion_rows(scan, image, detections, in_pixels=task.metadata["in_pixels"])
        for row, number in (
            zip(lesions, _main_classes(detections), strict=False) if task.classes else ()
        ):
            row["class"] = [*task.classes][number - 1]
        if not self.scored:
            arrays["picture"] = overview(image, [detections.labels])
        return Prediction(cells, arrays, {"lesions.csv": lesions}, files)

    def caption(self, cells: Row) -> str:
        volume = cells["lesion_volume_mm3"]
        return count(cells["lesion_count"], "lesion") + (f", {volume:,.0f} mm³" if volume else "")

    def _region(self, scan: Scan, image: UprightImage) -> Tensor | None:
        if self.box is None:
            return None
        chosen = np.zeros((*scan.pixels.shape, 1)[:3], bool)
        chosen[tuple(self.box)] = True
        return torch.from_numpy(np.argwhere(image.turn.apply(chosen.reshape(scan.pixels.shape))))


def _scan_cells(scan: Scan, detections: Detections, mask_file: str) -> Row:
    voxels = int(np.count_nonzero(detections.labels))
    steps = " x ".join("?" if math.isnan(step) else f"{step:.4g}" for step in scan.voxel_mm)
    stages = {**detections.stages, "detected": int(detections.detected.sum())}
    return {
        "lesion_count": stages["detected"],
        "lesion_volume_mm3": _cell(round(voxels * scan.voxel_mm3, 3)),
        "predicted_mask": mask_file,
        "stages": " > ".join(f"{left} {name.replace('_', ' ')}" for name, left in stages.items()),
        "voxels": voxels,
        "area_mm2": _cell(round(voxels * scan.pixel_mm2, 3)),
        "voxel_mm": steps if scan.spacing else "",
    }


def _lesion_rows(
    scan: Scan, image: UprightImage, detections: Detections, *, in_pixels: bool
) -> list[Row]:
    indices, diameters = image.turn.indices(detections.points), detections.diameters.round(2)
    # A stack's unknown slice spacing was only assumed for the search.
    is_in_mm = not in_pixels and not np.isnan(scan.voxel_mm[: scan.pixels.ndim]).any()
    if scan.affine is None:
        # Index 0 lies at 0 mm even if its step is unknown, unless no size is known at all.
        world = np.where(indices, indices * scan.voxel_mm, 0 * scan.voxel_mm[0])
    else:
        world = indices @ scan.affine[:3, :3].T + scan.affine[:3, 3]
    columns = [
        *indices.T,
        *world.round(3).T,
        (detections.sizes * scan.voxel_mm3).round(3),
        detections.scores.astype(float).round(6),
        detections.detected.astype(int),
        detections.sizes,
        (detections.sizes * scan.pixel_mm2).round(3),
        np.arange(len(indices)) + 1,
        np.where(is_in_mm, diameters, np.nan),
        np.where(in_pixels, diameters, np.nan),
    ]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [dict(zip(LESION_COLUMNS, map(_cell, cells), strict=True)) for cells in rows]


def _main_classes(detections: Detections) -> Iterator[int]:
    """Yield the class that fills most of each detected lesion."""
    numbers = number_lesions(marked := detections.labels > 0)[0]
    classes = split_by(numbers[marked], detections.labels[marked])
    for number in numbers[tuple(detections.points[detections.detected].T)].tolist():
        yield int(np.bincount(classes[number]).argmax()) if number else 1


def _cell(value: float) -> float | str:
    """Leave the cell empty if a size is unknown."""
    return "" if math.isnan(value) else value


def require_no_mask(case: Case, scan: Scan, classes: MaskClasses) -> None:
    """Refuse a mask that was given as a scan. Otherwise it would seem to be free of lesions."""
    if not 0 < np.count_nonzero(scan.pixels) < scan.pixels.size * MAX_MASK_SHARE:
        return
    marked = scan.pixels[scan.pixels != 0]
    if np.isin(marked, [1, 255, *(value for own in classes.values() for value in own)]).all():
        values = join_words([f"{value:g}" for value in (0, *np.unique(marked))])
        reason = f"it holds only {values}, so it is a mask. Give its scan instead"
        raise UnreadableError(case.source.path, reason)


def _parse_box(region: str) -> list[slice]:
    sides = [re.fullmatch(r"\s*(\d+):(\d+)\s*", side) for side in region.split(",")]
    box = [
        slice(int(side[1]), int(side[2])) for side in sides if side and int(side[1]) < int(side[2])
    ]
    if len(box) != len(sides) or len(box) not in (2, 3):
        raise InputError(f"--region is {region!r}. Give index ranges such as 100:140,80:120,17:18.")
    if len(box) == 2:
        box.append(slice(0, 1))
    if np.prod([side.stop - side.start for side in box]) > MAX_WINDOWS:
        raise InputError(
            f"--region holds more than {MAX_WINDOWS:,} voxels, the limit. Choose a smaller one."
        )
    return box
