"""A marked scan's candidates and examples. They depend on no other scan, so they are cached."""

from collections import ChainMap
from dataclasses import dataclass

import numpy as np
import torch

from noctule.cohort.case import Case
from noctule.cohort.profiles import Profile
from noctule.features.cache import FeatureCache
from noctule.features.extraction import Features
from noctule.foundation.checkpoint import nest, unnest
from noctule.foundation.checksums import code_checksum
from noctule.networks.runtime import Runtime
from noctule.recipes.finders.base import FinderRecipe
from noctule.studies.masks.held_scan import open_marked


@dataclass(frozen=True, eq=False)
class MarkedFeatures:
    """A scan's features, in two parts so that detection can be given the first alone.

    Attributes:
        candidates: computed from the scan, without its mask.
        targets: everything that is derived from the mask.
    """

    candidates: Features
    targets: Features

    @property
    def for_training(self) -> Features:
        """Both parts as one. Arrays that wait on disk stay there until they are used."""
        return ChainMap(self.candidates, self.targets)  # type: ignore[arg-type]


@dataclass(frozen=True)
class MarkedDescriber:
    """Called with a case and its profile, here or on a cluster's worker."""

    recipe: FinderRecipe
    runtime: Runtime
    in_pixels: bool
    cache: FeatureCache | None

    def __call__(self, task: tuple[Case, Profile]) -> MarkedFeatures:
        case, profile = task
        if self.cache is None:
            return self._describe(case)
        settings = self.recipe.model_dump(exclude={"recipe", "elm", "search"})
        scan = (case.split, profile.digest, profile.marks, profile.spacing, profile.affine)
        key = repr((code_checksum(), settings, self.runtime, self.in_pixels, scan))
        if kept := self.cache.load(entry := self.cache.entry(key)):
            return MarkedFeatures(unnest(kept, "candidates"), unnest(kept, "targets"))
        features = self._describe(case)
        self.cache.store(entry, nest(candidates=features.candidates, targets=features.targets))
        return features

    def _describe(self, case: Case) -> MarkedFeatures:
        _, image, reference = open_marked(case, in_pixels=self.in_pixels)
        candidates = self.recipe.describe(image, self.runtime)
        facts = {
            "matches": reference.match(candidates["points"].numpy()).astype(np.int32),
            "lesions": reference.count,
            "voxels": len(reference.voxels),
            "spacing": image.spacing,
            "shape": image.values.shape,
            "extra": case.split == "extra",
        }
        examples = self.recipe.examples(image, reference, candidates, self.runtime)
        tensors = {name: torch.tensor(value) for name, value in facts.items()}
        return MarkedFeatures(candidates, {**examples, **tensors})
