"""What every recipe provides, and what it is given to learn from."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor

from noctule.features.extraction import Features
from noctule.foundation.checkpoint import Checkpoint, State
from noctule.foundation.settings import Settings
from noctule.foundation.types import Array
from noctule.foundation.workers import child_seed
from noctule.networks.runtime import Runtime
from noctule.recipes.catalogue import recipe_file
from noctule.search.searcher import Searcher
from noctule.validation.splits import grouped_folds, hold_out


class Recipe(Settings):
    """A method and its settings. `recipe` is the built-in's name, and `method` is its module."""

    recipe: str
    method: str
    precision: Literal["auto", "float32", "bfloat16", "int8"] = "auto"

    family: ClassVar[str]  # each task names the family of the recipes that can serve it
    citations: ClassVar[tuple[str, ...]] = ()
    distributes_itself: ClassVar[bool] = False  # it sends a cluster its own jobs, not whole folds

    def check(self) -> None:
        """Refuse settings for new work. A stored model skips this, since it must always open."""

    def find_weights(self, runtime: Runtime) -> None:
        """Find the pretrained weights that training needs, before the long work starts."""

    @property
    def has_tokens(self) -> bool:
        """Whether its features hold a pretrained network's tokens."""
        return False

    @property
    def search_measure(self) -> str | None:
        """The metric that its search affects, if that is not the task's main one."""
        return None

    def late_tokens(self, features: Features) -> list[Tensor]:
        """Return a 2D scan's tokens of up to two last layers. They tell what the scan shows."""
        raise NotImplementedError

    def toml(self) -> str:
        """Return the settings as a file that `--recipe` takes."""
        return recipe_file(self.model_dump(mode="json"))

    @abstractmethod
    def summary(self) -> str:
        """Describe the method with these settings, in sentences for a paper."""


@dataclass(frozen=True, eq=False)
class Sample:
    """One case, prepared for training or scoring. Nothing in it depends on another case.

    Attributes:
        features: arrays computed from the inputs alone. Prediction is given only these.
        targets: the target, and everything that is derived from it.
        stratum: the kind of case that inner folds spread evenly, such as the class.
    """

    features: Features
    targets: Features
    stratum: int


@dataclass(frozen=True, eq=False)
class Training:
    """Everything that a fit is given: the training cases of one fold, and nothing of the others.

    Attributes:
        groups: a number for each sample. Those of one patient share it, and so do copies.
        progress: a long fit calls it with the share of its work that is done.
        checkpoints: a folder for finished steps, which a resumed run or another recipe on the
            same fold can reuse.
    """

    samples: Sequence[Sample]
    groups: Tensor
    seed: int
    runtime: Runtime
    progress: Callable[[float], None] = lambda share_done: None
    checkpoints: Path | None = None

    @property
    def features(self) -> list[Features]:
        return [sample.features for sample in self.samples]

    def take(self, rows: Tensor) -> Self:
        """Keep the samples that are marked True."""
        samples = list(compress(self.samples, rows.tolist()))
        return replace(self, samples=samples, groups=self.groups[rows])

    def inner_folds(self, folds: int) -> Tensor:
        """Split the patients into inner folds, and return each sample's fold."""
        return self._split(grouped_folds, folds)

    def validation_split(self, share: float) -> Tensor:
        """Mark the samples of about this share of the patients."""
        if not share:
            return torch.zeros(len(self.samples), dtype=torch.bool)
        return self._split(hold_out, share)

    def checkpoint_file(self, settings: object) -> Path | None:
        """Return the file for the step that these settings determine."""
        name = hashlib.sha256(repr(settings).encode()).hexdigest()
        return self.checkpoints and self.checkpoints / name

    def checkpointed(self, settings: object, fit: Callable[[], State]) -> State:
        """Call `fit`, unless a step with these settings has left a checkpoint."""
        if (file := self.checkpoint_file(settings)) and (saved := Checkpoint.load(file)):
            device = self.runtime.hardware.device
            return {name: array.to(device) for name, array in saved.state.items()}
        state = fit()
        if file:
            Checkpoint(state).save(file)
        return state

    def searcher(self, recipe: Recipe, setting: str = "search", *part: object) -> Searcher:
        """Return the search that this setting of the recipe describes. It can be resumed.

        If a fit runs that search several times, `part` must tell them apart.
        """
        journal = self.checkpoint_file((recipe, setting, *part))
        return Searcher(getattr(recipe, setting), self.seed, journal)

    def _split(self, splitter: Callable[..., Array], size: float) -> Tensor:
        strata = np.array([sample.stratum for sample in self.samples])
        seed = child_seed(self.seed, "inner")
        return torch.from_numpy(splitter(strata, self.groups.numpy(), size, seed))
