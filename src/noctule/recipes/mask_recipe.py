"""What every lesion recipe provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Literal

import torch
from torch import Tensor

from noctule.features.describer import Features
from noctule.foundation.aliases import Array
from noctule.foundation.bundle import Bundle, State
from noctule.lesions.findings import Findings, best_f1_threshold, separate_spots
from noctule.lesions.frame import Frame
from noctule.lesions.learning import HardLearner, HardSettings, margins
from noctule.lesions.matching import Reference
from noctule.networks.runtime import Runtime
from noctule.recipes.recipe import Recipe, Training

INNER_FOLDS = 5
MOST_ROWS = 250_000  # beyond this, a fit takes every n-th row


class MaskRecipe(Recipe, ABC):
    """A way to find lesions: candidates, their features, a score for each, and outlines."""

    polarity: Literal["dark", "bright"]

    scores_any_voxel: ClassVar[bool] = False

    @property
    def sign(self) -> float:
        """-1 for dark lesions, 1 for bright ones."""
        return -1.0 if self.polarity == "dark" else 1.0

    def find_weights(self, runtime: Runtime) -> None:
        """Find any pretrained weights now, before the long work."""

    @abstractmethod
    def describe(self, frame: Frame, runtime: Runtime, region: Tensor | None = None) -> Features:
        """The candidates' `points` and `features`, without the mask.

        A recipe that `scores_any_voxel` takes the voxels of `region` as its candidates.
        """

    @abstractmethod
    def examples(
        self, frame: Frame, reference: Reference, described: Features, runtime: Runtime
    ) -> Features:
        """What this scan teaches when it is trained on. It depends on no other scan."""

    @abstractmethod
    def fit(self, training: Training) -> Bundle:
        """The state, with its `threshold`, and notes.

        Besides what `describe` and `examples` gave, each scan has `matches`, `lesions`, `voxels`,
        `spacing`, `shape` and `extra`.
        """

    @abstractmethod
    def detect(self, state: State, described: Features, frame: Frame) -> Findings:
        """The lesions of one scan."""

    def patch_counts(self, state: State, scan: Features) -> Array | None:
        """For a recipe with balanced patches: a held-out scan's [[TN, FP], [FN, TP]]."""
        return None


def inner_parts(training: Training) -> Iterator[Tensor]:
    """Marks on each inner fold's scans. With a single patient, nothing can be held out."""
    folds = training.inner_folds(INNER_FOLDS)
    return (folds == fold for fold in folds.unique() if len(folds.unique()) > 1)


def spot_threshold(training: Training, held_out: dict[int, Tensor]) -> Tensor:
    """The threshold with the best F1, given held-out scores of scans' candidates by row."""
    scans, lesions = [], 0
    for row, scores in held_out.items():
        scan = training.scans[row]
        kept = separate_spots(scan["points"].numpy(), scores.numpy(), scan["spacing"].numpy())
        scans.append((scan["matches"].numpy()[kept], scores.numpy()[kept]))
        lesions += int(scan["lesions"])
    return torch.tensor([best_f1_threshold(scans, lesions) if scans else 0.0])


def learn_hard(training: Training, settings: HardSettings) -> tuple[State, dict[int, Tensor]]:
    """An ELM on each scan's `rows`, `positive` and `weights`, and held-out scores of candidates.

    Extra scans teach, but are not scored: a threshold must suit the scans that it is for.
    """
    kept = slice(
        None, None, -(-sum(len(scan["rows"]) for scan in training.scans) // MOST_ROWS) or 1
    )
    rows, positive, weights = (
        torch.cat([scan[name] for scan in training.scans])
        for name in ("rows", "positive", "weights")
    )
    owners = torch.repeat_interleave(torch.tensor([len(scan["rows"]) for scan in training.scans]))
    learner = HardLearner.of(
        rows[kept].to(training.runtime.hardware.device), positive[kept], settings, training.seed
    )
    state, hard = learner.fit(weights[kept])
    held_out = {}
    for done, held in enumerate(inner_parts(training), 1):
        # It starts from the whole fit's hard rows, but ends at its own loss's one minimum.
        blind = learner.fit((weights * ~held[owners])[kept], hard)[0]
        for row in held.nonzero()[:, 0].tolist():
            if not training.scans[row]["extra"]:
                held_out[row] = margins(blind, training.scans[row]["features"])
        training.report(done / (INNER_FOLDS + 1))
    return state, held_out
