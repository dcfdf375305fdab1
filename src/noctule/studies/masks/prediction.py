"""Finding lesions in one scan, and turning them into rows and files on the scan's own grid."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from noctule.cohort.case import Case
from noctule.features.lesions.image import NormalisedImage
from noctule.foundation.checkpoint import Checkpoint, unnest
from noctule.foundation.errors import InputError
from noctule.foundation.types import Row
from noctule.networks.runtime import Runtime
from noctule.recipes.finders.base import FinderRecipe
from noctule.recipes.finders.detections import Detections
from noctule.scans.masks.writing import encode_mask
from noctule.scans.reading import UnreadableError, blaming, read_source, reading_workers
from noctule.scans.scan import MOST_VOXELS_SEARCHED, Request, Scan
from noctule.studies.study import Answer, Predictor, failure, identify, output_name

SCAN_COLUMNS = ["lesion_count", "lesion_volume_mm3", "predicted_mask", "stages"]
SCAN_SIZES = ["voxels", "area_mm2", "voxel_mm"]
LESION_COLUMNS = [
    "i",
    "j",
    "k",
    "x_mm",
    "y_mm",
    "z_mm",
    "volume_mm3",
    "score",
    "detected",
    "voxels",
    "area_mm2",
]
MOST_WINDOWS = 100_000
WORKING_COPIES = 8  # of a scan, beyond what reading it takes


def open_image(case: Case, *, in_pixels: bool) -> tuple[Scan, NormalisedImage]:
    """A case's scan and image. With `in_pixels`, every pixel counts as 1 mm."""
    scan = read_source(case.source, Request(MOST_VOXELS_SEARCHED)).with_pixel_size(case.pixel_mm)
    spacing = (1.0,) * scan.pixels.ndim if in_pixels else scan.spacing
    with blaming(case.source.path):
        if spacing is None:
            raise InputError(
                "its pixel size is unknown, and lesions are judged in mm. Give it in a column "
                "pixel_mm or with --pixel-mm"
            )
        return scan, NormalisedImage.of(scan, spacing)


def lesion_answer(
    number: int, case: Case, scan: Scan, image: NormalisedImage, detections: Detections
) -> Answer:
    """The scan's row, its lesions' rows, and its mask."""
    mask, indices = image.turn.undo(detections.mask), image.turn.indices(detections.points)
    if scan.affine is None:
        # Index 0 lies at 0 whatever the step, unless no size is known at all.
        world = np.where(indices, indices * scan.voxel_mm, 0 * scan.voxel_mm[0])
    else:
        world = indices @ scan.affine[:3, :3].T + scan.affine[:3, 3]
    area = math.prod(scan.voxel_mm[:2]) if scan.pixels.ndim == 2 else math.nan
    columns = [
        *indices.T,
        *world.round(3).T,
        (detections.sizes * scan.voxel_mm3).round(3),
        detections.scores.astype(float).round(6),
        detections.detected.astype(int),
        detections.sizes,
        (detections.sizes * area).round(3),
    ]
    lesions = [
        identify(case) | dict(zip(LESION_COLUMNS, map(_cell, cells), strict=True))
        for cells in zip(*(column.tolist() for column in columns), strict=True)
    ]
    voxels = int(mask.sum())
    steps = " x ".join("?" if math.isnan(step) else f"{step:.4g}" for step in scan.voxel_mm)
    suffix, content = encode_mask(mask, scan)
    stages = {**detections.stages, "detected": int(detections.detected.sum())}
    row: Row = identify(case) | {
        "lesion_count": stages["detected"],
        "lesion_volume_mm3": _cell(round(voxels * scan.voxel_mm3, 3)),
        "voxels": voxels,
        "area_mm2": _cell(round(voxels * area, 3)),
        "voxel_mm": steps if scan.spacing else "",
        "predicted_mask": f"predicted_masks/{output_name(number, case)}{suffix}",
        "stages": " > ".join(f"{left} {name.replace('_', ' ')}" for name, left in stages.items()),
    }
    return Answer(
        {"predictions.csv": [row], "lesions.csv": lesions}, {row["predicted_mask"]: content}
    )


def _cell(number: float) -> float | str:
    """Empty for a size that is unknown."""
    return "" if math.isnan(number) else number


class LesionPredictor(Predictor):
    """With `region`, "i0:i1,j0:j1,k0:k1", every voxel in that box of the file's array is scored."""

    def __init__(
        self,
        recipe: FinderRecipe,
        model: Checkpoint,
        runtime: Runtime,
        *,
        region: str | None = None,
    ) -> None:
        if region is not None and not recipe.scores_any_voxel:
            raise InputError(
                f"--region is for the vgg-elm recipes; {recipe.recipe!r} searches the whole scan."
            )
        recipe.find_weights(runtime)
        self.recipe, self.runtime, self.metadata = recipe, runtime, model.metadata
        self.state = unnest(model.state, "recipe", runtime.hardware.device)
        self.box = None if region is None else _parse_box(region)
        self.columns = {
            "predictions.csv": ["path", "patient", *SCAN_COLUMNS, *SCAN_SIZES, "error"],
            "lesions.csv": ["path", "patient", *LESION_COLUMNS],
        }

    def answers(self, cases: Sequence[Case], runtime: Runtime) -> Iterator[Answer]:
        workers = reading_workers([case.source for case in cases], WORKING_COPIES)
        return runtime.map(self._answer, enumerate(cases), workers)

    def _answer(self, task: tuple[int, Case]) -> Answer:
        number, case = task
        try:
            scan, image = open_image(case, in_pixels=self.metadata["in_pixels"])
            require_dimensions(case, scan.pixels.ndim, self.metadata["trained_on"])
            _require_no_mask(case, scan)
            return self._search(number, case, scan, image)
        except UnreadableError as error:
            return failure(case, error)
        except MemoryError:
            reason = "there is not enough free memory to search it"
            return failure(case, UnreadableError(case.source.path, reason))

    def _search(self, number: int, case: Case, scan: Scan, image: NormalisedImage) -> Answer:
        region = None
        if self.box is not None:
            chosen = np.zeros((*scan.pixels.shape, 1)[:3], bool)
            chosen[tuple(self.box)] = True
            region = torch.from_numpy(
                np.argwhere(image.turn.apply(chosen.reshape(scan.pixels.shape)))
            )
        described = self.recipe.describe(image, self.runtime, region)
        detections = self.recipe.detect(self.state, described, image)
        return lesion_answer(number, case, scan, image, detections)


def require_dimensions(case: Case, dimensions: int, trained_on: Sequence[int]) -> None:
    """A threshold for whole volumes does not suit single slices, nor the other way round."""
    if dimensions not in trained_on:
        found, wanted = ("2D image", "volumes") if dimensions == 2 else ("volume", "2D images")
        raise UnreadableError(case.source.path, f"it is a {found}, and the model takes {wanted}")


def _require_no_mask(case: Case, scan: Scan) -> None:
    """Masks lie beside their scans, and one given by mistake would pass as free of lesions."""
    if not 0 < np.count_nonzero(scan.pixels) < scan.pixels.size / 10:
        return
    marked = scan.pixels[scan.pixels != 0]
    if marked[0] in (1, 255) and (marked == marked[0]).all():
        reason = f"it holds only 0 and {marked[0]:g}, so it is a mask. Give its scan instead"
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
    if np.prod([side.stop - side.start for side in box]) > MOST_WINDOWS:
        raise InputError(
            f"--region holds more than {MOST_WINDOWS:,} voxels, the limit. Choose a smaller one."
        )
    return box
