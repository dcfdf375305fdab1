"""What every lesion recipe provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Literal

import torch
from torch import Tensor

from noctule.elm.hard_negatives import HardNegativeELM, HardNegativeSettings, margins, thinned
from noctule.features.extraction import Features
from noctule.features.lesions.image import NormalisedImage
from noctule.foundation.checkpoint import Checkpoint, State
from noctule.foundation.types import Array
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Recipe, Training
from noctule.recipes.finders.detections import Detections, best_f1_threshold, separate_spots
from noctule.validation.matching import Reference

INNER_FOLDS = 5
MOST_ROWS = 250_000


class FinderRecipe(Recipe, ABC):
    """A way to find lesions: candidates, their features, a score for each, and outlines."""

    polarity: Literal["dark", "bright"]

    scores_any_voxel: ClassVar[bool] = False

    @property
    def sign(self) -> float:
        """-1 for dark lesions, 1 for bright ones."""
        return -1.0 if self.polarity == "dark" else 1.0

    @abstractmethod
    def describe(
        self, image: NormalisedImage, runtime: Runtime, region: Tensor | None = None
    ) -> Features:
        """The candidates' `points` and `features`, without the mask.

        A recipe that `scores_any_voxel` takes the voxels of `region` as its candidates.
        """

    @abstractmethod
    def examples(
        self, image: NormalisedImage, reference: Reference, described: Features, runtime: Runtime
    ) -> Features:
        """What this scan teaches when it is trained on. It depends on no other scan."""

    @abstractmethod
    def fit(self, training: Training) -> Checkpoint:
        """The state, with its `threshold`, and notes.

        Besides what `describe` and `examples` gave, each scan has `matches`, `lesions`, `voxels`,
        `spacing`, `shape` and `extra`.
        """

    @abstractmethod
    def detect(self, state: State, described: Features, image: NormalisedImage) -> Detections:
        """The lesions of one scan. `described` holds only what `describe` gave."""

    def patch_counts(self, state: State, scan: Features) -> Array | None:
        """For a recipe with balanced patches: a held-out scan's [[TN, FP], [FN, TP]]."""
        return None


def examples_of(training: Training, *names: str) -> list[Tensor]:
    """The scan that each example comes from, and then these arrays of all scans, joined."""
    parts = [[scan[name] for scan in training.scans] for name in names]
    owners = torch.repeat_interleave(torch.tensor([len(each) for each in parts[0]]))
    return [owners, *map(torch.cat, parts)]


def inner_parts(training: Training) -> Iterator[tuple[Tensor, list[int]]]:
    """Marks on each inner fold's scans, and the rows among them that are to be scored.

    Extra scans teach, but are not scored: a threshold must suit the scans that it is for. With a
    single patient, nothing can be held out.
    """
    folds = training.inner_folds(INNER_FOLDS)
    for fold in folds.unique() if len(folds.unique()) > 1 else ():
        rows = (folds == fold).nonzero()[:, 0].tolist()
        yield folds == fold, [row for row in rows if not training.scans[row]["extra"]]


def spot_threshold(training: Training, out_of_fold: dict[int, Tensor]) -> Tensor:
    """The threshold with the best F1, given held-out scores of scans' candidates by row."""
    scans, lesions = [], 0
    for row, scores in out_of_fold.items():
        scan = training.scans[row]
        kept = separate_spots(scan["points"].numpy(), scores.numpy(), scan["spacing"].numpy())
        scans.append((scan["matches"].numpy()[kept], scores.numpy()[kept]))
        lesions += int(scan["lesions"])
    return torch.tensor([best_f1_threshold(scans, lesions) if scans else 0.0])


def learn_hard(
    training: Training, settings: HardNegativeSettings
) -> tuple[State, dict[int, Tensor]]:
    """An ELM on each scan's `rows`, `positive` and `weights`, and held-out candidates' scores."""
    owners, rows, positive, weights = examples_of(training, "rows", "positive", "weights")
    kept, stands_for = thinned(positive, MOST_ROWS)
    owners, rows, positive = owners[kept], rows[kept], positive[kept]
    weights = weights[kept] * stands_for
    device = training.runtime.hardware.device
    learner = HardNegativeELM.of(rows.to(device), positive, settings, training.seed)
    state, hard = learner.fit(weights)
    out_of_fold: dict[int, Tensor] = {}
    for done, (held, scored) in enumerate(inner_parts(training), 1):
        # It starts from the whole fit's hard rows, but ends at its own loss's one minimum.
        blind = learner.fit(weights * ~held[owners], hard)[0]
        out_of_fold |= {row: margins(blind, training.scans[row]["features"]) for row in scored}
        training.report(done / (INNER_FOLDS + 1))
    return state, out_of_fold
