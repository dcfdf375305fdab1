"""A kernel ELM over several blocks of features, each with a searched weight of its own."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from noctule.elm.kernels import SEARCH_ROWS, squared_distances
from noctule.elm.preprocessing import Targets, fit_scaling, standardise
from noctule.elm.readout import kernel_readout
from noctule.foundation.checkpoint import State, nest, unnest
from noctule.foundation.types import Array
from noctule.search import SearchResult
from noctule.search.searcher import Searcher

START_WIDTH = 0.6  # shared among the blocks
START_RIDGE = 0.2
TILE_ROWS = 256
REACH = 50.0  # each value is searched within this factor of its start


@dataclass(frozen=True, eq=False)
class FittedBlocks:
    """`out_of_fold` has each training row's exact score without its own patient."""

    state: State
    out_of_fold: Tensor
    values: Mapping[str, float]
    search: SearchResult


def fit_blocks(
    blocks: dict[str, Tensor],
    start: Mapping[str, float],
    targets: Targets,
    searcher: Searcher,
) -> FittedBlocks:
    """Fit exp(-sum of weight x mean squared difference), tuned on leave-one-patient-out error.

    `blocks` is emptied, to make room for the kernel.
    """
    scalings, centres = {}, {}
    for name in list(blocks):
        scalings[name] = fit_scaling(blocks[name])
        # Rounded now to what the model file holds, so that a reloaded model is this very one.
        centres[name] = standardise(scalings[name], blocks.pop(name)).half()
    rows = targets.sample(SEARCH_ROWS, searcher.seed, hard_limit=2 * SEARCH_ROWS)
    sampled = targets.take(rows)
    distances = torch.zeros(len(centres), len(rows), len(rows), device=rows.device)
    for into, each in zip(distances, centres.values(), strict=True):
        _add_distances(into, each[rows], 1.0)

    def cost(values: Array) -> float:
        weights = torch.from_numpy(values[:-1]).to(distances)
        kernel = torch.tensordot(-weights, distances, 1).exp_()
        return float(sampled.squared_error(kernel_readout(kernel, sampled, values[-1]).out_of_fold))

    shares = np.array([start[name] for name in centres])
    first = np.r_[START_WIDTH * shares / shares.sum(), START_RIDGE]
    bounds = np.outer(first, [1 / REACH, REACH])
    result = searcher.run(
        lambda batch: [cost(values) for values in batch], bounds, first, kinds="log"
    )
    values = dict(zip([*centres, "ridge"], result.x.tolist(), strict=True))
    exponent = torch.zeros(len(targets.labels), len(targets.labels), device=distances.device)
    for name, each in centres.items():
        _add_distances(exponent, each, -values[name])
    readout = kernel_readout(exponent.exp_(), targets, values["ridge"])
    parts = {
        name: {**scalings[name], "centres": centres[name], "weight": torch.tensor([values[name]])}
        for name in centres
    }
    return FittedBlocks(
        {**nest(**parts), "dual": readout.weights}, readout.out_of_fold, values, result
    )


class BlockScorer:
    """Scores new rows, given as the same named blocks."""

    def __init__(self, state: State) -> None:
        self.dual = state["dual"]
        self.parts = {
            name: unnest(state, name)
            for name in sorted({key.split("/")[0] for key in state} - {"dual"})
        }
        for each in self.parts.values():
            each["centres"] = each["centres"].float()
            each["lengths"] = each["centres"].square().sum(1)

    def __call__(self, blocks: Mapping[str, Tensor]) -> Tensor:
        """(rows, classes)."""
        terms = []
        for name, each in self.parts.items():
            rows = standardise(each, blocks[name])
            distances = squared_distances(rows, each["centres"], each["lengths"])
            terms.append(distances * (each["weight"] / rows.shape[1]))
        return torch.stack(terms).sum(0).neg().exp() @ self.dual


def _add_distances(total: Tensor, centres: Tensor, weight: float) -> None:
    """Add weight x mean squared difference of each pair, computing only one triangle."""
    rows, scale = centres.float(), weight / centres.shape[1]
    lengths = rows.square().sum(1)
    for start in range(0, len(rows), TILE_ROWS):
        tile, end = rows[start : start + TILE_ROWS], start + TILE_ROWS
        strip = squared_distances(tile, rows[:end], lengths[:end]).mul_(scale)
        total[start:end, :end] += strip
        total[:start, start:end] += strip[:, :start].T
