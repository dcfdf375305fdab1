"""Shuffled frog leaping (Eusuff and Lansey 2003). Equation numbers are the MS paper's."""

from dataclasses import dataclass

import numpy as np

from noctule.foundation.types import Array
from noctule.search.optimizer import Optimizer


@dataclass(eq=False)
class FrogLeaping(Optimizer):
    """In each memeplex a poor frog leaps at a good one, then at the best, then starts afresh.

    The memeplexes work side by side: one `ask` has a frog for each that has not yet improved.
    """

    population: int = 50
    memeplexes: int = 5
    submemeplex: int = 3
    local_steps: int = 5
    longest_leap: float = 1.0
    overshoot: float = 2.0  # ours: at 1, as printed, frogs never leave their first hull

    def prepare(self) -> None:
        self.memeplexes = max(1, min(self.memeplexes, self.population // self.submemeplex))
        self.steps = self.attempt = 0

    def propose(self) -> Array:
        if self.attempt == 0:
            self.leapers, leaders = self._choose_frogs()
            target = self.positions[leaders]
        elif self.attempt == 1:
            target = self.best
        else:
            return self.uniform(len(self.leapers), self.dimensions)
        start = self.positions[self.leapers]
        leap = self.overshoot * self.uniform(*start.shape) * (target - start)
        return np.asarray(start + leap.clip(-self.longest_leap, self.longest_leap))  # Eqs. 18, 19

    def accept(self, candidates: Array, costs: Array) -> None:
        settled = (costs < self.costs[self.leapers]) | (self.attempt == 2)
        self.positions[self.leapers[settled]] = candidates[settled]
        self.costs[self.leapers[settled]] = costs[settled]
        self.leapers = self.leapers[~settled]
        self.attempt = self.attempt + 1 if len(self.leapers) else 0

    def _choose_frogs(self) -> tuple[Array, Array]:
        """The worst and the best frog of a submemeplex of each memeplex."""
        size = self.population // self.memeplexes
        if self.steps % self.local_steps == 0:  # shuffle: deal the sorted frogs round the table
            dealt = self.costs.argsort(kind="stable")[: size * self.memeplexes]
            self.members_of = dealt.reshape(size, self.memeplexes).T
        self.steps += 1
        each = np.arange(self.memeplexes)
        ranked = self.members_of[each[:, None], self.costs[self.members_of].argsort(kind="stable")]
        # Eq. 17's triangular weights; the smallest keys are a draw without replacement.
        keys = -np.log1p(-self.uniform(self.memeplexes, size)) / np.arange(size, 0, -1)
        drawn = keys.argsort()[:, : self.submemeplex]
        return ranked[each, drawn.max(axis=1)], ranked[each, drawn.min(axis=1)]
