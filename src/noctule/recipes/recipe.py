"""What every recipe provides."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import tomli_w
import torch
from torch import Tensor

from noctule.elm.targets import Targets
from noctule.features.describer import Describer, Features
from noctule.foundation.aliases import Array
from noctule.foundation.bundle import State
from noctule.foundation.folding import grouped_folds, hold_out
from noctule.foundation.seeds import child_seed
from noctule.foundation.settings import Settings
from noctule.foundation.workers import batches
from noctule.networks.runtime import Runtime
from noctule.scans.views import ViewSettings


@dataclass(frozen=True, eq=False)
class Training:
    """All that a fit is given: the training rows of one fold, and nothing of the others.

    A long fit may call `report` with the share that is done, and keep its steps in the folder
    `shelf`, where a resumed run and other recipes on the same fold find them.
    """

    scans: Sequence[Features]
    labels: Tensor
    groups: Tensor
    classes: int
    seed: int
    runtime: Runtime
    report: Callable[[float], None] = lambda share_done: None
    shelf: Path | None = None

    def shelved(self, settings: object, suffix: str) -> Path | None:
        """The file for a step that these settings decide."""
        return (
            self.shelf
            and self.shelf / f"{hashlib.sha256(repr(settings).encode()).hexdigest()}{suffix}"
        )

    def take(self, rows: Tensor) -> "Training":
        """The rows marked True."""
        scans = [scan for scan, wanted in zip(self.scans, rows.tolist(), strict=True) if wanted]
        return replace(self, scans=scans, labels=self.labels[rows], groups=self.groups[rows])

    def targets(self) -> Targets:
        """The labels for an ELM, with classes weighed equally."""
        return Targets.balanced(
            self.labels, self.groups, self.classes, self.runtime.hardware.device
        )

    def inner_folds(self, folds: int) -> Tensor:
        """A fold number for each row, by patient."""
        seed = child_seed(self.seed, "inner")
        return torch.from_numpy(
            grouped_folds(self.labels.numpy(), self.groups.numpy(), folds, seed)
        )

    def inner_patients(self, share: float) -> Tensor:
        """Marks the rows of about this share of the patients."""
        if not share:
            return torch.zeros(len(self.labels), dtype=torch.bool)
        seed = child_seed(self.seed, "inner")
        return torch.from_numpy(hold_out(self.labels.numpy(), self.groups.numpy(), share, seed))


@dataclass(frozen=True, eq=False)
class Fit:
    """What a fit returns.

    Attributes:
        state: everything learnt.
        held_out: (marked rows, classes): scores that were made without the row's own patient.
        rows: marks the training rows that `held_out` is for; None means all.
        notes: JSON values for the report.
    """

    state: State
    held_out: Tensor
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


class Recipe(Settings):
    """A method's settings. `recipe` is the built-in's name and `method` its module."""

    recipe: str
    method: str
    precision: Literal["auto", "float32", "bfloat16"] = "auto"

    citations: ClassVar[tuple[str, ...]] = ()
    spreads_own_work: ClassVar[bool] = False  # sends its own tasks to a cluster, not whole folds

    def toml(self) -> str:
        """Every setting, in a form that `--recipe` takes."""
        return tomli_w.dumps(self.model_dump(mode="json", exclude_unset=True))

    @abstractmethod
    def summary(self) -> str:
        """The method with these settings, in sentences for a paper."""


class LabelRecipe(Recipe, ABC):
    """A way to classify scans: prepare, describe, fit, score."""

    view: ViewSettings

    takes_volumes: ClassVar[bool] = True
    explains: ClassVar[bool] = True
    not_exportable: ClassVar[str] = ""  # the reason, if there is one

    @abstractmethod
    def describer(self, runtime: Runtime) -> Describer:
        """The label-free features of each view. Also finds any weights that `fit` will need."""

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


def stacked(scans: Sequence[Features], device: torch.device) -> Iterator[Features]:
    """Batches for a `Scorer`. Volumes differ in their number of views, so they go one by one."""
    flat = all(len(next(iter(scan.values()))) == 1 for scan in scans)
    for batch in batches(scans, 16 if flat else 1):
        yield {name: torch.stack([scan[name] for scan in batch]).to(device) for name in batch[0]}
