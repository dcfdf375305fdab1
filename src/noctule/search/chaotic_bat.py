"""Bats with a chaotic term in their flight. Equation numbers are those of Lu et al. 2020."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from noctule.foundation.aliases import Array
from noctule.search.bat import Bat

CUBIC_LIMIT = 2 / 3**0.5  # the cubic map diverges beyond it


def gauss_map(unit: Array) -> Array:
    """Eq. 16, less its long-run mean so that the bats do not drift upward."""
    inverse = 1 / np.maximum(unit, 2.0**-30)  # a whole number at 0, which Eq. 16 maps to 0
    return np.asarray(inverse - np.floor(inverse) - float(1 / np.log(2) - 1))


def logistic_map(unit: Array) -> Array:
    """Eq. 17 with r = 4, less its long-run mean."""
    return np.asarray(4 * unit * (1 - unit) - 0.5)


def cubic_map(unit: Array) -> Array:
    """Eq. 18 on its own domain, and back in widths of the unit cube."""
    value = (2 * unit - 1) * CUBIC_LIMIT
    return np.asarray(3 * value * (1 - value * value) / (2 * CUBIC_LIMIT))


@dataclass(eq=False)
class ChaoticBat(Bat):
    """The bat algorithm with Eq. 20 for its flight."""

    chaotic_map: Callable[[Array], Array] = gauss_map
    chaos_weight: float = 0.3

    def fly(self) -> Array:
        flown = super().fly()
        # Bats that walk this generation never use their flight.
        flying = ~self.walking
        flown[flying] += self.chaos_weight * self.chaotic_map(self.positions[flying])
        return flown
