"""The MS paper: descriptors of a segmented region, and a tuned ELM with a wavelet kernel."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt, field_validator
from torch import Tensor

from noctule.elm.kernels import (
    SEARCH_RIDGE,
    GroupError,
    Kernel,
    KernelName,
    select_features,
    tune_kernel,
)
from noctule.elm.preprocessing import fit_scaling, standardise
from noctule.elm.readout import kernel_readout
from noctule.features.bright_regions import brain_depth, multiscale_retinex, spatial_fuzzy_c_means
from noctule.features.descriptors import (
    glcm,
    hog,
    lbp,
    log_sfta,
    pseudo_zernike,
    relative_moments,
    sfta,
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
LOG_RATIOS = (-0.2, 0.6)  # black and white; a fixed scale keeps how bright a lesion is
START_FREQUENCY = 0.05  # low, since the descriptors are correlated and their sum varies widely

Radii = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]


class Segmentation(NamedTuple):
    """One way to find the region of interest."""

    retinex_radii: tuple[float, ...]
    clusters: int
    region_clusters: int


class MsSflaKelm(ClassifierRecipe):
    descriptors: tuple[Literal["moments", "sfta", "glcm", "lbp", "hog"], ...] = Field(min_length=1)
    brain: bool = False  # older models segmented the whole image
    cortex: float = Field(0.0, ge=0, lt=0.5)
    retinex_radii: tuple[Radii, ...] = Field(min_length=1)
    clusters: tuple[Annotated[int, Field(ge=2, le=16)], ...] = Field(min_length=1)
    region_clusters: tuple[PositiveInt, ...] = Field(min_length=1)
    calibration_folds: int = Field(3, ge=2)
    moment_order: int = Field(ge=1, le=40)
    thresholds: int = Field(ge=1, le=32)
    relative: bool = False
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

    @field_validator("clusters", "region_clusters", mode="before")
    @classmethod
    def _one_count_or_several(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [value]

    @field_validator("retinex_radii", mode="before")
    @classmethod
    def _one_set_or_several(cls, value: Any) -> Any:
        is_flat = isinstance(value, list | tuple) and all(map(np.isscalar, value))
        return [value] if is_flat else value

    @property
    def segmentations(self) -> list[Segmentation]:
        """The combinations of settings that a fit chooses from."""
        combinations = product(self.retinex_radii, self.clusters, self.region_clusters)
        return [Segmentation(*each) for each in combinations]

    def summary(self) -> str:
        choice = ""
        if (count := len(self.segmentations)) > 1:
            choice = f" The best of {count} settings of this step was chosen in training."
        return (
            f"{'The brain in each image' if self.brain else 'Each image'} was enhanced by "
            "multi-scale Retinex and segmented by conditional spatial fuzzy c-means."
            f"{choice} The bright region was described by "
            f"{', '.join(self.descriptors)}, and classified by an extreme learning machine with a "
            f"{self.kernel} kernel. The features to keep were {self.selection.summary()}; the "
            f"kernel's parameters were {self.tuning.summary()}. For calibration, all these choices "
            f"were repeated in {self.calibration_folds} inner folds of patients."
        )

    def stages(self, image: Array) -> dict[str, Array]:
        return next(self.all_stages(image))

    def all_stages(self, image: Array) -> Iterator[dict[str, Array]]:
        """Yield the pictures of each of `segmentations`. They share the steps that they can."""
        grey = image.mean(axis=0, dtype=np.float32) / 255
        depth = brain_depth(grey) if self.brain else np.ones_like(grey)
        inside = depth > self.cortex
        for radii in self.retinex_radii:
            ratios = multiscale_retinex(grey, [radius * len(grey) for radius in radii], depth > 0)
            black, white = LOG_RATIOS if self.brain else (ratios.min(), ratios.max())
            enhanced = (255 * (ratios - black) / (white - black or 1)).clip(0, 255)
            enhanced = enhanced.astype(np.uint8) * inside
            for clusters in self.clusters:
                labels = spatial_fuzzy_c_means(enhanced, clusters, inside=inside).labels
                for kept in self.region_clusters:
                    yield {
                        "Retinex": enhanced,
                        "csFCM clusters": labels.astype(np.uint8) * (255 // (clusters - 1)),
                        REGION: enhanced * (labels >= clusters - kept),
                    }

    def extractor(self, runtime: Runtime) -> Extractor:
        moments, fractals = (
            (relative_moments, log_sfta) if self.relative else (pseudo_zernike, sfta)
        )
        descriptors = {
            "moments": lambda region: moments(region, self.moment_order),
            "sfta": lambda region: fractals(region, self.thresholds),
            "glcm": glcm,
            "lbp": lbp,
            "hog": hog,
        }

        def extract(images: Tensor) -> Features:
            """Each descriptor's array is (images, segmentations, values)."""
            regions = [[each[REGION] for each in self.all_stages(view)] for view in images.numpy()]
            return {
                name: torch.from_numpy(
                    np.array([[*map(descriptors[name], own)] for own in regions], np.float32)
                )
                for name in self.descriptors
            }

        region = (self.brain, self.cortex, self.segmentations)
        described = (self.descriptors, self.moment_order, self.thresholds, self.relative)
        return Extractor(extract, repr((self.method, region, described)))

    def embedding(self, features: Features) -> Mapping[str, Tensor]:
        return {name: features[name][:, 0].mean(0) for name in self.descriptors}

    def fit(self, training: CaseTraining) -> FittedClassifier:
        batches = stacked(training.features, training.runtime.hardware.device)
        described = torch.cat([self._joined(batch) for batch in batches])
        fitted = self._searched(training, described, "all")
        folds = training.inner_folds(self.calibration_folds)
        # The searches flatter the scores that they minimise, so each inner fold repeats them.
        for fold in folds.unique().tolist() if len(folds.unique()) > 1 else ():
            training.progress((fold + 1) / (self.calibration_folds + 1))
            held = folds == fold
            inner = self._searched(training.take(~held), described[~held], fold)
            fitted.out_of_fold[held] = self._scores(inner.state, described[held]).values
        return fitted

    def scorer(self, state: State, runtime: Runtime, *, explain: bool) -> Scorer:
        return lambda batch: self._scores(state, self._joined(batch))

    def _joined(self, batch: Features) -> Tensor:
        return torch.cat([batch[name].mean(1) for name in self.descriptors], dim=2)

    def _scores(self, state: State, described: Tensor) -> Scores:
        kernel = Kernel(self.kernel, *state["kernel"].tolist())
        joined = described[:, int(state.get("segmentation", 0))]
        features = standardise(state, joined)[:, state["kept"]]
        return Scores(kernel(features, state["centres"]) @ state["dual"], joined)

    def _searched(
        self, training: CaseTraining, described: Tensor, part: object
    ) -> FittedClassifier:
        """Choose the segmentation, then the features, then the kernel, and fit the ELM."""
        targets, kernel = training.device_targets(), Kernel(self.kernel, frequency=START_FREQUENCY)
        scalings = [fit_scaling(each) for each in described.unbind(1)]
        scaled = list(map(standardise, scalings, described.unbind(1), strict=True))
        errors = [
            GroupError.on_sample(each, targets, training.seed)(kernel, SEARCH_RIDGE)
            for each in scaled
        ]
        best = int(np.argmin(errors))
        share = None if self.feature_share == "auto" else self.feature_share
        searcher = training.searcher(self, "selection", part)
        kept, selection = select_features(
            scaled[best], targets, kernel, searcher, self.feature_penalty, share
        )
        centres, searcher = scaled[best][:, kept], training.searcher(self, "tuning", part)
        kernel, ridge, tuning = tune_kernel(centres, targets, kernel, searcher)
        readout = kernel_readout(kernel(centres, centres), targets, ridge)
        widths = [training.samples[0].features[name].shape[2] for name in self.descriptors]
        chosen = [[name, str(value)] for name, value in self.segmentations[best]._asdict().items()]
        chosen += [
            [name, f"{int(own.sum())} of {len(own)}"]
            for name, own in zip(self.descriptors, kept.split(widths), strict=True)
        ]
        tuned = {"gamma": kernel.gamma, "frequency": kernel.frequency, "ridge": ridge}
        chosen += [[name, f"{value:.3g}"] for name, value in tuned.items()]
        title = "Chosen segmentation, features and kernel"
        notes = {
            "searches": [
                search_note("Feature selection", "Patient-out error and penalty", selection),
                search_note("Kernel tuning", "Leave-one-patient-out error", tuning),
            ],
            "tables": [{"title": title, "header": ["", "Chosen"], "rows": chosen}],
        }
        state = {
            **scalings[best],
            "segmentation": torch.tensor(best),
            "kept": kept,
            "centres": centres,
            "dual": readout.weights,
            "kernel": torch.tensor([kernel.gamma, kernel.frequency]),
        }
        return FittedClassifier(state, readout.out_of_fold, notes=notes)


RECIPE = MsSflaKelm
