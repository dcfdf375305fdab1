"""Biogeography-based optimisation (Simon 2008), plain and with a momentum factor."""

import math
from dataclasses import dataclass

import numpy as np

from noctule.foundation.types import Array
from noctule.search.optimizer import Optimizer


@dataclass(eq=False)
class Biogeography(Optimizer):
    """Good habitats pass their values to poor ones by migration.

    A value a that receives b becomes a + momentum (b - a), so a momentum of 1 is plain migration.
    This rule is a reconstruction, because the equations of Sun et al. 2021 were not available.
    """

    momentum: float = 1.0
    mutation: float = 0.03
    elites: int = 2

    def prepare(self) -> None:
        count = self.population
        species = np.arange(count - 1, -1, -1)  # by rank, best first
        self.immigration = 1 - species / count
        self.roulette = np.cumsum(species) / species.sum()  # emigration rates are k / n
        # The steady-state probability of k species is binomial; unlikely counts mutate most.
        chances = np.array([math.comb(count, k) / math.comb(count, count // 2) for k in species])
        self.mutation_rates = max(self.mutation, 0.5 / self.dimensions) * (1 - chances)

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
