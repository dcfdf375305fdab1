"""What every recipe for whole cases provides. They are called classifiers, whatever the target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from noctule.elm.preprocessing import Targets
from noctule.features.extraction import Extractor, Features
from noctule.foundation.checkpoint import State
from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Recipe, Training
from noctule.scans.views import ViewSettings

MIN_SIZE = 32  # pixels a side; a ResNet reduces that to one
SCORED_TOGETHER = 16  # images; enough to keep the matrix products efficient


@dataclass(frozen=True, eq=False, kw_only=True)
class CaseTraining(Training):
    """A `Training` with one target for each whole case: a class, or some numbers."""

    targets: Targets

    @property
    def classes(self) -> int:
        """The number of scores that the model must give for each case."""
        return self.targets.classes

    def take(self, rows: Tensor) -> Self:
        return replace(super().take(rows), targets=self.targets.subset(rows))

    def device_targets(self) -> Targets:
        """Return the targets on the device that the fit runs on."""
        return self.targets.to(self.runtime.hardware.device)


@dataclass(frozen=True, eq=False)
class FittedClassifier:
    """What a classifier's `fit` returns.

    Attributes:
        state: everything that was learnt.
        out_of_fold: (rows, classes), scores that were made without the row's own patient.
        rows: marks the training samples that `out_of_fold` belongs to. None means all of them.
        notes: JSON values for the report.
    """

    state: State
    out_of_fold: Tensor
    rows: Tensor | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Scores:
    """A classifier's output for a batch of scans.

    Attributes:
        values: (scans, classes). Higher is more likely, if all classes were equally common.
        embedding: (scans, width). Scans of the same kind lie close together.
        maps: (scans, classes, views, rows, columns), the evidence for each class, from 0 up.
    """

    values: Tensor
    embedding: Tensor
    maps: Tensor | None = None


Scorer = Callable[[Features], Scores]
"""A function that scores features whose first two axes count scans and views."""


class ClassifierRecipe(Recipe, ABC):
    """A way to classify whole scans: prepare views, extract features, fit, and score."""

    view: ViewSettings

    family: ClassVar = "classifier"
    takes_volumes: ClassVar[bool] = True
    takes_numbers: ClassVar[bool] = True  # whether it also fits `NumberTargets`
    scores_all_out_of_fold: ClassVar[bool] = True  # combining several inputs needs that
    has_heat_maps: ClassVar[bool] = True
    not_exportable: ClassVar[str] = ""  # the reason, if there is one

    def find_weights(self, runtime: Runtime) -> None:
        self.extractor(runtime)

    @abstractmethod
    def extractor(self, runtime: Runtime) -> Extractor:
        """Return the function that computes the features of each view, without any label."""

    @abstractmethod
    def fit(self, training: CaseTraining) -> FittedClassifier:
        """Do everything that learns from more than one scan."""

    @abstractmethod
    def scorer(self, state: State, runtime: Runtime, *, explain: bool) -> Scorer:
        """Return the fitted model as a function. Without `explain`, it need not make maps."""

    def expected_seconds(self, training: CaseTraining) -> float | None:
        """Estimate how long `fit` will take on one core. Only slow recipes do this."""
        return None

    def resized(self, share: float) -> Self:
        """Return this recipe with smaller views."""
        size = max(MIN_SIZE, round(share * self.view.size))
        return self.model_copy(update={"view": self.view.model_copy(update={"size": size})})

    def for_context(self) -> Self:
        """Return a cheaper form of this recipe, for the whole image around a region."""
        return self.resized(1 / 2)

    def embedding(self, features: Features) -> Mapping[str, Tensor]:
        """Return the vectors that summarise one scan's features, or raise InputError."""
        raise InputError(f"The recipe {self.recipe!r} has no fixed features. Use 'default'.")

    def stages(self, image: Array) -> dict[str, Array]:
        """Return uint8 pictures of each step that is applied to a view, for the report."""
        return {}


def stacked(scans: Sequence[Features], device: torch.device) -> Iterator[Features]:
    """Yield batches for a `Scorer`. Volumes differ in their number of views, so each goes alone."""
    is_flat = all(len(next(iter(scan.values()))) == 1 for scan in scans)
    for batch in batched(scans, SCORED_TOGETHER if is_flat else 1):
        yield {name: torch.stack([scan[name] for scan in batch]).to(device) for name in batch[0]}
