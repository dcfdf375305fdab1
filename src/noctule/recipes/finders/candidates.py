"""Finders that score candidates with an ELM, and the training steps that they share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from noctule.elm.hard_negatives import HardNegativeELM, HardNegativeSettings, margins, subsample
from noctule.features.extraction import Features
from noctule.features.lesions.image import NormalisedImage
from noctule.foundation.checkpoint import State
from noctule.foundation.types import Array
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Training
from noctule.recipes.finders.base import FinderRecipe
from noctule.recipes.finders.detections import best_f1_threshold, separate_spots
from noctule.scans.scan import Scan
from noctule.validation.matching import Reference

INNER_FOLDS = 5  # for choosing the threshold
MAX_ROWS = 250_000  # with 1,000 hidden nodes, their outputs take 1 GB


class CandidateRecipe(FinderRecipe[NormalisedImage], ABC):
    """It chooses candidates in one brain scan, and extracts their `points` and `features`.

    A sample's targets hold its examples, each candidate's `matches`, and the number of `marked`
    voxels.
    """

    polarity: Literal["dark", "bright"]

    @property
    def sign(self) -> float:
        """This is -1 for dark lesions and 1 for bright ones."""
        return -1.0 if self.polarity == "dark" else 1.0

    @abstractmethod
    def examples(
        self, image: NormalisedImage, reference: Reference, candidates: Features, runtime: Runtime
    ) -> Features:
        """Return the training examples of one scan."""

    def open(
        self, scans: Sequence[Scan | None], *, in_pixels: bool, volumes: bool
    ) -> NormalisedImage:
        assert scans[0] is not None
        return NormalisedImage.of(scans[0], in_pixels=in_pixels)

    def targets(
        self, image: NormalisedImage, labels: Array, features: Features, runtime: Runtime
    ) -> Features:
        reference = Reference.of(labels > 0, image.spacing)
        matches = reference.match(features["points"].numpy()).astype(np.int32)
        return {
            **self.examples(image, reference, features, runtime),
            "matches": torch.from_numpy(matches),
            "marked": torch.tensor(len(reference.voxels)),
        }


def joined_examples(training: Training, *names: str) -> list[Tensor]:
    """Return the sample that each example comes from, and then the named arrays, joined."""
    parts = [[sample.targets[name] for sample in training.samples] for name in names]
    owners = torch.repeat_interleave(torch.tensor([len(each) for each in parts[0]]))
    return [owners, *map(torch.cat, parts)]


def inner_splits(training: Training) -> Iterator[tuple[Tensor, list[int]]]:
    """Yield a mark on each inner fold's samples, and the rows among them that are scored.

    Extra scans are trained on but not scored, because a threshold must suit the scans that it is
    for. With a single patient nothing can be held out, and nothing is yielded.
    """
    folds = training.inner_folds(INNER_FOLDS)
    for fold in folds.unique() if len(folds.unique()) > 1 else ():
        rows = (folds == fold).nonzero()[:, 0].tolist()
        yield folds == fold, [row for row in rows if not training.samples[row].targets["extra"]]


def spot_threshold(training: Training, out_of_fold: dict[int, Tensor]) -> Tensor:
    """Return the threshold with the best F1, given out-of-fold scores of each row's candidates."""
    scans, lesions = [], 0
    for row, scores in out_of_fold.items():
        points, targets = training.samples[row].features["points"], training.samples[row].targets
        kept = separate_spots(points.numpy(), scores.numpy(), targets["spacing"].numpy())
        scans.append((targets["matches"].numpy()[kept], scores.numpy()[kept]))
        lesions += int(targets["lesions"])
    if scans and "proposals" in targets:  # without masks, there is no F1
        wanted = sum(float(training.samples[row].targets["proposals"]) for row in out_of_fold)
        best = np.sort(np.concatenate([scores for _, scores in scans]))[::-1][: math.ceil(wanted)]
        return torch.tensor([float(best.min(initial=best.max(initial=0)))])
    return torch.tensor([best_f1_threshold(scans, lesions) if scans else 0.0])


def fit_hard_negatives(
    training: Training, settings: HardNegativeSettings
) -> tuple[State, dict[int, Tensor]]:
    """Fit an ELM to the examples' `rows`, `positive` and `weights`.

    This returns its state, and out-of-fold scores of each sample's candidates.
    """
    owners, rows, positive, weights = joined_examples(training, "rows", "positive", "weights")
    kept, multiples = subsample(positive, MAX_ROWS)
    owners, rows, positive = owners[kept], rows[kept], positive[kept]
    weights = weights[kept] * multiples
    device = training.runtime.hardware.device
    learner = HardNegativeELM.of(rows.to(device), positive, settings, training.seed)
    state, hard = learner.fit(weights)
    out_of_fold: dict[int, Tensor] = {}
    for done, (held, scored) in enumerate(inner_splits(training), 1):
        # Starting from the full fit's hard rows only saves rounds, since the loss has one minimum.
        fitted = learner.fit(weights * ~held[owners], hard)[0]
        out_of_fold |= {
            row: margins(fitted, training.samples[row].features["features"]) for row in scored
        }
        training.progress(done / (INNER_FOLDS + 1))
    return state, out_of_fold
