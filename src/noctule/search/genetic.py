"""A real-coded genetic algorithm: tournaments, blend crossover, Gaussian mutation."""

from dataclasses import dataclass

import numpy as np

from noctule.foundation.aliases import Array
from noctule.search.optimizer import Optimizer


@dataclass(eq=False)
class Genetic(Optimizer):
    """The best of parents and children survive. About one gene of each child mutates."""

    blend: float = 0.5
    mutation_width: float = 0.1

    def propose(self) -> Array:
        first, second = self.members(2, 2, self.population)
        mother, father = self.positions[
            np.where(self.costs[first] <= self.costs[second], first, second)
        ]
        share, mutate = self.uniform(2, self.population, self.dimensions)
        children: Array = mother + ((1 + 2 * self.blend) * share - self.blend) * (father - mother)
        mutated = mutate < min(0.5, 1 / self.dimensions)
        children[mutated] += self.mutation_width * self.normal(int(np.count_nonzero(mutated)))
        return children

    def accept(self, candidates: Array, costs: Array) -> None:
        self.absorb(candidates, costs)
