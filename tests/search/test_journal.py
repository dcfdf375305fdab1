"""A search that is interrupted at any point resumes to the same result."""

import numpy as np
import pytest

from noctule.search import OPTIMIZERS, minimize
from noctule.search.searcher import with_journal


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_journal_cut_at_any_byte_resumes(name, tmp_path):
    evaluated, file = [], tmp_path / "journal"

    def cost(x):
        evaluated.append(len(x))
        return np.select([x[:, 0] > 0.8, x[:, 0] < -0.8], [np.nan, np.inf], (x**2).sum(1))

    def search(cost):
        return minimize(cost, [(-1, 1)] * 3, name, 205)

    unbroken, generations = search(with_journal(cost, file)), len(evaluated)
    whole = file.read_bytes()
    for length in (0, len(whole), *np.random.default_rng(0).integers(len(whole), size=5)):
        file.write_bytes(whole[:length])
        evaluated.clear()
        resumed = search(with_journal(cost, file))
        assert len(evaluated) == generations - whole[:length].count(b"\n")
        np.testing.assert_array_equal(resumed.history, unbroken.history)
        np.testing.assert_array_equal(resumed.x, search(cost).x)
        assert file.read_bytes() == whole
