"""VGG-ELM-BAC (Lu et al. 2020): pretrained features of sliding windows, and a searched ELM."""

from functools import lru_cache
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, linear

from noctule.elm.hard_negatives import HardNegativeSettings, margins
from noctule.elm.hidden_layer import ELMSettings, elm_scores, fit_elm, search_layer
from noctule.elm.preprocessing import Targets, balanced_weights
from noctule.features.extraction import Features
from noctule.features.lesions.image import NormalisedImage
from noctule.features.lesions.spots import find_spots
from noctule.foundation.checkpoint import Checkpoint, State, nest, unnest
from noctule.foundation.types import Array
from noctule.foundation.workers import stop_if_abandoned
from noctule.networks.backbone import FrozenBackbone
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Training
from noctule.recipes.finders.candidates import (
    CandidateRecipe,
    fit_hard_negatives,
    inner_splits,
    joined_examples,
    spot_threshold,
)
from noctule.recipes.finders.detections import Detections, detect_spots
from noctule.recipes.finders.spot_examples import implanted_spots, label_spots
from noctule.search.searcher import SearchSettings, search_note
from noctule.validation.matching import Reference

BACKBONE = "vgg16.tv_in1k"
BATCH = 32
VALIDATION_SHARE = 0.25  # of the patients, on whom the search scores its candidates
PAPER_TRAINING_SHARE = 0.7
AIR = 0.1  # darker voxels lie outside the head
BRIGHTEST = 2.0  # this multiple of the tissue's brightness is shown as white
LESION_WEIGHT, IMPLANT_WEIGHT = 10.0, 0.2  # in the finder, where any other window has the weight 1
RIDGE_PER_NODE, ROUNDS = 0.2, 12


class VggElm(CandidateRecipe):
    layer: Literal["fc6", "fc7", "fc8"]
    window: int = Field(ge=3)
    window_mm: float = Field(gt=0)
    input_size: int = Field(ge=32, le=224)
    patches: int = Field(ge=1)
    candidates: int = Field(ge=20)
    finder_nodes: int = Field(0, ge=0)  # older models have no second ELM
    implants: int = Field(0, ge=0)
    elm: ELMSettings
    search: SearchSettings

    scores_any_voxel: ClassVar = True
    citations: ClassVar = ("Lu, Xia and Wang 2020, doi:10.1007/s12652-020-01789-3",)

    def summary(self) -> str:
        scorer = "it"
        if self.finder_nodes:
            implants = " and on synthetic lesions" if self.implants else ""
            scorer = (
                f"a second one of {self.finder_nodes} random nodes, trained on the candidates"
                f"{implants},"
            )
        return (
            f"Balanced {self.window} x {self.window} windows, labelled by their centre, were "
            f"described by layer {self.layer} of VGG-16 and classified by an extreme learning "
            f"machine of {self.elm.hidden_nodes} nodes, whose hidden weights were "
            f"{self.search.summary()}. In whole scans {scorer} scored up to {self.candidates:,} "
            "candidate spots, with the threshold that maximised F1 in inner folds of patients."
        )

    @property
    def search_measure(self) -> str | None:
        return "patch_accuracy" if self.finder_nodes else None

    def find_weights(self, runtime: Runtime) -> None:
        runtime.weights.find(BACKBONE)

    def extract(
        self, image: NormalisedImage, runtime: Runtime, region: Tensor | None = None
    ) -> Features:
        points = find_spots(image, self.candidates, self.sign) if region is None else region
        return {"points": points, "features": self._features(image, points, runtime)}

    def examples(
        self, image: NormalisedImage, reference: Reference, candidates: Features, runtime: Runtime
    ) -> Features:
        centres, on_lesion = window_centres(image, reference, self.patches)
        windows = self._features(image, centres, runtime)
        examples = {"windows": windows, "on_lesion": on_lesion}
        if not self.finder_nodes:
            return examples
        # The finder also sees plain tissue, since `--region` asks it about every voxel.
        is_plain = torch.from_numpy(reference.match(centres.numpy()) == 0)
        points = torch.cat([candidates["points"], centres[is_plain]]).numpy()
        parts = [candidates["features"], windows[is_plain]]
        for implanted, found in implanted_spots(image, self.implants, self.candidates, self.sign):
            parts.append(self._features(implanted, found, runtime))
        rows = torch.cat(parts)
        added = len(rows) - len(points)
        labels = label_spots(reference, points, added, LESION_WEIGHT, IMPLANT_WEIGHT)
        return {**examples, "rows": rows, **labels}

    def fit(self, training: Training) -> Checkpoint:
        hardware = training.runtime.hardware
        owners, rows, positive = joined_examples(training, "windows", "on_lesion")
        rows = rows.to(hardware.device, torch.float32)
        targets = Targets.balanced(positive.long(), training.groups[owners], 2, hardware.device)
        validation = training.validation_split(VALIDATION_SHARE)[owners]
        # If either side lacks lesions, the search falls back on the training error.
        validation &= bool(positive[validation].any() and positive[~validation].any())
        layer, result = search_layer(
            rows,
            targets,
            self.elm,
            training.searcher(self),
            validation,
            hardware,
        )

        def fit_on(kept: Tensor) -> State:
            return fit_elm(rows[kept], targets.subset(kept), self.elm, layer)[0]

        state, out_of_fold = dict(fit_on(owners >= 0)), dict[int, Tensor]()
        if nodes := self.finder_nodes:
            settings = HardNegativeSettings(
                hidden_nodes=nodes, ridge=RIDGE_PER_NODE * nodes, rounds=ROUNDS
            )
            finder, out_of_fold = fit_hard_negatives(training, settings)
            state |= nest(finder=finder)
        for held, scored in () if self.finder_nodes else inner_splits(training):
            if not held[owners].all():
                fitted = fit_on(~held[owners])
                for row in scored:
                    out_of_fold[row] = self._scores(fitted, training.features[row]["features"])
        # The paper's own split, which puts windows of one lesion on both sides.
        random = torch.Generator().manual_seed(training.seed)
        mixed = torch.rand(len(rows), generator=random).argsort() < PAPER_TRAINING_SHARE * len(rows)
        is_right = (self._scores(fit_on(mixed), rows[~mixed]) > 0) == positive[~mixed]
        accuracy = (is_right * balanced_weights(positive[~mixed].long())).mean()
        table = {
            "title": "A random 70/30 split of patches, which leaks",
            "header": ["", "Balanced accuracy"],
            "rows": [["The 30%", f"{accuracy:.1%}"]],
        }
        notes = {
            "searches": [search_note("Hidden weights", "Squared error", result)],
            "tables": [table],
        }
        return Checkpoint({**state, "threshold": spot_threshold(training, out_of_fold)}, notes)

    def detect(
        self, state: State, features: Features, image: NormalisedImage, runtime: Runtime
    ) -> Detections:
        finder, rows = unnest(state, "finder"), features["features"]
        scores = margins(finder, rows) if finder else self._scores(state, rows)
        return detect_spots(
            image, features["points"].numpy(), scores.numpy(), float(state["threshold"]), self.sign
        )

    def patch_counts(self, state: State, targets: Features) -> Array:
        cells = 2 * targets["on_lesion"].long() + (self._scores(state, targets["windows"]) > 0)
        return np.bincount(cells.numpy(), minlength=4).reshape(2, 2)

    def _scores(self, state: State, features: Tensor) -> Tensor:
        scores = elm_scores(state, features.to(state["layer"]), self.elm.activation)
        return (scores[:, 1] - scores[:, 0]).cpu()

    def _features(self, image: NormalisedImage, points: Tensor, runtime: Runtime) -> Tensor:
        identity = runtime.weights.find(BACKBONE)[1]
        vgg = FrozenBackbone(identity, self.input_size, runtime.hardware)
        parts = [torch.empty(0, 1000 if self.layer == "fc8" else 4096)]
        for batch in points.split(BATCH) if len(points) else ():
            stop_if_abandoned()
            windows = cut_windows(image, batch, self.window, self.window_mm, self.input_size)
            parts.append(self._dense(vgg, vgg.get().last_maps(windows)).float().cpu())
        return torch.cat(parts).half()

    def _dense(self, vgg: FrozenBackbone, maps: Tensor) -> Tensor:
        """Apply VGG's fully connected layers up to `layer`. In timm, two are convolutions."""
        network = vgg.get().network
        fc6, fc7 = network.pre_logits.fc1, network.pre_logits.fc2
        weights = _fc6_weights(vgg, maps.shape[-1])
        values = linear(maps.permute(0, 2, 3, 1).flatten(1), weights, fc6.bias)
        if self.layer != "fc6":
            values = fc7(values.relu()[..., None, None]).flatten(1)
        return network.head.fc(values.relu()) if self.layer == "fc8" else values


@lru_cache(maxsize=2)
def _fc6_weights(vgg: FrozenBackbone, side: int) -> Tensor:
    """Return fc6's weights for channels-last maps of this side.

    fc6 reads 7 x 7 maps, and torchvision's VGG enlarges smaller ones. That is linear, so it is
    folded into the weights, which leaves a twelfth of fc6's work at 64 pixels.
    """
    weights: Tensor = vgg.get().network.pre_logits.fc1.weight.permute(0, 2, 3, 1).flatten(1, 2)
    if side != 7:
        enlarged = adaptive_avg_pool2d(torch.eye(side**2).view(-1, side, side), 7)
        weights = enlarged.flatten(1).to(weights) @ weights
    return weights.flatten(1)


def cut_windows(
    image: NormalisedImage, points: Tensor, side: int, pixel_mm: float, size: int
) -> Tensor:
    """Cut a window of `side` pixels of `pixel_mm` around each voxel.

    The result is resized to (points, 1, size, size), with values from 0 to 1.
    """
    axis = (torch.arange(side) - (side - 1) / 2) * pixel_mm
    windows = image.sample(image.values, points, torch.cartesian_prod(axis, axis)).view(
        -1, 1, side, side
    )
    return torch.nn.functional.interpolate(
        (windows / BRIGHTEST).clamp(max=1), size, mode="bilinear"
    )


def window_centres(
    image: NormalisedImage, reference: Reference, most: int
) -> tuple[Tensor, Tensor]:
    """Draw up to `most` lesion voxels and `most` other brain voxels, and mark the former."""
    random = np.random.default_rng(0)
    positives = random.permutation(reference.voxels)[:most]
    brain = ((image.depth >= 0) & (image.values > AIR)).nonzero().numpy()
    drawn = brain[random.integers(len(brain), size=4 * most)] if len(brain) else brain
    negatives = drawn[~reference.contains(drawn)][:most]
    points = torch.from_numpy(np.concatenate([positives, negatives]))
    return points, torch.arange(len(points)) < len(positives)


RECIPE = VggElm
