"""A kernel ELM for a few numbers or categories: clinical columns, or a region's measurements."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

import torch
from torch import Tensor
from torch.nn.functional import pad
from xxhash import xxh3_64_intdigest

from noctule.elm.blocks import BlockScorer, fit_blocks
from noctule.features.extraction import Features
from noctule.foundation.checkpoint import State, nest, unnest
from noctule.networks.runtime import Runtime
from noctule.recipes.classifiers.base import CaseTraining, FittedClassifier, Scorer, Scores
from noctule.search.searcher import Searcher, SearchSettings

SEARCH = SearchSettings(optimizer="bat", evaluations=96, population=8)
# A few numbers leave more unexplained than an image does, and a free search overfits them.
RIDGE, PRIOR = 1.0, 1.0
UNKNOWN_CATEGORY = 0
CODE = ".code"
FAR_DEVIATIONS = 3.0  # beyond the most extreme training value; the kernel has faded by then


def category_code(text: str) -> int:
    """Return a number for a category, so that neither features nor models hold its text."""
    return (xxh3_64_intdigest(text.encode(errors="replace")) >> 1) if text else UNKNOWN_CATEGORY


def cell_features(name: str, text: str) -> dict[str, Tensor]:
    """Return a cell both as a number and as a category, so that each fold can choose for itself."""
    number = math.nan
    with suppress(ValueError):
        number = float(text)
    return {name: torch.tensor([[number]]), name + CODE: torch.tensor([[category_code(text)]])}


def strange_cells(state: State, name: str, cells: Sequence[str]) -> list[int]:
    """Return the rows with a category that training lacked, or a number far from all of its own."""
    rows = [row for row, cell in enumerate(cells) if cell]
    if (seen := state.get(f"seen/{name}")) is not None:
        codes = set(seen.tolist())
        return [row for row in rows if category_code(cells[row]) not in codes]
    if not rows or not (block := unnest(state, f"kernel/{name}")):
        return []
    numbers = torch.cat([cell_features(name, cells[row])[name] for row in rows])
    deviations = ((numbers - block["mean"]) * block["factor"]).abs()
    is_near = deviations <= block["centres"].abs().max() + FAR_DEVIATIONS
    return [row for row, near in zip(rows, is_near[:, 0].tolist(), strict=True) if not near]


class Tabular:
    """Fits and scores as a recipe does. Each feature is a block with a searched weight.

    A column from `cell_features` holds categories if any of its training cells is not a number.
    Unknown values and categories that training lacked are replaced by the training mean.
    """

    def embedding(self, features: Features) -> Mapping[str, Tensor]:
        return {name: block[0] for name, block in features.items()}

    def fit(self, training: CaseTraining) -> FittedClassifier:
        scans, device = training.features, training.runtime.hardware.device
        columns = {
            name: torch.stack([scan[name] for scan in scans]).to(device) for name in scans[0]
        }
        seen = {}
        for name in (name for name in columns if name + CODE in columns):
            is_known = columns[name + CODE] != UNKNOWN_CATEGORY
            if columns[name][is_known].isnan().any():
                seen[name] = columns[name + CODE][is_known].unique()
        means = {
            name: each.nanmean(0).nan_to_num() for name, each in _encode(columns, seen).items()
        }
        blocks = _impute(_encode(columns, seen), means)
        searcher = Searcher(SEARCH, training.seed)
        fitted = fit_blocks(
            blocks,
            dict.fromkeys(blocks, 1.0),
            training.device_targets(),
            searcher,
            ridge=RIDGE,
            prior=PRIOR,
        )
        return FittedClassifier(
            nest(kernel=fitted.state, seen=seen, means=means), fitted.out_of_fold
        )

    def scorer(self, state: State, runtime: Runtime, *, explain: bool) -> Scorer:
        kernel = BlockScorer(unnest(state, "kernel"))
        seen, means = unnest(state, "seen"), unnest(state, "means")

        def score(batch: Features) -> Scores:
            blocks = _impute(_encode(batch, seen), means)
            return Scores(kernel(blocks), torch.cat(list(blocks.values()), dim=1))

        return score


def _encode(columns: Features, seen: State) -> dict[str, Tensor]:
    """Return each block as (cases, width), with categories one-hot and NaN for unknown."""
    blocks = {name: column[:, 0] for name, column in columns.items() if CODE not in name}
    for name, categories in seen.items():
        # The further column keeps a block from being empty if no category is known.
        matches = pad((columns[name + CODE][:, 0] == categories).float(), (0, 1))
        blocks[name] = matches.where(matches.sum(1, keepdim=True) > 0, torch.nan)
    return blocks


def _impute(blocks: Features, means: State) -> dict[str, Tensor]:
    return {name: block.where(block.isfinite(), means[name]) for name, block in blocks.items()}
