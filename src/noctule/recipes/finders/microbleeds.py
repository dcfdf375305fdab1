"""Our finder of small round lesions."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from noctule.elm.hard_negatives import HardNegativeELM, HardNegativeSettings, margins, subsample
from noctule.features.extraction import Features
from noctule.features.lesions.image import NormalisedImage
from noctule.features.lesions.spots import describe_spots, find_spots
from noctule.foundation.checkpoint import Checkpoint, State, nest, unnest
from noctule.foundation.workers import child_seed
from noctule.networks.rings import fit_ring_network, ring_logits
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Training
from noctule.recipes.finders.candidates import (
    INNER_FOLDS,
    MAX_ROWS,
    CandidateRecipe,
    fit_hard_negatives,
    inner_splits,
    joined_examples,
    spot_threshold,
)
from noctule.recipes.finders.detections import Detections, detect_spots, separate_spots
from noctule.recipes.finders.spot_examples import UNSURE_MM, implanted_spots, label_spots
from noctule.validation.matching import Reference

NETWORK_WEIGHT = 0.25  # of the networks' logit, which is added to the ELM's margin
LIKELY = 0.5  # without masks, this share of the proposals are not taken for negatives
STIFF_RIDGE = 1.0  # for each row
HARD_SHARE = 0.02  # the networks see negatives beyond this share of the ELM's ranks ever less often


class Microbleeds(CandidateRecipe):
    candidates: int = Field(ge=20)
    lesion_weight: float = Field(gt=0)
    implants: int = Field(ge=0)
    implant_weight: float = Field(ge=0)
    network_steps: int = Field(default=0, ge=0)  # models of format 1 have no networks
    elm: HardNegativeSettings

    @property
    def needs_masks(self) -> bool:
        return not self.implants

    def summary(self) -> str:
        implants = ", with synthetic lesions added to training" if self.implants else ""
        networks = " Small networks on the rings added their score." if self.network_steps else ""
        return (
            f"Up to {self.candidates:,} {self.polarity} spots in each scan were described by ring "
            "profiles in three slices, and scored by an extreme learning machine of "
            f"{self.elm.hidden_nodes} nodes refitted on hard negatives{implants}.{networks} "
            "The threshold was chosen in inner folds of patients."
        )

    def extract(
        self, image: NormalisedImage, runtime: Runtime, region: Tensor | None = None
    ) -> Features:
        points = find_spots(image, self.candidates, self.sign)
        features, rings = describe_spots(image, points, self.sign)
        return {"points": points, "features": features, "rings": rings}

    def examples(
        self, image: NormalisedImage, reference: Reference, candidates: Features, runtime: Runtime
    ) -> Features:
        points, parts = (
            candidates["points"].numpy(),
            [(candidates["features"], candidates["rings"])],
        )
        for implanted, found in implanted_spots(image, self.implants, self.candidates, self.sign):
            parts.append(describe_spots(implanted, found, self.sign))
        rows, rings = map(torch.cat, zip(*parts, strict=True))
        added = len(rows) - len(points)
        return {
            "rows": rows,
            "rings": rings,
            "synthetic": torch.arange(len(rows)) >= len(points),
            **label_spots(reference, points, added, self.lesion_weight, self.implant_weight),
        }

    def fit(self, training: Training) -> Checkpoint:
        if "proposals" in training.samples[0].targets:
            training = self._without_likely_lesions(training)
        state, out_of_fold = fit_hard_negatives(training, self.elm)
        for number, (network, scored) in enumerate(self._fit_networks(training, state)):
            state = {**state, **nest(**{f"network{number}": network})}
            for row in scored:
                logits = ring_logits(network, training.samples[row].features["rings"])
                out_of_fold[row] += NETWORK_WEIGHT * logits
        return Checkpoint({**state, "threshold": spot_threshold(training, out_of_fold)})

    def detect(
        self, state: State, features: Features, image: NormalisedImage, runtime: Runtime
    ) -> Detections:
        scores = margins(state, features["features"])
        networks = (unnest(state, f"network{number}") for number in range(INNER_FOLDS))
        if logits := [ring_logits(network, features["rings"]) for network in networks if network]:
            scores += NETWORK_WEIGHT * torch.stack(logits).mean(0)
        return detect_spots(
            image, features["points"].numpy(), scores.numpy(), float(state["threshold"]), self.sign
        )

    def _without_likely_lesions(self, training: Training) -> Training:
        """Without masks, real lesions are among the negatives. Leave out the likeliest ones.

        They are found by a model that is too stiff to learn to reject them.
        """
        _, rows, positive = joined_examples(training, "rows", "positive")
        kept = subsample(positive, MAX_ROWS)[0]
        stiff = self.elm.model_copy(update={"rounds": 1, "ridge": STIFF_RIDGE * len(kept)})
        learner = HardNegativeELM.of(rows[kept], positive[kept], stiff, training.seed)
        weights = torch.where(positive[kept], (~positive).sum() / positive.sum().clamp(min=1), 1)
        state, samples = learner.fit(weights, torch.ones(len(kept), dtype=torch.bool))[0], []
        for sample in training.samples:
            points, targets = sample.features["points"].numpy(), sample.targets
            scores, spacing = (
                margins(state, sample.features["features"]),
                targets["spacing"].numpy(),
            )
            best = separate_spots(points, scores.numpy(), spacing)
            best = points[best[: math.ceil(LIKELY * targets["proposals"])]]
            near = Reference(best, np.ones(len(best), int), spacing).match(points, UNSURE_MM)
            left_out = torch.from_numpy(np.flatnonzero(near))
            changed = {**targets, "weights": targets["weights"].index_fill(0, left_out, 0)}
            samples.append(replace(sample, targets=changed))
        return replace(training, samples=samples)

    def _fit_networks(self, training: Training, elm: State) -> Iterator[tuple[State, list[int]]]:
        """Yield a network for each inner fold, with the rows that it has not seen."""
        if not self.network_steps:
            return
        owners, rings, positive, synthetic, weights = joined_examples(
            training, "rings", "positive", "synthetic", "weights"
        )
        scores = torch.cat([margins(elm, sample.targets["rows"]) for sample in training.samples])
        ranks = scores.masked_fill(positive, -torch.inf).argsort(descending=True).argsort()
        kinds = [positive & ~synthetic, synthetic, ~positive / (ranks + HARD_SHARE * len(ranks))]
        for number, (held, scored) in enumerate(inner_splits(training)):
            chances = [kind.float() * (weights > 0) * ~held[owners] for kind in kinds]
            if (chances[0] + chances[1]).any() and chances[2].any():
                seed = child_seed(training.seed, "network", number)
                device = training.runtime.hardware.device
                yield fit_ring_network(rings, chances, self.network_steps, seed, device), scored


RECIPE = Microbleeds
