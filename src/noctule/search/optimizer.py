"""The ask/tell interface. An algorithm adds only its update rule."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array

SMALLEST_POPULATION = 4


@dataclass(eq=False)
class Optimizer(ABC):
    """Minimises over the unit cube, a whole population at a time.

    Attributes:
        positions: (population, dimensions); drawn at random, and free to edit before `ask`.
        costs: (population,); infinite until told.
        best, best_cost: the best candidate told so far.
        generation: how many times `tell` has been called.
    """

    dimensions: int
    random: np.random.Generator
    population: int = 20

    def __post_init__(self) -> None:
        if self.population < SMALLEST_POPULATION:
            raise InputError(
                f"population is {self.population}; it must be {SMALLEST_POPULATION} or more."
            )
        # A search over a network's weights is bound by memory traffic, not by precision.
        self.dtype = np.float32 if self.dimensions > 10_000 else np.float64
        self.positions = self.uniform(self.population, self.dimensions)
        self.costs: Array = np.full(self.population, np.inf)
        self.best: Array = self.positions[0].copy()
        self.best_cost = np.inf
        self.generation = 0
        self.prepare()

    def ask(self) -> Array:
        """The next candidates, (candidates, dimensions), each value in [0, 1]."""
        proposed = self.propose() if self.generation else self.positions
        self._asked: Array = proposed.clip(0, 1, out=proposed)
        return self._asked

    def tell(self, costs: Array) -> None:
        """Take the costs of the candidates last asked for. NaN and infinity count as worst."""
        costs = np.where(np.isfinite(costs), costs, np.inf)
        winner = costs.argmin()
        best, best_cost = self.best, self.best_cost
        if costs[winner] < best_cost:
            best, best_cost = self._asked[winner].copy(), float(costs[winner])
        if self.generation:
            self.accept(self._asked, costs)
        else:
            self.costs = costs
        self.best, self.best_cost = best, best_cost
        self.generation += 1

    def prepare(self) -> None:  # noqa: B027 - most algorithms keep no further state
        """Set up the algorithm's own state."""

    @abstractmethod
    def propose(self) -> Array:
        """A new array of candidates. `ask` clips it to the cube."""

    def accept(self, candidates: Array, costs: Array) -> None:
        """Update the population; `best` is still the old one. By default the better survives."""
        self.replace(costs <= self.costs, candidates, costs)

    def replace(self, chosen: Array, candidates: Array, costs: Array) -> None:
        """Move the members marked in `chosen` to their candidates."""
        np.copyto(self.positions, candidates, where=chosen[:, None])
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
        """Draws from [0, 1)."""
        return self.random.random(shape, self.dtype)

    def normal(self, *shape: int) -> Array:
        """Standard normal draws."""
        return self.random.standard_normal(shape, self.dtype)

    def members(self, *shape: int) -> Array:
        """Indices of members, drawn with replacement."""
        return (self.random.random(shape) * self.population).astype(np.intp)
