"""Resuming a search. With its seed, the costs so far are all that an optimiser's state holds."""

import json
from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from noctule.foundation.aliases import Array
from noctule.foundation.writing import write_whole

Cost = Callable[[Array], ArrayLike]


def journalled(cost: Cost, file: Path) -> Cost:
    """`cost`, which first replays the generations in `file`, and then adds a line for each."""
    written = file.read_text("ascii") if file.exists() else ""
    whole = written[: written.rfind("\n") + 1]  # an interruption may have cut the last line short
    write_whole(file, whole)
    earlier = deque(whole.splitlines())

    def replay_or_evaluate(candidates: Array) -> ArrayLike:
        if earlier:
            return np.array(json.loads(earlier.popleft()))
        costs = np.asarray(cost(candidates), float)
        with file.open("a", encoding="ascii") as journal:
            journal.write(json.dumps(costs.tolist()) + "\n")
        return costs

    return replay_or_evaluate
