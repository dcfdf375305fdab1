"""What every recipe for masks provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor

from noctule.features.extraction import Features
from noctule.features.lesions.image import UprightImage
from noctule.foundation.checkpoint import Checkpoint, State
from noctule.foundation.types import Array
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Recipe, Training
from noctule.recipes.finders.detections import Detections
from noctule.scans.scan import Scan


class FinderRecipe[Image: UprightImage](Recipe, ABC):
    """A way to find and outline lesions, in its own kind of image."""

    family: ClassVar = "finder"
    scores_any_voxel: ClassVar[bool] = False
    takes_several: ClassVar[bool] = False  # sequences and classes

    @property
    def needs_masks(self) -> bool:
        """Whether it has nothing to learn from unless real lesions are marked."""
        return True

    @abstractmethod
    def open(self, scans: Sequence[Scan | None], *, in_pixels: bool, volumes: bool) -> Image:
        """Orient a case's scans, for a model that works `in_pixels` or not, of `volumes` or not."""

    @abstractmethod
    def extract(self, image: Image, runtime: Runtime, region: Tensor | None = None) -> Features:
        """Return a scan's features. The mask is not available here.

        A recipe that `scores_any_voxel` takes the voxels of `region` as its candidates.
        """

    @abstractmethod
    def targets(
        self, image: Image, labels: Array, features: Features, runtime: Runtime
    ) -> Features:
        """Return what training needs to know of one scan's `labels`, which number its classes."""

    @abstractmethod
    def fit(self, training: Training) -> Checkpoint:
        """Return the state, which must hold a `threshold`, with notes for the report as metadata.

        A sample's targets also hold `truth` (the packed labels), their `shape` and `spacing`, the
        numbers of `classes` and `lesions`, and whether the scan is `extra`.
        """

    @abstractmethod
    def detect(
        self, state: State, features: Features, image: Image, runtime: Runtime
    ) -> Detections:
        """Find the lesions of one scan. `features` holds only what `extract` returned."""

    def patch_counts(self, state: State, targets: Features) -> Array | None:
        """Return a held-out scan's [[TN, FP], [FN, TP]], if the recipe scores balanced patches."""
        return None
