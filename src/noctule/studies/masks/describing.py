"""A marked scan's candidates and examples. They depend on no other scan, so they are cached."""

from dataclasses import dataclass

import numpy as np
import torch

from noctule.cohort.case import Case
from noctule.cohort.profiles import Profile
from noctule.features.cache import FeatureCache
from noctule.features.describer import Features
from noctule.foundation.checksums import code_checksum
from noctule.networks.runtime import Runtime
from noctule.recipes.masks.recipe import MaskRecipe
from noctule.studies.masks.held_scan import open_marked


@dataclass(frozen=True)
class MarkedDescriber:
    """Called with a case and its profile, here or on a cluster's worker."""

    recipe: MaskRecipe
    runtime: Runtime
    in_pixels: bool
    cache: FeatureCache | None

    def __call__(self, task: tuple[Case, Profile]) -> Features:
        case, profile = task
        if self.cache is None:
            return self._describe(case)
        settings = self.recipe.model_dump(exclude={"recipe", "elm", "search"})
        scan = (case.split, profile.digest, profile.marks, profile.spacing, profile.affine)
        entry = self.cache.entry(
            repr((code_checksum(), settings, self.runtime, self.in_pixels, scan))
        )
        if (features := self.cache.load(entry)) is None:
            self.cache.store(entry, features := self._describe(case))
        return features

    def _describe(self, case: Case) -> Features:
        _, frame, reference = open_marked(case, in_pixels=self.in_pixels)
        described = self.recipe.describe(frame, self.runtime)
        facts = {
            "matches": reference.match(described["points"].numpy()).astype(np.int32),
            "lesions": reference.count,
            "voxels": len(reference.voxels),
            "spacing": frame.spacing,
            "shape": frame.values.shape,
            "extra": case.split == "extra",
        }
        examples = self.recipe.examples(frame, reference, described, self.runtime)
        return {**described, **examples, **{name: torch.tensor(v) for name, v in facts.items()}}
