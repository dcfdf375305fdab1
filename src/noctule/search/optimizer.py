"""The ask/tell interface, to which each algorithm adds only its update rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array

SMALLEST_POPULATION = 4
MAX_FLOAT64_DIMENSIONS = 10_000  # larger searches, as over network weights, are memory-bound


@dataclass(frozen=True)
class Arrays:
    """An array library like NumPy, its device, and its own source of uniform values, if any."""

    library: Any = np
    device: Any = "cpu"
    uniform: Callable[..., Any] | None = None

    def of(self, values: Array) -> Any:
        """Bring a NumPy array there."""
        return self.library.asarray(values, device=self.device)


@dataclass(eq=False)
class Optimizer(ABC):
    """An optimiser that minimises over the unit cube, a whole population at a time.

    Attributes:
        positions: the members, (population, dimensions). They start at random and may be edited
            before `ask`.
        costs: the members' costs, (population,). They are infinite until the first `tell`.
        best, best_cost: the best candidate so far, and its cost.
        generation: the number of calls to `tell`.
    """

    dimensions: int
    random: np.random.Generator
    population: int = 20

    def __post_init__(self) -> None:
        if self.population < SMALLEST_POPULATION:
            raise InputError(
                f"population is {self.population}; it must be {SMALLEST_POPULATION} or more."
            )
        self.dtype = np.float32 if self.dimensions > MAX_FLOAT64_DIMENSIONS else np.float64
        self.positions = self.uniform(self.population, self.dimensions)
        self.costs: Array = np.full(self.population, np.inf)
        self.best: Array = self.positions[0].copy()
        self.best_cost = np.inf
        self.generation = 0
        self.arrays = Arrays()
        self.prepare()

    def ask(self) -> Array:
        """Return the next candidates, (candidates, dimensions), with values in [0, 1]."""
        proposed = self.propose() if self.generation else self.positions
        self.arrays.library.clip(proposed, 0, 1, out=proposed)
        self._asked = proposed
        return proposed

    def tell(self, costs: Array) -> None:
        """Record the costs of the last candidates. NaN and infinity count as the worst cost."""
        costs = np.where(np.isfinite(costs), costs, np.inf)
        winner = costs.argmin()
        best, best_cost = self.best, self.best_cost
        if costs[winner] < best_cost:
            best, best_cost = (
                self.arrays.library.asarray(self._asked[winner], copy=True),
                float(costs[winner]),
            )
        if self.generation:
            self.accept(self._asked, costs)
        else:
            self.costs = costs
        self.best, self.best_cost = best, best_cost
        self.generation += 1

    def prepare(self) -> None:  # noqa: B027 - most algorithms keep no further state
        """Set up the algorithm's own state."""

    def move_to(self, arrays: Arrays) -> None:  # noqa: B027 - most algorithms need NumPy
        """Keep the members in these arrays, if the algorithm can. Call it before `ask`."""

    @abstractmethod
    def propose(self) -> Array:
        """Return a new array of candidates, which `ask` then clips to the unit cube."""

    def accept(self, candidates: Array, costs: Array) -> None:
        """Update the population, before `best` changes. By default the better point is kept."""
        self.replace(costs <= self.costs, candidates, costs)

    def replace(self, chosen: Array, candidates: Array, costs: Array) -> None:
        """Replace the members marked in `chosen` with their candidates."""
        self.positions[chosen] = candidates[chosen]
        np.copyto(self.costs, costs, where=chosen)

    def rank(self) -> None:
        """Sort the members from best to worst, keeping `population` of them."""
        order = self.costs.argsort(kind="stable")[: self.population]
        self.positions, self.costs = self.positions[order], self.costs[order]

    def absorb(self, candidates: Array, costs: Array, survivors: int | None = None) -> None:
        """Keep the best among the candidates and the first `survivors` members (default: all)."""
        self.positions = np.concatenate([self.positions[:survivors], candidates])
        self.costs = np.concatenate([self.costs[:survivors], costs])
        self.rank()

    def uniform(self, *shape: int) -> Array:
        """Draw uniform values from [0, 1)."""
        return self.random.random(shape, self.dtype)

    def normal(self, *shape: int) -> Array:
        return self.random.standard_normal(shape, self.dtype)

    def members(self, *shape: int) -> Array:
        """Draw indices of members, with replacement."""
        return (self.random.random(shape) * self.population).astype(np.intp)
