"""Random search: the control that every other optimiser has to beat."""

from noctule.foundation.aliases import Array
from noctule.search.optimizer import Optimizer


class RandomSearch(Optimizer):
    """Every candidate is drawn afresh."""

    def propose(self) -> Array:
        return self.uniform(self.population, self.dimensions)
