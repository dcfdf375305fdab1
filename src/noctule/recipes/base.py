"""What every recipe provides."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import tomli_w
import torch
from torch import Tensor

from noctule.elm.preprocessing import Targets
from noctule.features.extraction import Features
from noctule.foundation.checkpoint import Checkpoint, State
from noctule.foundation.settings import Settings
from noctule.foundation.workers import batches, child_seed
from noctule.networks.runtime import Runtime
from noctule.search.searcher import Searcher
from noctule.validation.splits import grouped_folds, hold_out


class Recipe(Settings):
    """A method's settings. `recipe` is the built-in's name and `method` its module."""

    recipe: str
    method: str
    precision: Literal["auto", "float32", "bfloat16"] = "auto"

    citations: ClassVar[tuple[str, ...]] = ()
    spreads_own_work: ClassVar[bool] = False  # sends its own tasks to a cluster, not whole folds

    def find_weights(self, runtime: Runtime) -> None:
        """Find the pretrained weights that training needs now, before the long work."""

    def toml(self) -> str:
        """Every setting, in a form that `--recipe` takes."""
        return tomli_w.dumps(self.model_dump(mode="json", exclude_unset=True))

    @abstractmethod
    def summary(self) -> str:
        """The method with these settings, in sentences for a paper."""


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

    def shelved(self, settings: object) -> Path | None:
        """The file for a step that these settings decide."""
        return self.shelf and self.shelf / hashlib.sha256(repr(settings).encode()).hexdigest()

    def once(self, settings: object, learn: Callable[[], State]) -> State:
        """What `learn` returns, from the shelf if a step of these settings has been taken."""
        if (file := self.shelved(settings)) and (kept := Checkpoint.load(file)):
            device = self.runtime.hardware.device
            return {name: array.to(device) for name, array in kept.state.items()}
        state = learn()
        if file:
            Checkpoint(state).save(file)
        return state

    def searcher(self, recipe: Recipe, setting: str = "search") -> Searcher:
        """The search under this setting of the recipe, which resumes from the shelf."""
        return Searcher(getattr(recipe, setting), self.seed, self.shelved((recipe, setting)))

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


def stacked(scans: Sequence[Features], device: torch.device) -> Iterator[Features]:
    """Batches for a `Scorer`. Volumes differ in their number of views, so they go one by one."""
    flat = all(len(next(iter(scan.values()))) == 1 for scan in scans)
    for batch in batches(scans, 16 if flat else 1):
        yield {name: torch.stack([scan[name] for scan in batch]).to(device) for name in batch[0]}
