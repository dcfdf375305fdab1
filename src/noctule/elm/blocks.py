"""A kernel ELM on several blocks of features, with a searched weight for each block."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from noctule.elm.kernels import search_rows, squared_distances
from noctule.elm.preprocessing import Targets, fit_scaling, standardise
from noctule.elm.readout import kernel_readout
from noctule.foundation.checkpoint import State, nest, unnest
from noctule.foundation.types import Array
from noctule.search import SearchResult
from noctule.search.searcher import Searcher

START_WIDTH = 0.6  # the sum of the blocks' weights at the start of the search
SEARCH_FACTOR = 50.0  # each value is searched within this factor of its start
TILE_ROWS = 256  # distances are computed for this many rows at a time, to limit memory


@dataclass(frozen=True, eq=False)
class FittedBlocks:
    """A fitted model. `out_of_fold` has each training row's exact leave-one-patient-out score."""

    state: State
    out_of_fold: Tensor
    values: Mapping[str, float]
    search: SearchResult


def fit_blocks(
    blocks: dict[str, Tensor],
    start: Mapping[str, float],
    targets: Targets,
    searcher: Searcher,
    *,
    ridge: float,
    prior: float,
) -> FittedBlocks:
    """Fit an ELM with the kernel exp(-sum over blocks of weight x mean squared difference).

    The weights and the ridge are tuned on leave-one-patient-out error. `blocks` is emptied to free
    memory for the kernel.

    Args:
        ridge: where its search starts.
        prior: the precision of a log-normal prior that holds each value near its start.
    """
    scalings, centres = {}, {}
    for name in list(blocks):
        scalings[name] = fit_scaling(blocks[name])
        # Round to the model file's precision now, so that a reloaded model is identical.
        centres[name] = standardise(scalings[name], blocks.pop(name)).half()
    rows = search_rows(targets, searcher.seed)
    sampled = targets.take(rows)
    distances = torch.zeros(len(centres), len(rows), len(rows), device=rows.device)
    for total, block in zip(distances, centres.values(), strict=True):
        _add_distances(total, block[rows], 1.0)

    def kernel_of(values: Array) -> Tensor:
        return torch.exp_(
            torch.tensordot(-torch.from_numpy(values[:-1]).to(distances), distances, 1)
        )

    def cost(values: Array) -> float:
        scores = kernel_readout(kernel_of(values), sampled, values[-1]).out_of_fold
        error = sampled.squared_error(scores)
        return float(error) * math.exp(
            prior * np.square(np.log(values / initial)).sum() / len(rows)
        )

    shares = np.array([start[name] for name in centres])
    initial = np.r_[START_WIDTH * shares / shares.sum(), ridge]
    bounds = np.outer(initial, [1 / SEARCH_FACTOR, SEARCH_FACTOR])
    result = searcher.run(
        lambda batch: [cost(values) for values in batch], bounds, initial, kinds="log"
    )
    values = dict(zip([*centres, "ridge"], result.x.tolist(), strict=True))
    if len(rows) == (count := len(targets.labels)):
        kernel = kernel_of(result.x)
    else:
        exponent = distances.new_zeros(count, count)
        for name, block in centres.items():
            _add_distances(exponent, block, -values[name])
        kernel = exponent.exp_()
    readout = kernel_readout(kernel, targets, values["ridge"])
    # The search shares one solve among all outputs. Now each leaves out its own unknown rows.
    for known, columns in targets.known_parts():
        own = kernel_readout(kernel[known][:, known], targets.take(known), values["ridge"])
        readout.weights[:, columns] = 0
        for whole, part in ((readout.weights, own.weights), (readout.out_of_fold, own.out_of_fold)):
            whole[known[:, None] & columns] = part[:, columns].flatten()
    parts = {
        name: {
            **scalings[name],
            "centres": centres[name],
            "weight": kernel.new_tensor([values[name]]),
        }
        for name in centres
    }
    state = {**nest(**parts), "dual": readout.weights}
    return FittedBlocks(state, readout.out_of_fold, values, result)


class BlockScorer:
    """A fitted block model, prepared for scoring new rows."""

    def __init__(self, state: State) -> None:
        self.dual = state["dual"]
        self.parts = {
            name: unnest(state, name)
            for name in sorted({key.split("/")[0] for key in state} - {"dual"})
        }
        for part in self.parts.values():
            part["centres"] = part["centres"].float()
            part["lengths"] = part["centres"].square().sum(1)

    def __call__(self, blocks: Mapping[str, Tensor]) -> Tensor:
        """Return the scores (rows, classes) for blocks with the same names as in training."""
        terms = []
        for name, part in self.parts.items():
            rows = standardise(part, blocks[name])
            distances = squared_distances(rows, part["centres"], part["lengths"])
            terms.append(distances * (part["weight"] / rows.shape[1]))
        return torch.stack(terms).sum(0).neg().exp() @ self.dual


def _add_distances(total: Tensor, centres: Tensor, weight: float) -> None:
    """Add weight x mean squared difference for all pairs of rows, computing only one triangle."""
    rows, scale = centres.float(), weight / centres.shape[1]
    lengths = rows.square().sum(1)
    for start in range(0, len(rows), TILE_ROWS):
        tile, end = rows[start : start + TILE_ROWS], start + TILE_ROWS
        strip = squared_distances(tile, rows[:end], lengths[:end]).mul_(scale)
        total[start:end, :end] += strip
        total[:start, start:end] += strip[:, :start].T
