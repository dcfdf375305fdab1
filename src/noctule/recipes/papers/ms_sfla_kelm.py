"""The MS paper: descriptors of a segmented region, and a tuned ELM with a wavelet kernel."""

from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any, ClassVar, Literal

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
from noctule.features.bright_regions import REGION, Segmentation, segment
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
from noctule.foundation.errors import InputError
from noctule.foundation.files import code_checksum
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

START_FREQUENCY = 0.05  # low, since the descriptors are correlated and their sum varies widely

MAX_RADIUS = 4  # sides of the image; a larger number is surely meant as pixels
MAX_PICTURES = 16

Radii = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]


class MsSflaKelm(ClassifierRecipe):
    descriptors: tuple[Literal["moments", "sfta", "glcm", "lbp", "hog"], ...] = Field(min_length=1)
    brain: Literal["auto"] | bool = False  # older models segmented the whole image
    cortex: float = Field(0.0, ge=0, lt=0.5)
    retinex_radii: tuple[Radii, ...]
    clusters: tuple[Annotated[int, Field(ge=2, le=16)], ...]
    region_clusters: tuple[PositiveInt, ...]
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

    @field_validator("descriptors", "clusters", "region_clusters", mode="before")
    @classmethod
    def _one_value_or_several(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [value]

    @field_validator("retinex_radii", mode="before")
    @classmethod
    def _one_set_or_several(cls, value: Any) -> Any:
        values = value if isinstance(value, list | tuple) else [value]
        return [values] if all(map(np.isscalar, values)) else values

    def check(self) -> None:
        if not self.clusters or not self.region_clusters:
            raise InputError("clusters and region_clusters each need at least one number.")
        if max(map(max, self.retinex_radii)) > MAX_RADIUS:
            raise InputError(f"retinex_radii are shares of the image's side, up to {MAX_RADIUS}.")
        if max(self.region_clusters) > min(self.clusters):
            raise InputError("region_clusters may not be more than clusters.")

    @property
    def segmentations(self) -> list[Segmentation]:
        """The combinations of settings that a fit chooses from."""
        combinations = product(self.retinex_radii, self.clusters, self.region_clusters)
        found = [Segmentation(bool(self.brain), *each) for each in dict.fromkeys(combinations)]
        return [*found, found[0]._replace(brain=False)] if self.brain == "auto" else found

    def summary(self) -> str:
        brain = choice = ""
        if self.brain:
            brain = (
                "The brain was found by thresholding and erosion, and its outer "
                f"{self.cortex:.0%} of the image's side was left out. "
            )
        if (count := len(self.segmentations)) > 1:
            whole = ", one of which used the whole image," if self.brain == "auto" else ""
            choice = f" The best of {count} settings of these steps{whole} was chosen in training."
        return (
            f"{brain}Each image was enhanced by multi-scale Retinex and segmented by conditional "
            f"spatial fuzzy c-means.{choice} The bright region was described by "
            f"{', '.join(self.descriptors)}, and classified by an extreme learning machine with a "
            f"{self.kernel} kernel. The features to keep were {self.selection.summary()}; the "
            f"kernel's parameters were {self.tuning.summary()}. For calibration, all these choices "
            f"were repeated in up to {self.calibration_folds} inner folds of patients."
        )

    def stages(self, image: Array) -> dict[str, Array]:
        """Show the steps of the first segmentation, and the region of each."""
        names, pictures = self.segmentations, self.segmented(image)
        shown = {name: picture for name, picture in pictures[0].items() if name != REGION}
        regions = zip(names[:MAX_PICTURES], pictures, strict=False)
        return shown | {f"Region: {name}": own[REGION] for name, own in regions}

    def segmented(self, image: Array) -> list[dict[str, Array]]:
        """Return the pictures of each of `segmentations`."""
        return segment(image.mean(axis=0, dtype=np.float32) / 255, self.segmentations, self.cortex)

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
            regions = [[each[REGION] for each in self.segmented(view)] for view in images.numpy()]
            return {
                name: torch.from_numpy(
                    np.array([[*map(descriptors[name], own)] for own in regions], np.float32)
                )
                for name in self.descriptors
            }

        region = (self.cortex, self.segmentations)
        described = (self.descriptors, self.moment_order, self.thresholds, self.relative)
        return Extractor(extract, repr((code_checksum(), region, described)))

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
        chosen = [["segmentation", str(self.segmentations[best])]]
        chosen += [
            [name, f"{int(own.sum())} of {len(own)}"]
            for name, own in zip(self.descriptors, kept.split(widths), strict=True)
        ]
        tuned = {name: getattr(kernel, name) for name in kernel.parameters} | {"ridge": ridge}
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
