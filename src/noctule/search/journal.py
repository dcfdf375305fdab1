"""Resuming a search. With its seed, the costs so far are all that an optimiser's state holds."""

from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from noctule.foundation.aliases import Array
from noctule.foundation.checksums import checked_line, read_checked_lines
from noctule.foundation.writing import write_whole

Cost = Callable[[Array], ArrayLike]


def journalled(cost: Cost, file: Path) -> Cost:
    """`cost`, which first replays the generations in `file`, and then adds a line for each."""
    earlier = deque(read_checked_lines(file))
    write_whole(file, "".join(map(checked_line, earlier)))

    def replay_or_evaluate(candidates: Array) -> ArrayLike:
        if earlier:
            return np.array(earlier.popleft())
        costs = np.asarray(cost(candidates), float)
        with file.open("a", encoding="ascii", newline="") as journal:
            journal.write(checked_line(costs.tolist()))
        return costs

    return replay_or_evaluate
