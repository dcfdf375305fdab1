"""What every classifier provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor

from noctule.features.extraction import Extractor, Features
from noctule.foundation.checkpoint import State
from noctule.foundation.types import Array
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Recipe, Training
from noctule.scans.views import ViewSettings


@dataclass(frozen=True, eq=False)
class Fit:
    """What a fit returns.

    Attributes:
        state: everything learnt.
        out_of_fold: (marked rows, classes): scores that were made without the row's own patient.
        rows: marks the training rows that `out_of_fold` is for; None means all.
        notes: JSON values for the report.
    """

    state: State
    out_of_fold: Tensor
    rows: Tensor | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Scores:
    """A batch of scans, scored.

    Attributes:
        values: (scans, classes); higher is likelier, as if all classes were equally common.
        embedding: (scans, width); scans of one kind lie close together.
        maps: (scans, classes, views, rows, columns), not negative: the evidence for each class.
    """

    values: Tensor
    embedding: Tensor
    maps: Tensor | None = None


Scorer = Callable[[Features], Scores]
"""Scores features whose first two axes count scans and views."""


class ClassifierRecipe(Recipe, ABC):
    """A way to classify scans: prepare, describe, fit, score."""

    view: ViewSettings

    takes_volumes: ClassVar[bool] = True
    explains: ClassVar[bool] = True
    not_exportable: ClassVar[str] = ""  # the reason, if there is one

    @abstractmethod
    def extractor(self, runtime: Runtime) -> Extractor:
        """The label-free features of each view."""

    @abstractmethod
    def fit(self, training: Training) -> Fit:
        """Everything that learns from more than one scan."""

    @abstractmethod
    def scorer(self, state: State, runtime: Runtime, *, explain: bool) -> Scorer:
        """The fitted model. Without `explain` it may leave out the maps."""

    def expected_seconds(self, training: Training) -> float | None:
        """For a slow recipe: about how long `fit` will take on one core."""
        return None

    def stages(self, image: Array) -> dict[str, Array]:
        """uint8 pictures of what is done to one view, by title, for the report."""
        return {}
