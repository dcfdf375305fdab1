"""What a model says about one case, in a form that is the same for every task."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from noctule.foundation.checkpoint import State
from noctule.foundation.types import Array, Row

FILES = "files"


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's output for one case.

    Attributes:
        cells: its cells in predictions.csv.
        arrays: what metrics and figures need besides those cells.
        tables: its rows in any further CSV files, by file name.
        files: the content of any files of its own, such as a mask, by relative path.
    """

    cells: Row
    arrays: Mapping[str, Array] = field(default_factory=dict)
    tables: Mapping[str, list[Row]] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)

    def in_subfolder(self, name: str) -> Prediction:
        """Move the files one folder down, and change the cells that name them."""
        moved = {path: path.replace("/", f"/{name}/", 1) for path in self.files}
        return replace(
            self,
            cells={column: moved.get(cell, cell) for column, cell in self.cells.items()},
            files={moved[path]: content for path, content in self.files.items()},
        )


def pack_predictions(predictions: Sequence[Prediction]) -> tuple[State, list[Row]]:
    """Return the predictions as tensors and JSON values, for a checkpoint.

    Arrays of one name are joined, because thousands of small tensors are slow to save.
    """
    parts, entries = defaultdict(list), []
    for each in predictions:
        for name, array in each.arrays.items():
            parts[name].append(array.ravel())
        parts[FILES].append(np.frombuffer(b"".join(each.files.values()), np.uint8))
        shapes = {name: array.shape for name, array in each.arrays.items()}
        sizes = {path: len(content) for path, content in each.files.items()}
        entries.append({"cells": each.cells, "tables": each.tables, "shapes": shapes, FILES: sizes})
    return {name: torch.from_numpy(np.concatenate(each)) for name, each in parts.items()}, entries


def unpack_predictions(state: State, entries: Sequence[Row]) -> list[Prediction]:
    """Undo `pack_predictions`."""
    remaining = {name: tensor.numpy() for name, tensor in state.items()}

    def take(name: str, shape: Sequence[int]) -> Array:
        size, values = math.prod(shape), remaining[name]
        remaining[name] = values[size:]
        return values[:size].reshape(shape)

    return [
        Prediction(
            entry["cells"],
            {name: take(name, shape) for name, shape in entry["shapes"].items()},
            entry["tables"],
            {path: take(FILES, [size]).tobytes() for path, size in entry[FILES].items()},
        )
        for entry in entries
    ]
