"""The block kernel, which is built in tiles, against a plain solve."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from noctule.elm.blocks import TILE_ROWS, fit_blocks
from noctule.elm.preprocessing import Targets
from noctule.search.searcher import Searcher, SearchSettings


@pytest.mark.parametrize("rows", [20, TILE_ROWS, TILE_ROWS + 1, 2 * TILE_ROWS + 77])
def test_the_dual_weights_are_those_of_the_whole_kernel(rows):
    random = torch.Generator().manual_seed(rows)
    blocks = {name: torch.randn(rows, n, generator=random) for name, n in (("a", 7), ("b", 30))}
    targets = Targets.balanced(torch.arange(rows) % 3, torch.arange(rows), 3, torch.device("cpu"))
    searcher = Searcher(SearchSettings(optimizer="none", evaluations=1, population=4), 0)
    fitted = fit_blocks(dict(blocks), {"a": 1.0, "b": 2.0}, targets, searcher, ridge=0.2, prior=0)
    centres = {name: fitted.state[f"{name}/centres"].double().numpy() for name in blocks}
    exponent = sum(
        fitted.values[name] * cdist(each, each, "sqeuclidean") / each.shape[1]
        for name, each in centres.items()
    )
    ridge = np.diag(fitted.values["ridge"] / targets.weights.numpy())
    expected = np.linalg.solve(np.exp(-exponent) + ridge, targets.values.numpy())
    np.testing.assert_allclose(fitted.state["dual"], expected, atol=2e-3)
