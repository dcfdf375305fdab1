"""VGG-ELM-BAC (Lu et al. 2020): pretrained features of sliding windows, and a searched ELM."""

from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, linear

from noctule.elm.targets import Targets
from noctule.estimators.searching import Search, search_note
from noctule.estimators.swarm import ELMSettings, elm_scores, fit_elm, search_layer
from noctule.features.describer import Features
from noctule.foundation.aliases import Array
from noctule.foundation.bundle import Bundle, State
from noctule.foundation.workers import stop_if_abandoned
from noctule.lesions.findings import Findings, spot_findings
from noctule.lesions.frame import Frame
from noctule.lesions.matching import Reference
from noctule.lesions.spots import find_spots
from noctule.lesions.windows import balanced_centres, cut_windows
from noctule.networks.frozen import FrozenBackbone
from noctule.networks.runtime import Runtime
from noctule.recipes.masks.recipe import MaskRecipe, examples_of, inner_parts, spot_threshold
from noctule.recipes.training import Training

BACKBONE = "vgg16.tv_in1k"
BATCH = 32


class VggElm(MaskRecipe):
    """See vgg-elm-gba.toml."""

    layer: Literal["fc6", "fc7", "fc8"]
    window: int = Field(ge=3)
    window_mm: float = Field(gt=0)
    input_size: int = Field(ge=32, le=224)
    patches: int = Field(ge=1)
    candidates: int = Field(ge=20)
    elm: ELMSettings
    search: Search

    scores_any_voxel: ClassVar = True
    citations: ClassVar = ("Lu, Xia and Wang 2020, doi:10.1007/s12652-020-01789-3",)

    def summary(self) -> str:
        return (
            f"Balanced {self.window} x {self.window} windows, labelled by their centre, were "
            f"described by layer {self.layer} of VGG-16 and classified by an extreme learning "
            f"machine of {self.elm.hidden_nodes} nodes, whose hidden weights were "
            f"{self.search.summary()}. In whole scans it scored up to {self.candidates:,} "
            "candidate spots, with the threshold that maximised F1 in inner folds of patients."
        )

    def find_weights(self, runtime: Runtime) -> None:
        runtime.weights.find(BACKBONE)

    def describe(self, frame: Frame, runtime: Runtime, region: Tensor | None = None) -> Features:
        points = find_spots(frame, self.candidates, self.sign) if region is None else region
        return {"points": points, "features": self._features(frame, points, runtime)}

    def examples(
        self, frame: Frame, reference: Reference, described: Features, runtime: Runtime
    ) -> Features:
        points, positive = balanced_centres(frame, reference, self.patches)
        return {"rows": self._features(frame, points, runtime), "positive": positive}

    def fit(self, training: Training) -> Bundle:
        hardware = training.runtime.hardware
        owners, rows, positive = examples_of(training, "rows", "positive")
        rows = rows.to(hardware.device, torch.float32)
        targets = Targets.balanced(positive.long(), training.groups[owners], 2, hardware.device)
        judging = training.inner_patients(0.25)[owners]
        layer, result = search_layer(
            rows, targets, self.elm, training.searcher(self), judging & ~judging.all(), hardware
        )

        def fit_on(kept: Tensor) -> State:
            return fit_elm(rows[kept], targets.take(kept), self.elm, layer).state

        held_out: dict[int, Tensor] = {}
        for held, scored in inner_parts(training):
            if not held[owners].all():
                blind = fit_on(~held[owners])
                for row in scored:
                    held_out[row] = self._scores(blind, training.scans[row]["features"])
        # The paper's own split, which puts windows of one lesion on both sides.
        random = torch.Generator().manual_seed(training.seed)
        mixed = torch.rand(len(rows), generator=random).argsort() < 0.7 * len(rows)
        called = self._scores(fit_on(mixed), rows[~mixed]) > 0
        accuracy = (called == positive[~mixed]).float().mean()
        table = {
            "title": "A random 70/30 split of patches, which leaks",
            "header": ["", "Accuracy"],
            "rows": [["The 30%", f"{accuracy:.1%}"]],
        }
        notes = {
            "searches": [search_note("Hidden weights", "Squared error", result)],
            "tables": [table],
        }
        return Bundle(
            {**fit_on(owners >= 0), "threshold": spot_threshold(training, held_out)}, notes
        )

    def detect(self, state: State, described: Features, frame: Frame) -> Findings:
        scores = self._scores(state, described["features"]).numpy()
        return spot_findings(
            frame, described["points"].numpy(), scores, float(state["threshold"]), self.sign
        )

    def patch_counts(self, state: State, scan: Features) -> Array:
        cells = 2 * scan["positive"].long() + (self._scores(state, scan["rows"]) > 0)
        return np.bincount(cells.numpy(), minlength=4).reshape(2, 2)

    def _scores(self, state: State, features: Tensor) -> Tensor:
        scores = elm_scores(state, features.to(state["layer"]), self.elm.activation)
        return (scores[:, 1] - scores[:, 0]).cpu()

    def _features(self, frame: Frame, points: Tensor, runtime: Runtime) -> Tensor:
        identity = runtime.weights.find(BACKBONE)[1]
        backbone = FrozenBackbone(identity, self.input_size, runtime.hardware).get()
        parts = [torch.empty(0, 1000 if self.layer == "fc8" else 4096)]
        for batch in points.split(BATCH) if len(points) else ():
            stop_if_abandoned()
            windows = cut_windows(frame, batch, self.window, self.window_mm, self.input_size)
            parts.append(self._dense(backbone.network, backbone.last_maps(windows)).float().cpu())
        return torch.cat(parts).half()

    def _dense(self, network: Any, maps: Tensor) -> Tensor:
        """VGG's fully connected layers, up to `layer`. timm holds the first two as convolutions."""
        fc6, fc7 = network.pre_logits.fc1, network.pre_logits.fc2
        # fc6 reads 7 x 7 maps; smaller ones are enlarged, as torchvision's VGG does.
        maps = adaptive_avg_pool2d(maps, 7).permute(0, 2, 3, 1).flatten(1)
        values = linear(maps, fc6.weight.permute(0, 2, 3, 1).flatten(1), fc6.bias)
        if self.layer != "fc6":
            values = fc7(values.relu()[..., None, None]).flatten(1)
        return network.head.fc(values.relu()) if self.layer == "fc8" else values


RECIPE = VggElm
