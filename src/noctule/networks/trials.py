"""Trying architectures cheaply: none twice, and a poor one only until that shows."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from noctule.foundation.checksums import checked_line, read_checked_lines
from noctule.foundation.writing import write_whole
from noctule.networks.architectures import Genome

Curve = list[float]
"""The validation loss after each epoch."""


def is_poor(curve: Curve, bars: Sequence[float]) -> bool:
    """Whether the last epoch's loss lies above that epoch's bar."""
    return len(curve) <= len(bars) and not curve[-1] <= bars[len(curve) - 1]


@dataclass
class Trials:
    """The costs of genomes, a generation at a time.

    Attributes:
        train: trains each (genome, bars) until `is_poor` or the last epoch, and gives the curves.
        journal: keeps curves for a resumed run, or for another search on the same patients.
    """

    train: Callable[[list[tuple[Genome, list[float]]]], Iterable[Curve]]
    epochs: int
    journal: Path | None
    curves: dict[Genome, Curve] = field(default_factory=dict)

    def costs(self, genomes: Sequence[Genome | None]) -> list[float]:
        """Each genome's last validation loss. None, an impossible one, costs infinity."""
        bars = self._bars()
        kept: dict[str, Curve] = next(read_checked_lines(self.journal), {}) if self.journal else {}
        new = [genome for genome in dict.fromkeys(genomes) if genome and genome not in self.curves]
        untried = [genome for genome in new if not self._cut(kept.get(repr(genome), []), bars)]
        for genome, curve in zip(
            untried, self.train([(genome, bars) for genome in untried]), strict=True
        ):
            kept[repr(genome)] = curve
            if self.journal:
                write_whole(self.journal, checked_line(kept))
        self.curves |= {genome: self._cut(kept[repr(genome)], bars) for genome in new}
        return [self.curves[genome][-1] if genome else math.inf for genome in genomes]

    def _bars(self) -> list[float]:
        """The median loss of earlier generations, at each epoch after the first third.

        Earlier generations only, so that the order in which workers finish changes nothing.
        """
        bars = []
        for epoch in range(1, self.epochs):
            losses = [curve[epoch - 1] for curve in self.curves.values() if len(curve) >= epoch]
            bars.append(
                median(losses) if len(losses) >= 3 and 3 * epoch >= self.epochs else math.inf
            )
        return bars

    def _cut(self, curve: Curve, bars: Sequence[float]) -> Curve:
        """The curve as these bars would have ended it; empty if it would have run longer."""
        ends = (n for n in range(1, len(curve) + 1) if n == self.epochs or is_poor(curve[:n], bars))
        return curve[: next(ends, 0)]
