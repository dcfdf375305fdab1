import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from noctule import InputError
from noctule.cohort.case import Case
from noctule.cohort.clinical import describe_clinical, with_clinical_read
from noctule.cohort.values import category_of, read_numbers, read_yes_or_no, unit_of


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
    values, faults = read_numbers(cells, bounds=True, unit=unit_of(cells))
    assert not faults
    np.testing.assert_allclose(values, expected)


@pytest.mark.parametrize(
    ("cell", "fault"),
    [
        ("1,234", "decimal or mark thousands"),
        ("6 months", "another unit"),
        ("40-50", "not a number"),
        ("6O", "not a number"),
        ("10\u00b2", "not a number"),
        ("4a", "not a number"),
        ("none", "not a number"),
        ("120/80", "not a number"),
        ("1.2.2020", "not a number"),
        ("1e999", "not a number"),
    ],
)
def test_an_ambiguous_number_is_a_fault(cell, fault):
    faults = read_numbers(["3 years", "4 years", cell], bounds=True, unit="years")[1]
    assert list(faults) == [2]
    assert fault in faults[2]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_any_float_is_read_back_exactly(numbers):
    assert read_numbers([*map(repr, numbers)], bounds=False) == (numbers, {})


def test_spellings_of_a_category():
    groups = [["F", "f", "Female", "woman "], ["M", "MALE"], ["yes", "Y", "1", "1.0", "TRUE"]]
    assert [len({*map(category_of, group)}) for group in groups] == [1, 1, 1]
    assert len({category_of(group[0]) for group in groups}) == 3


def test_a_stray_unit_is_a_fault_unless_the_heading_names_it():
    cells = [*map(str, range(61, 69)), "70 y", "6 months"]
    for heading, faults in (("Age", [9]), ("follow-up (months)", [8]), ("size", [8, 9])):
        assert [
            *read_numbers(cells, bounds=True, unit=unit_of(cells), heading=heading)[1]
        ] == faults


def test_a_point_may_mark_thousands_only_beside_decimal_commas():
    assert read_numbers(["1.234", "2.5"], bounds=True) == ([1.234, 2.5], {})
    assert [*read_numbers(["1.234", "1.234,5"], bounds=True)[1]] == [0]


@pytest.mark.parametrize(("other", "dash"), [("+", 0), ("yes", 0), ("no", np.nan)])
def test_a_dash_means_no_unless_no_is_written_out(other, dash):
    np.testing.assert_equal(read_yes_or_no(["1", other, "-"], {})[0][2], dash)


def clinical(cells, trained_on=None):
    old, new = (
        [Case("", {}, clinical=(c,), line=2) for c in each] for each in (trained_on or cells, cells)
    )
    return [case.clinical[0] for case in with_clinical_read(new, "x", describe_clinical(old, "x"))]


def test_signs_and_stages_are_categories():
    assert clinical(["+", "-", "\u2013", ""]) == ["1", "-", "-", ""]
    assert clinical([*"0123456", "4a", "4B"]) == [*"0123456", "4a", "4b"]


def test_a_few_plain_numbers_are_numbers_in_any_notation():
    assert clinical(["1.25e+01", "3,5", ">90"]) == ["12.5", "3.5", "90.0"]


def test_units_must_agree_within_a_column_and_with_training():
    with pytest.raises(InputError, match="another unit"):
        clinical([f"{n} {'mc'[n % 2]}m" for n in range(36)])
    with pytest.raises(InputError, match=r"'0\.5 cm' has another unit than 'mm'"):
        clinical(["0.5 cm"], [f"{n} mm" for n in range(9)])
