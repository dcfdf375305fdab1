import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from noctule.cohort.values import category_of, read_numbers


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2", "-0,25", ",5"], [1.5, 2, -0.25, 0.5]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1.234,5", "1 200", "1'300"], [1234.5, 1200, 1300]),
        ([">90", "90+", "< 0.1", "\u226565"], [90, 90, 0.1, 65]),
        (["64 y", "71 years", "045Y", "3"], [64, 71, 45, 3]),
        (["\u22123", "1E-3", "\uff11\uff12"], [-3, 0.001, 12]),
        (["n/a", "NA", "", "?", "-", "#N/A", "Unknown"], [np.nan] * 7),
    ],
)
def test_numbers_as_people_type_them(cells, expected):
    values, faults = read_numbers(cells, bounds=True)
    assert not faults
    np.testing.assert_allclose(values, expected)


@pytest.mark.parametrize(
    ("cell", "fault"),
    [
        ("1,234", "decimal or mark thousands"),
        ("6 months", "another unit"),
        ("40-50", "not a number"),
        ("120/80", "not a number"),
        ("1.2.2020", "not a number"),
        ("1e999", "not a number"),
    ],
)
def test_an_ambiguous_number_is_a_fault(cell, fault):
    faults = read_numbers(["3 years", "4 years", cell], bounds=True)[1]
    assert list(faults) == [2]
    assert fault in faults[2]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_any_float_is_read_back_exactly(numbers):
    assert read_numbers([*map(repr, numbers)], bounds=False) == (numbers, {})


def test_spellings_of_a_category():
    groups = [["F", "f", "Female", "woman "], ["M", "MALE"], ["yes", "Y", "1", "1.0", "TRUE"]]
    assert [len({*map(category_of, group)}) for group in groups] == [1, 1, 1]
    assert len({category_of(group[0]) for group in groups}) == 3
