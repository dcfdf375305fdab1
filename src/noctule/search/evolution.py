"""Differential evolution, and biogeography-based optimisation (Simon 2008).

The MS paper describes its adaptive differential evolution only in words, so the equations are ours.
"""

import math
from dataclasses import dataclass

import numpy as np

from noctule.foundation.types import Array
from noctule.search.optimizer import Optimizer


@dataclass(eq=False)
class DifferentialEvolution(Optimizer):
    """Current-to-elite mutation, with a factor that shrinks as the mean cost nears the best."""

    smallest_factor: float = 0.7
    largest_factor: float = 0.9
    elite_share: float = 0.25

    def prepare(self) -> None:
        self.widest_gap = 0.0

    def propose(self) -> Array:
        count, positions = self.population, self.positions
        finite = self.costs[self.costs < np.inf]
        gap = max(float(finite.sum() / len(finite) - self.best_cost), 0) if len(finite) else 0.0
        self.widest_gap = max(self.widest_gap, gap)
        spread = gap / self.widest_gap if self.widest_gap else 1.0
        factor = self.smallest_factor + (self.largest_factor - self.smallest_factor) * spread
        elite, first, offset, forced, rates = self.uniform(5, count)
        elites = self.costs.argsort()[(elite * self.elite_share * count).astype(np.intp)]
        one = (first * count).astype(np.intp)
        other = (one + 1 + (offset * (count - 1)).astype(np.intp)) % count
        moves = factor * (positions[elites] - positions + positions[one] - positions[other])
        # Each member draws its own crossover rate, and always takes at least one coordinate.
        crossed = self.uniform(count, self.dimensions) < rates[:, None]
        crossed[np.arange(count), (forced * self.dimensions).astype(np.intp)] = True
        return np.asarray(positions + moves * crossed)


@dataclass(eq=False)
class Biogeography(Optimizer):
    """Good habitats pass their values to poor ones by migration.

    A value a that receives b becomes a + momentum (b - a), so a momentum of 1 is plain migration.
    This rule is a reconstruction, because the equations of Sun et al. 2021 were not available.
    `mutation` is the highest rate for a value. By default it is 0.03, or more with few dimensions.
    """

    momentum: float = 1.0
    mutation: float | None = None
    elites: int = 2

    def prepare(self) -> None:
        count = self.population
        species = np.arange(count - 1, -1, -1)  # by rank, best first
        self.immigration = 1 - species / count
        self.roulette = np.cumsum(species) / species.sum()  # emigration rates are k / n
        # The steady-state probability of k species is binomial; unlikely counts mutate most.
        chances = np.array([math.comb(count, k) / math.comb(count, count // 2) for k in species])
        highest = max(0.03, 0.5 / self.dimensions) if self.mutation is None else self.mutation
        self.mutation_rates = highest * (1 - chances)

    def propose(self) -> Array:
        if self.generation == 1:
            self.rank()
        migrate, donor, mutate = self.uniform(3, self.population, self.dimensions)
        donated = self.positions[self.roulette.searchsorted(donor), np.arange(self.dimensions)]
        moved = (1 - self.momentum) * self.positions + self.momentum * donated
        candidates = np.where(migrate < self.immigration[:, None], moved, self.positions)
        mutated = mutate < self.mutation_rates[:, None]
        candidates[mutated] = self.uniform(int(np.count_nonzero(mutated)))
        return candidates

    def accept(self, candidates: Array, costs: Array) -> None:
        self.absorb(candidates, costs, self.elites)
