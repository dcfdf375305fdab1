"""One held-out scan of a lesion study: its findings beside its reference."""

from dataclasses import dataclass

import numpy as np
import torch

from noctule.cohort.case import Case
from noctule.evaluation.folds import Fold
from noctule.evaluation.lesion_metrics import ScanScore
from noctule.foundation.aliases import Array
from noctule.foundation.bundle import Bundle
from noctule.lesions.findings import Findings
from noctule.lesions.frame import Frame
from noctule.lesions.matching import Reference
from noctule.scans.masks.reading import read_mask
from noctule.scans.scan import Scan
from noctule.studies.masks.prediction import lesion_answer, open_frame
from noctule.studies.study import Row, identify

TRUTH_COLUMNS = ["true_count", "found", "false_positives", "dice"]


def open_marked(case: Case, *, in_pixels: bool) -> tuple[Scan, Frame, Reference]:
    """A case's scan, its frame, and its lesions in that frame."""
    assert case.mask is not None
    scan, frame = open_frame(case, in_pixels=in_pixels)
    return (
        scan,
        frame,
        Reference.of(frame.turn.apply(read_mask(case.mask, scan).inside), frame.spacing),
    )


@dataclass(frozen=True, eq=False)
class HeldScan:
    """`points` and `outlined` are voxels of its frame; `summary` and `lesions` are its CSV rows."""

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
        row: int, case: Case, marked: tuple[Scan, Frame, Reference], findings: Findings, counts: Row
    ) -> Bundle:
        """Match findings to the reference, in the form that a fold's checkpoint keeps."""
        scan, frame, reference = marked
        answer = lesion_answer(row, case, scan, frame, findings)
        arrays = {
            "scores": findings.scores,
            "detected": findings.detected,
            "matches": reference.match(findings.points),
            "points": findings.points,
            "outlined": np.argwhere(findings.mask).astype(np.int16),
            "file": np.frombuffer(b"".join(answer.files.values()), np.uint8),
        }
        counts = counts | {
            "lesions": reference.count,
            "voxels": len(arrays["outlined"]),
            "true_voxels": len(reference.voxels),
            "overlap": int(findings.mask[tuple(reference.voxels.T)].sum()),
            "voxel_mm3": scan.voxel_mm3,
        }
        return Bundle(
            {name: torch.tensor(array) for name, array in arrays.items()},
            {"counts": counts, **answer.tables},
        )

    @classmethod
    def unpack(cls, packed: Bundle, fold: Fold, row: int, case: Case) -> "HeldScan":
        """The scan that `pack` returned."""
        arrays = {name: array.numpy() for name, array in packed.arrays.items()}
        facts = packed.facts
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
