"""Ant colony optimisation for continuous domains (Socha and Dorigo 2008)."""

from dataclasses import dataclass

import numpy as np

from noctule.foundation.aliases import Array
from noctule.search.optimizer import Optimizer


@dataclass(eq=False)
class AntColony(Optimizer):
    """For each coordinate an ant picks a member of the ranked archive and samples around it."""

    locality: float = 0.3
    evaporation: float = 0.8

    def prepare(self) -> None:
        ranks = np.arange(self.population)
        weights = np.exp(-0.5 * (ranks / (self.locality * self.population)) ** 2)
        self.roulette = np.cumsum(weights)[:-1] / weights.sum()

    def propose(self) -> Array:
        if self.generation == 1:
            self.rank()
        guides = self.roulette.searchsorted(self.uniform(self.population, self.dimensions))
        centres = self.positions[guides, np.arange(self.dimensions)]
        distances = abs(centres[:, None] - self.positions).sum(axis=1)
        widths = self.evaporation / (self.population - 1) * distances
        return np.asarray(centres + widths * self.normal(*centres.shape))

    def accept(self, candidates: Array, costs: Array) -> None:
        self.absorb(candidates, costs)
