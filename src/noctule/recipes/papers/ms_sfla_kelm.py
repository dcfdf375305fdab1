"""The MS paper: descriptors of a segmented region, and a tuned ELM with a wavelet kernel."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from noctule.elm.kernels import Kernel, KernelName, select_features, tune_kernel
from noctule.elm.preprocessing import fit_scaling, standardise
from noctule.elm.readout import kernel_readout
from noctule.features.descriptors import (
    glcm,
    hog,
    lbp,
    multiscale_retinex,
    pseudo_zernike,
    sfta,
    spatial_fuzzy_c_means,
)
from noctule.features.extraction import Extractor, Features
from noctule.foundation.checkpoint import State
from noctule.foundation.types import Array
from noctule.networks.runtime import Runtime
from noctule.recipes.classifiers.base import (
    CaseTraining,
    ClassifierRecipe,
    FittedClassifier,
    Scorer,
    Scores,
    stacked,
)
from noctule.search.searcher import SearchSettings, search_note

REGION = "Region of interest"


class MsSflaKelm(ClassifierRecipe):
    descriptors: tuple[Literal["moments", "sfta", "glcm", "lbp", "hog"], ...] = Field(min_length=1)
    retinex_radii: tuple[PositiveFloat, ...] = Field(min_length=1)
    clusters: int = Field(ge=2, le=16)
    region_clusters: int = Field(ge=1)
    moment_order: int = Field(ge=1, le=40)
    thresholds: int = Field(ge=1, le=32)
    kernel: KernelName
    feature_penalty: float = Field(ge=0)
    feature_share: Literal["auto"] | Annotated[float, Field(gt=0, le=1)]
    selection: SearchSettings
    tuning: SearchSettings

    has_heat_maps: ClassVar = False
    not_exportable: ClassVar = "its clustering iterates until it converges, outside any network"
    takes_numbers: ClassVar = False
    citations: ClassVar = (
        "Supervised meta-heuristic extreme learning machine for multiple sclerosis detection based "
        "on multiple feature descriptors in MR images",
    )

    def summary(self) -> str:
        return (
            f"Images were enhanced by multi-scale Retinex and segmented into {self.clusters} "
            "clusters by conditional spatial fuzzy c-means. The bright region was described by "
            f"{', '.join(self.descriptors)}, and classified by an extreme learning machine with a "
            f"{self.kernel} kernel. The features to keep were {self.selection.summary()}; the "
            f"kernel's parameters were {self.tuning.summary()}."
        )

    def stages(self, image: Array) -> dict[str, Array]:
        grey = image.mean(axis=0, dtype=np.float32) / 255
        ratios = multiscale_retinex(grey, [radius * len(grey) for radius in self.retinex_radii])
        enhanced = (255 * (ratios - ratios.min()) / (np.ptp(ratios) or 1)).astype(np.uint8)
        labels = spatial_fuzzy_c_means(enhanced, self.clusters).labels
        return {
            "Retinex": enhanced,
            "csFCM clusters": (labels * (255 // (self.clusters - 1))).astype(np.uint8),
            REGION: enhanced * (labels >= self.clusters - self.region_clusters),
        }

    def extractor(self, runtime: Runtime) -> Extractor:
        descriptors = {
            "moments": lambda region: pseudo_zernike(region, self.moment_order),
            "sfta": lambda region: sfta(region, self.thresholds),
            "glcm": glcm,
            "lbp": lbp,
            "hog": hog,
        }

        def extract(images: Tensor) -> Features:
            regions = [self.stages(image)[REGION] for image in images.numpy()]
            return {
                name: torch.from_numpy(np.stack([descriptors[name](r) for r in regions])).float()
                for name in self.descriptors
            }

        return Extractor(extract)  # not cached, since computing is quicker than loading

    def embedding(self, features: Features) -> Mapping[str, Tensor]:
        return {name: features[name].mean(0) for name in self.descriptors}

    def fit(self, training: CaseTraining) -> FittedClassifier:
        targets, kernel = training.device_targets(), Kernel(self.kernel)
        batches = stacked(training.features, training.runtime.hardware.device)
        joined = torch.cat([self._joined(batch) for batch in batches])
        scaling = fit_scaling(joined)
        features = standardise(scaling, joined)
        share = None if self.feature_share == "auto" else self.feature_share
        searcher = training.searcher(self, "selection")
        kept, selection = select_features(
            features, targets, kernel, searcher, self.feature_penalty, share
        )
        training.progress(0.7)
        centres, searcher = features[:, kept], training.searcher(self, "tuning")
        kernel, ridge, tuning = tune_kernel(centres, targets, kernel, searcher)
        readout = kernel_readout(kernel(centres, centres), targets, ridge)
        parts = kept.split(
            [training.samples[0].features[name].shape[1] for name in self.descriptors]
        )
        chosen = [
            [name, f"{int(part.sum())} of {len(part)}"]
            for name, part in zip(self.descriptors, parts, strict=True)
        ]
        tuned = {"gamma": kernel.gamma, "frequency": kernel.frequency, "ridge": ridge}
        chosen += [[name, f"{value:.3g}"] for name, value in tuned.items()]
        notes = {
            "searches": [
                search_note("Feature selection", "Patient-out error and penalty", selection),
                search_note("Kernel tuning", "Leave-one-patient-out error", tuning),
            ],
            "tables": [
                {"title": "Chosen features and kernel", "header": ["", "Chosen"], "rows": chosen}
            ],
        }
        shape = torch.tensor([kernel.gamma, kernel.frequency])
        state = {
            **scaling,
            "kept": kept,
            "centres": centres,
            "dual": readout.weights,
            "kernel": shape,
        }
        return FittedClassifier(state, readout.out_of_fold, notes=notes)

    def scorer(self, state: State, runtime: Runtime, *, explain: bool) -> Scorer:
        kernel = Kernel(self.kernel, *state["kernel"].tolist())

        def score(batch: Features) -> Scores:
            joined = self._joined(batch)
            features = standardise(state, joined)[:, state["kept"]]
            return Scores(kernel(features, state["centres"]) @ state["dual"], joined)

        return score

    def _joined(self, batch: Features) -> Tensor:
        return torch.cat([batch[name].mean(1) for name in self.descriptors], dim=1)


RECIPE = MsSflaKelm
