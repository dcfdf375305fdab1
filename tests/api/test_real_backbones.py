"""The few tests that download the default recipe's pretrained weights."""

from contextlib import redirect_stdout
from functools import partial
from io import StringIO

import numpy as np
import pytest
from support import read_sheet, save_nifti, write_sheet

import noctule
from noctule.cli import main
from noctule.cohort.phantoms import head, lesion, write_phantoms
from noctule.runs.model import Model


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(StringIO()) as output:
        patch.setattr("noctule.api.demo.write_phantoms", partial(write_phantoms, patients=36))
        patch.setattr(
            "noctule.api.demo.train", partial(noctule.train, folds=2, set={"least_steps": 100})
        )
        assert main(["demo", "--out", str(folder)]) == 0
    return folder, output.getvalue()


def test_the_demo_learns_and_says_where_the_report_is(demo):
    folder, output = demo
    assert "synthetic" in output
    assert f"Report: {folder / 'run' / 'report.html'}" in output
    rows = read_sheet(folder / "run/predictions.csv")
    assert np.mean([row["label"] == row["predicted"] for row in rows]) > 0.75
    assert main(["demo", "--out", str(folder)]) == 2


@pytest.mark.parametrize("quick", ["bfloat16", "int8"])
def test_the_answers_hold_in_any_precision(quick, demo, tmp_path):
    model = noctule.load(demo[0] / "run")
    new = write_phantoms(tmp_path, patients=12, scans_each=1, seed=1)
    exact, reduced = (
        Model(
            model.recipe.model_copy(update={"precision": precision}),
            model.backbones,
            model.state,
            model.metadata,
        ).predict(new)
        for precision in ("float32", quick)
    )
    before, after = (
        np.array([[row[f"p_{name}"] for name in model.classes] for row in rows])
        for rows in (exact, reduced)
    )
    # A lesion at the limit of detection can tip either way; every clear answer must stand.
    clear = np.maximum(before, after).max(axis=1) > 0.9
    assert clear.mean() >= 0.5
    assert 0 < abs(before - after)[clear].max() < 0.03


def test_one_small_lesion_decides_a_volume_and_its_slices_are_named(tmp_path):
    random, rows, places = np.random.default_rng(0), [], {}
    for patient in range(48):
        values, deep = head((64, 64, 24), random)
        if patient % 2:
            distance = lesion(deep, 2.5, random)
            values += 0.4 * np.exp(-(distance**4))
            places[str(patient)] = np.unravel_index(distance.argmin(), distance.shape)[2]
        save_nifti(
            tmp_path / f"{patient}.nii",
            values + random.normal(0, 0.02, values.shape),
            np.diag([2, 2, 2, 1]),
        )
        rows.append(
            {
                "path": f"{patient}.nii",
                "label": ("clear", "lesion")[patient % 2],
                "patient": patient,
            }
        )
    settings = {"size": 112, "slice_mm": 6, "least_steps": 100}
    result = noctule.train(
        write_sheet(tmp_path / "labels.csv", rows), tmp_path / "run", folds=3, set=settings
    )
    assert result.metrics["cross_validation"]["balanced_accuracy"]["value"] > 0.85
    found = [row for row in result.predictions if row["label"] == row["predicted"] == "lesion"]
    assert (
        np.mean(
            [
                abs(int(row["deciding_slices"].split()[0]) - places[row["patient"]]) <= 3
                for row in found
            ]
        )
        > 0.85
    )
