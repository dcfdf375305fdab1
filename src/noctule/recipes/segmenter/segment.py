"""Our recipe for outlining anything."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from noctule.features.extraction import Features
from noctule.features.sequences import Sequences
from noctule.foundation.checkpoint import Checkpoint, State, nest, unnest
from noctule.foundation.types import Array
from noctule.networks.runtime import Runtime
from noctule.networks.tokens import unpack_tokens
from noctule.networks.unet import UNet
from noctule.recipes.base import Training
from noctule.recipes.finders.base import FinderRecipe
from noctule.recipes.finders.detections import Detections, connected_regions, detect_regions
from noctule.recipes.segmenter.context import TOKENS, ContextSettings, components, fit_components
from noctule.recipes.segmenter.grid import NEIGHBOURS, GridScan
from noctule.recipes.segmenter.inference import likely_voxels, predict_odds
from noctule.recipes.segmenter.patches import TrainingScan
from noctule.recipes.segmenter.plan import Plan
from noctule.recipes.segmenter.training import Trainer, TrainingSettings
from noctule.scans.masks.lesions import number_lesions, unpack_labels
from noctule.scans.scan import Scan

CT_PERCENTILES = (10, 50, 90)
SURE = 6.0  # log-odds; when objects are compared, no voxel counts for more than this


class Segment(FinderRecipe[Sequences]):
    ct: Literal["auto", "yes", "no"]
    outline: float | Literal["auto"]
    threshold: float
    context: ContextSettings
    training: TrainingSettings

    takes_several: ClassVar = True
    citations: ClassVar = (
        "Ronneberger et al. 2015, U-Net",
        "Isensee et al. 2021, nnU-Net",
        "Oquab et al. 2024, DINOv2",
    )

    @property
    def has_tokens(self) -> bool:
        return True

    def late_tokens(self, features: Features) -> list[Tensor]:
        return [*unpack_tokens(features, TOKENS).chunk(len(self.context.layers), -1)[-2:]]

    def summary(self) -> str:
        return (
            "Each scan was scaled by its own tissue level (any CT by a window around the training "
            "masks' values), and resampled to a pixel size planned from the training masks. A "
            "small 2D U-Net saw the neighbouring slices and the principal components of tokens "
            f"from the frozen network {self.context.backbone}. It was trained on augmented "
            "patches, with cross-entropy and Dice losses. Thin slices were cut and averaged in "
            f"three planes. A lesion was kept only if it reached log-odds of {self.threshold:g}. "
            "The plan gives the training steps, and the log-odds from which voxels were outlined."
        )

    def find_weights(self, runtime: Runtime) -> None:
        runtime.weights.find(self.context.backbone)

    def open(self, scans: Sequence[Scan | None], *, in_pixels: bool, volumes: bool) -> Sequences:
        return Sequences.of(scans, self.ct, in_pixels=in_pixels, volumes=volumes)

    def extract(self, image: Sequences, runtime: Runtime, region: Tensor | None = None) -> Features:
        features = image.features()
        pictures = image.pictures(self.context.chosen_slices(int(features["box"][1, 0])))
        return {**features, **self.context.extract(pictures, runtime, volumes=image.of_volumes)}

    def targets(
        self, image: Sequences, labels: Array, features: Features, runtime: Runtime
    ) -> Features:
        numbers, marked = number_lesions(labels > 0)[0], labels[image.box] > 0
        boxes = ndimage.find_objects(numbers)
        sides = np.array([[side.stop - side.start for side in box[1:]] for box in boxes])
        spans = (sides.reshape(-1, 2) * features["spacing"][1:].numpy()).max(1)
        levels = np.full((len(image.scans), len(CT_PERCENTILES)), np.nan)
        for index in np.flatnonzero(features["is_ct"].numpy() & marked.any()):
            levels[index] = np.percentile(
                features[f"image{index}"][0].numpy()[marked].astype(float), CT_PERCENTILES
            )
        arrays = {
            "spans": spans,
            "sizes": np.bincount(numbers[labels > 0])[1:],
            "ct_levels": levels,
        }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def fit(self, training: Training) -> Checkpoint:
        plan, hardware = Plan.of(training.samples), training.runtime.hardware
        axes = fit_components(training.features, training.seed, volumes=plan.has_volumes)

        def load(row: int) -> TrainingScan:
            features, targets = training.samples[row].features, training.samples[row].targets
            labels = unpack_labels(targets["truth"].numpy(), targets["shape"].tolist())
            box = tuple(slice(start, start + size) for start, size in features["box"].T.tolist())
            scan = GridScan.of(features, components(axes, features, hardware), plan)
            return TrainingScan.of(scan, labels[box], plan)

        trainer = Trainer(_network(plan, axes), plan, self.training, training, load)
        network = trainer.train((self.ct, self.context, self.training, hardware))
        state = nest(plan=plan.state(), context=axes, network=network)
        notes = {"tables": [self._plan_table(plan)]}
        return Checkpoint({**state, "threshold": torch.tensor([self.threshold])}, notes)

    def detect(
        self, state: State, features: Features, image: Sequences, runtime: Runtime
    ) -> Detections:
        plan, axes = Plan.from_state(unnest(state, "plan")), unnest(state, "context")
        hardware, (start, shape) = runtime.hardware, features["box"].numpy()
        network = _network(plan, axes).restored(unnest(state, "network"), hardware).eval()
        scan = GridScan.of(features, components(axes, features, hardware), plan)
        odds, outline = predict_odds(network, scan, plan, hardware), self._outline(plan)
        # A blank scan holds nothing, whatever a network that never saw one makes of it.
        is_blank = bool(features["is_blank"])
        points, scores, classes = likely_voxels(odds, shape, np.inf if is_blank else outline)
        points += start.astype(points.dtype)
        if plan.one_object and len(points):
            order, numbers, _ = connected_regions(image.shape, points, scores, outline)
            evidence = np.bincount(numbers, (scores[order] - outline).clip(max=SURE))
            kept = order[numbers == evidence[1:].argmax() + 1]
            points, scores, classes = points[kept], scores[kept], classes[kept]
        found = detect_regions(image, points, scores, outline, self.threshold)
        labels = np.zeros(image.shape, np.uint8)
        labels[tuple(points.T)] = classes
        # Every voxel is scored, so there is no stage of candidates.
        stages = {name: left for name, left in found.stages.items() if name != "candidates"}
        return replace(found, labels=labels * found.labels, stages=stages)

    def _outline(self, plan: Plan) -> float:
        return plan.outline if self.outline == "auto" else self.outline

    def _plan_table(self, plan: Plan) -> dict[str, object]:
        rows = [
            ["Pixel size", f"{plan.pixel:.3g}"],
            ["Patch", f"{plan.patch} x {plan.patch} pixels"],
            ["Training steps", f"{self.training.steps_for(plan):,}"],
            ["Patches with context", f"{plan.context_share:.0%}"],
            ["Outlined from log-odds of", f"{self._outline(plan):g}"],
            ["Kept", "the best object" if plan.one_object else "every lesion"],
        ]
        note = "The pixel size is in mm. If that is unknown, it is a share of a picture's side."
        return {"title": "Plan", "header": ["", "Value"], "rows": rows, "note": note}


def _network(plan: Plan, axes: State) -> UNet:
    channels = sum(plan.channels) * (len(NEIGHBOURS) if plan.has_volumes else 1)
    return UNet(channels, axes["axes"].shape[1], plan.classes, sees_whole=plan.sees_whole)


RECIPE = Segment
