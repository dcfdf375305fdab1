"""A kernel ELM for a few numbers or categories: clinical columns, or a region's measurements."""

from collections.abc import Mapping

import torch
from torch import Tensor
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


def category_code(text: str) -> int:
    """Return a number for a category, so that neither features nor models hold its text."""
    return (xxh3_64_intdigest(text.encode(errors="replace")) >> 1) if text else UNKNOWN_CATEGORY


class Tabular:
    """Fits and scores as a recipe does. Each feature is a block with a searched weight.

    A float feature holds numbers, and an integer feature holds a `category_code`. Unknown values
    and categories that training lacked are replaced by the training mean.
    """

    def embedding(self, features: Features) -> Mapping[str, Tensor]:
        return {name: block[0] for name, block in features.items()}

    def fit(self, training: CaseTraining) -> FittedClassifier:
        scans, device = training.features, training.runtime.hardware.device
        columns = {
            name: torch.stack([scan[name] for scan in scans]).to(device) for name in scans[0]
        }
        seen = {
            name: column[column != UNKNOWN_CATEGORY].unique()
            for name, column in columns.items()
            if not column.is_floating_point()
        }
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
    blocks = {name: column[:, 0] for name, column in columns.items()}
    for name, categories in seen.items():
        # The further column keeps a block from being empty if no category is known.
        matches = torch.nn.functional.pad((blocks[name] == categories).float(), (0, 1))
        blocks[name] = matches.where(matches.sum(1, keepdim=True) > 0, torch.nan)
    return blocks


def _impute(blocks: Features, means: State) -> dict[str, Tensor]:
    return {name: block.where(block.isfinite(), means[name]) for name, block in blocks.items()}
