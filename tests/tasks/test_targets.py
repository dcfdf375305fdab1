"""Choosing the task, and reading each kind of target."""

import numpy as np
import pytest
from studies import SETTINGS, write_study

import noctule
from noctule import InputError
from noctule.cohort.cohort import load_cohort
from noctule.options import Layout
from noctule.tasks import target_kind
from noctule.tasks.targets import choose_task


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return [row["path"] for row in write_study(tmp_path_factory.mktemp("study"), patients=45)]


def read(paths, columns, task=None, **layout):
    """The task, the metadata and each case's values, for columns whose cells repeat."""
    rows = [
        {"path": path, **{name: cells[number % len(cells)] for name, cells in columns.items()}}
        for number, path in enumerate(paths)
    ]
    cohort = load_cohort(rows, Layout(**layout))
    kind = target_kind(name := choose_task(cohort, task, None))
    metadata = kind.metadata_of(cohort)
    return name, metadata, np.array([c.target.values for c in kind.read(cohort, metadata).cases])


@pytest.mark.parametrize(
    ("cells", "task"),
    [
        (["a", "b", "c"], "classification"),
        ([0, 1], "classification"),
        (["1 glioma", "2 cyst", "3 abscess"], "classification"),
        ([1, 2, 3], "classification"),
        (range(45), "regression"),
        ([f"{n},5 kg" for n in range(45)], "regression"),
    ],
)
def test_a_plain_task_is_inferred(paths, cells, task):
    assert read(paths, {"label": cells})[0] == task


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("grade", range(5)),
        ("label", [0.5, 1.5, 2.5]),
        ("grade", [0, 1, 2, "other"]),
        ("size", [f"{n} mm" for n in range(12)]),
    ],
)
def test_a_few_numbers_stop_and_name_the_option(paths, heading, cells):
    with pytest.raises(InputError, match="--task ordinal for grades"):
        read(paths, {heading: cells}, label_column=heading)


@pytest.mark.parametrize(
    "grades",
    [
        ["2", "9", "10"],
        ["-1", "0", "1,5"],
        ["G1", "G2", "G3"],
        ["<10mm", "10-20mm", ">20mm"],
        ["0", ".5", "1"],
        ["2-", "2", "2+"],
        ["3+4", "4+3", "3+5"],
        ["Stage 2", "Stage 2b", "Stage 3"],
        ["None", "Mild", "Moderate", "Severe"],
        ["low", "intermediate", "high"],
        ["WHO II", "WHO IV", "WHO IX"],
    ],
)
def test_grades_are_put_in_their_own_order(paths, grades):
    assert read(paths, {"label": grades[::-1]}, "ordinal")[1]["classes"] == grades


def test_findings_are_yes_no_or_unknown(paths):
    columns = {"a": ["yes", "No", "", "n/a"], "b": ["1.0", "FALSE", "+", "0"]}
    task, _, values = read(paths, columns, label_column=["a", "b"])
    assert task == "multilabel"
    np.testing.assert_array_equal(values[:4], [[1, 1], [0, 0], [np.nan, 1], [np.nan, 0]])


TIME = {"time_column": "t"}


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"label": [*range(44), "high"]}, {}, "row 45, label: 'high' is not a number"),
        ({"label": [*range(44), ">90"]}, {}, "row 45, label: '>90' is only a bound"),
        ({"label": [*range(44), "n/a"]}, {}, "row 45, label: 'n/a' is not a number"),
        ({"label": ["cat", "dog"]}, {"task": "ordinal"}, "order of the grades"),
        ({"label": ["I", "II", "X"]}, {"task": "ordinal"}, "order of the grades"),
        ({"label": ["1 year", "2 months"]}, {"task": "ordinal"}, "order of the grades"),
        ({"censored": [0, 1], "t": [3]}, TIME | {"label_column": "censored"}, "no event occurred"),
        ({"label": range(45)}, {"task": "ordinal"}, "--task regression"),
        ({"label": [0, 1]}, {"task": "survival"}, "--time-column"),
        ({"label": [0, 1]}, {"task": "regresion"}, "regression"),
        ({"a": [0, 1], "b": [0, 2]}, {"label_column": ["a", "b"]}, "row 2, b: '2' is neither"),
        ({"label": [0, 1], "t": [3, 4, -1]}, TIME, "row 3, t: the time -1 is negative"),
        ({"label": [0, 1], "t": [3, "2020-01-02"]}, TIME, "row 2, t: '2020-01-02' is not a"),
        ({"label": [0, 1], "t": [3, ""]}, TIME, "row 2, t: the cell is blank"),
        ({"label": [1, 2], "t": [3]}, TIME, "row 2, label: '2' is not an event"),
        ({"label": ["alive"], "t": [3, 4]}, TIME, "'label' has no events"),
    ],
)
def test_a_bad_target_is_named(paths, columns, options, message):
    with pytest.raises(InputError, match=message):
        read(paths, columns, **options)


@pytest.mark.usefixtures("tiny_weights")
def test_intervals_cover_nine_in_ten_new_patients_at_any_scale(tmp_path):
    old, new = (
        [
            row | {"label": 1e6 + row["volume"] / 1e3}
            for row in write_study(tmp_path / name, seed, n)
        ]
        for name, seed, n in (("old", 0, 200), ("new", 1, 300))
    )
    run = noctule.train(old, tmp_path / "run", set=SETTINGS, folds=2)
    external = noctule.evaluate(run, new, tmp_path / "out").metrics["external"]
    assert 0.85 < external["coverage"]["value"] < 0.95
    assert external["r2"]["value"] > 0.6


@pytest.mark.usefixtures("tiny_weights")
def test_a_blank_finding_is_unknown_and_not_absent(tmp_path):
    """Most scans with the finding are left blank. Read as absent, they would reverse the model."""
    rows = write_study(tmp_path, patients=120)
    hidden = [row["above"] == 1 and row["volume"] > 128 for row in rows]
    rows = [row | {"above": ""} if hide else row for row, hide in zip(rows, hidden, strict=True)]
    run = noctule.train(
        rows, tmp_path / "run", label_column=["above", "far"], set=SETTINGS, folds=3
    )
    guessed = [row for row in run.predictions if row["label_above"] == ""]
    assert np.mean([row["predicted_above"] for row in guessed]) > 0.8
    assert run.metrics["cross_validation"]["per_finding"]["above"]["known"] == 120 - sum(hidden)


def test_check_names_one_bad_measurement_and_no_classes(paths):
    audit = noctule.check([{"path": p, "label": n or "high"} for n, p in enumerate(paths)])
    assert "row 1, label: 'high' is not a number" in audit.problems[0]
    assert not audit.classes
