"""One held-out scan of a lesion study: its detections beside its reference."""

from dataclasses import dataclass

import numpy as np
import torch

from noctule.cohort.case import Case
from noctule.features.lesions.image import NormalisedImage
from noctule.foundation.checkpoint import Checkpoint
from noctule.foundation.types import Array, Row
from noctule.recipes.finders.detections import Detections
from noctule.scans.masks.reading import read_mask
from noctule.scans.scan import Scan
from noctule.studies.lesion_metrics import ScanScore
from noctule.studies.masks.prediction import lesion_answer, open_image
from noctule.studies.study import identify
from noctule.validation.folds import Fold
from noctule.validation.matching import Reference

TRUTH_COLUMNS = ["true_count", "found", "false_positives", "dice"]


def open_marked(case: Case, *, in_pixels: bool) -> tuple[Scan, NormalisedImage, Reference]:
    """A case's scan, its image, and its lesions in that image."""
    assert case.target.mask is not None
    scan, image = open_image(case, in_pixels=in_pixels)
    return (
        scan,
        image,
        Reference.of(image.turn.apply(read_mask(case.target.mask, scan).inside), image.spacing),
    )


@dataclass(frozen=True, eq=False)
class HeldScan:
    """`points` and `outlined` are voxels of its image; `summary` and `lesions` are its CSV rows."""

    fold: Fold
    row: int
    case: Case
    score: ScanScore
    points: Array
    outlined: Array
    summary: Row
    lesions: list[Row]
    mask_file: bytes

    @staticmethod
    def pack(
        row: int,
        case: Case,
        marked: tuple[Scan, NormalisedImage, Reference],
        detections: Detections,
        counts: Row,
    ) -> Checkpoint:
        """Match detections to the reference, in the form that a fold's checkpoint keeps."""
        scan, image, reference = marked
        answer = lesion_answer(row, case, scan, image, detections)
        arrays = {
            "scores": detections.scores,
            "detected": detections.detected,
            "matches": reference.match(detections.points),
            "points": detections.points,
            "outlined": np.argwhere(detections.mask).astype(np.int16),
            "file": np.frombuffer(b"".join(answer.files.values()), np.uint8),
        }
        counts = counts | {
            "lesions": reference.count,
            "voxels": len(arrays["outlined"]),
            "true_voxels": len(reference.voxels),
            "overlap": int(detections.mask[tuple(reference.voxels.T)].sum()),
            "voxel_mm3": scan.voxel_mm3,
        }
        return Checkpoint(
            {name: torch.tensor(array) for name, array in arrays.items()},
            {"counts": counts, **answer.tables},
        )

    @classmethod
    def unpack(cls, packed: Checkpoint, fold: Fold, row: int, case: Case) -> "HeldScan":
        """The scan that `pack` returned."""
        arrays = {name: array.numpy() for name, array in packed.state.items()}
        facts = packed.metadata
        score = ScanScore(
            arrays["scores"], arrays["detected"], arrays["matches"], **facts["counts"]
        )
        dice = round(score.dice, 4) if score.lesions else ""
        truth = zip(TRUTH_COLUMNS, (score.lesions, score.found, score.false, dice), strict=True)
        summary = facts["predictions.csv"][0] | identify(case, fold) | dict(truth)
        if fold.repeat > 1:
            summary["predicted_mask"] = summary["predicted_mask"].replace(
                "/", f"/repeat-{fold.repeat}/"
            )
        lesions = [each | identify(case, fold) for each in facts["lesions.csv"]]
        return cls(
            fold,
            row,
            case,
            score,
            arrays["points"],
            arrays["outlined"],
            summary,
            lesions,
            arrays["file"].tobytes(),
        )
