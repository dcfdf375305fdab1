"""Shuffled frog leaping (Eusuff and Lansey 2003).

Equation numbers refer to the multiple sclerosis paper.
"""

from dataclasses import dataclass

import numpy as np

from noctule.foundation.types import Array
from noctule.search.optimizer import Optimizer


@dataclass(eq=False)
class FrogLeaping(Optimizer):
    """A poor frog leaps towards a good one, then towards the best, then restarts at random.

    The memeplexes run in parallel: `ask` returns one frog for each that has not yet improved.
    """

    population: int = 50
    memeplexes: int = 5
    submemeplex: int = 3
    local_steps: int = 5
    longest_leap: float = 1.0
    overshoot: float = 2.0  # with the paper's 1, leaps never leave the initial convex hull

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
        """Draw a submemeplex from each memeplex, and return their worst and their best frogs."""
        size = self.population // self.memeplexes
        if self.steps % self.local_steps == 0:  # shuffle: deal out the sorted frogs in turn
            dealt = self.costs.argsort(kind="stable")[: size * self.memeplexes]
            self.members_of = dealt.reshape(size, self.memeplexes).T
        self.steps += 1
        each = np.arange(self.memeplexes)
        ranked = self.members_of[each[:, None], self.costs[self.members_of].argsort(kind="stable")]
        # Taking the smallest keys draws without replacement, with Eq. 17's triangular weights.
        keys = -np.log1p(-self.uniform(self.memeplexes, size)) / np.arange(size, 0, -1)
        drawn = keys.argsort()[:, : self.submemeplex]
        return ranked[each, drawn.max(axis=1)], ranked[each, drawn.min(axis=1)]
