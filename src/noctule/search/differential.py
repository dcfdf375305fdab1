"""The multiple sclerosis paper's adaptive differential evolution, with equations of our own."""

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
