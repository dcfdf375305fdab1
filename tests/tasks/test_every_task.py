"""What must hold for every kind of target."""

import json
from functools import cache

import numpy as np
import onnxruntime
import pytest
from lifelines.utils import concordance_index
from sklearn import metrics
from studies import SETTINGS, TARGET_COLUMNS, TASKS, skill, write_study
from support import TINY_RESNET, read_sheet

import noctule
from noctule.scans.views import prepare_views

every_task = pytest.mark.parametrize("task", TASKS)
# Inputs are stacked alike for all targets that are fitted as one number.
every_encoding = pytest.mark.parametrize("task", ["classification", "multilabel", "survival"])
COLUMNS = {
    "classification": ["label", "predicted", "p_ill", "p_well"],
    "ordinal": ["label", "predicted", "p_0", "p_1", "p_2", "p_3"],
    "regression": ["label", "predicted", "low", "high"],
    "multilabel": [f"{k}_{name}" for name in ("above", "far") for k in ("label", "predicted", "p")],
    "survival": ["time", "label", "risk", "risk_group"],
}
OUTPUT = {
    "classification": "p_ill",
    "ordinal": "p_0",
    "regression": "high",
    "multilabel": "p_above",
    "survival": "risk",
}
GOOD = 0.8


@pytest.fixture(scope="module")
def rows(tmp_path_factory, tiny_weights):
    return write_study(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def new_rows(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("new"), seed=1, patients=60)


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    def train(task, rows, **options):
        out = tmp_path_factory.mktemp(task)
        return noctule.train(rows, out, set=SETTINGS, split_by="part", **TASKS[task], **options)

    return train


@pytest.fixture(scope="module")
def plain(train, rows):
    return cache(lambda task: train(task, rows))


def column(run, name, kind=float):
    return np.array(
        [kind(row[name] or "nan") for row in read_sheet(run.folder / "predictions.csv")]
    )


def reference_metrics(task, run):
    if task == "survival":
        times, events, risks = (column(run, name) for name in ("time", "label", "risk"))
        return {"concordance": concordance_index(times, -risks, events)}
    if task == "multilabel":
        pairs = [(column(run, f"label_{n}"), column(run, f"p_{n}")) for n in ("above", "far")]
        return {"auc": np.mean([metrics.roc_auc_score(y[y == y], p[y == y]) for y, p in pairs])}
    kind = str if task == "classification" else float
    truth, predicted = column(run, "label", kind), column(run, "predicted", kind)
    if task == "classification":
        return {"balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted)}
    error = {"mean_absolute_error": metrics.mean_absolute_error(truth, predicted)}
    if task == "ordinal":
        kappa = metrics.cohen_kappa_score(truth, predicted, weights="quadratic")
        return error | {"quadratic_kappa": kappa}
    errors = predicted - truth
    return error | {
        "r2": metrics.r2_score(truth, predicted),
        "upper_limit": errors.mean() + 1.96 * errors.std(ddof=1),
        "coverage": np.mean((column(run, "low") <= truth) & (truth <= column(run, "high"))),
    }


@every_task
def test_it_learns_and_its_metrics_are_those_of_its_predictions(task, plain):
    run = plain(task)
    summary = run.metrics["cross_validation"]
    assert run.metrics["task"] == task
    assert skill(summary) > GOOD
    header = list(run.predictions[0])
    assert header[: 3 + len(COLUMNS[task])] == ["path", "patient", "fold", *COLUMNS[task]]
    assert header[-3:] == ["marker", "noise", "part"]
    for key, value in reference_metrics(task, run).items():
        assert summary[key]["value"] == pytest.approx(value, abs=1e-5)
        assert summary[key]["low"] < value < summary[key]["high"]
    page = run.report.read_bytes()
    assert b"image/svg" in page
    assert noctule.report(run).read_bytes() == page


@every_task
def test_shuffled_targets_score_at_chance(task, rows, train):
    donors = np.random.default_rng(4).permutation(rows)
    shuffled = [r | {k: d[k] for k in TARGET_COLUMNS} for r, d in zip(rows, donors, strict=True)]
    run = train(task, shuffled, clinical="marker")
    assert 0.37 < skill(run.metrics["cross_validation"]) < 0.6
    assert "not clearly above guessing" in repr(run)


@every_task
def test_nothing_of_other_held_out_rows_reaches_a_prediction(task, rows, train):
    def changed(number, row):
        if row["part"] != "a":
            return row
        row = row | {key: rows[number - 1][key] for key in TARGET_COLUMNS}
        row |= {"volume": 10 * row["volume"], "months": 10 * row["months"]}
        return row | {"marker": 1e4 * number, "sex": "x"} if number % 2 else row

    sexed = [row | {"sex": "FM"[number % 2]} for number, row in enumerate(rows)]
    before, after = (
        column(train(task, each, clinical=["marker", "sex"]), OUTPUT[task])
        for each in (sexed, [changed(number, row) for number, row in enumerate(sexed)])
    )
    np.testing.assert_array_equal(before[::6], after[::6])
    assert (before[1::3] != after[1::3]).any()


@every_encoding
def test_a_noise_column_and_a_noise_image_cost_almost_nothing(task, rows, train, plain):
    noisy = train(task, rows, path_column=["path", "other"], clinical="noise")
    summary, without = noisy.metrics["cross_validation"], plain(task).metrics["cross_validation"]
    assert skill(summary) > skill(without) - 0.01
    assert skill(summary["inputs"]["path alone"]) == pytest.approx(skill(without), abs=0.02)


@pytest.mark.parametrize(
    ("options", "holder", "rest"),
    [
        ({"path_column": ["other", "path"]}, "path alone", "other alone"),
        ({"path_column": "other", "clinical": "marker"}, "Clinical columns alone", "Images alone"),
    ],
)
@every_encoding
def test_a_target_that_only_one_input_holds_is_found(task, rows, train, options, holder, rest):
    summary = train(task, rows, **options).metrics["cross_validation"]
    assert min(skill(summary), skill(summary["inputs"][holder])) > GOOD
    assert skill(summary["inputs"][rest]) < 0.62
    for gain in (each["gain"] for each in summary["inputs"][rest].values()):
        assert gain["low"] * gain["high"] > 0


@every_task
def test_evaluate_predict_and_onnx_agree(task, plain, new_rows, tmp_path):
    run = plain(task)
    evaluated = noctule.evaluate(run, new_rows, tmp_path / "evaluated")
    assert skill(evaluated.metrics["external"]) > GOOD
    paths = [row["path"] for row in new_rows]
    predicted = noctule.predict(run, paths, tmp_path / "predicted", explain=True)
    values = column(predicted, OUTPUT[task])
    np.testing.assert_allclose(values, column(evaluated, OUTPUT[task]), atol=1e-3)
    assert (predicted.folder / predicted.predictions[0]["heat_map"]).is_file()
    if task == "classification":  # it is exported with every recipe elsewhere
        return
    session = onnxruntime.InferenceSession(noctule.export(run, tmp_path / "m.onnx").read_bytes())
    view = noctule.load(run).recipe.view
    pixels = np.concatenate([prepare_views(noctule.read_scan(path), view).images for path in paths])
    name = "probabilities" if OUTPUT[task].startswith("p_") else OUTPUT[task]
    (outputs,) = session.run([name], {"pixels": pixels.repeat(3, 1).astype(np.float32)})
    np.testing.assert_allclose(outputs.reshape(len(paths), -1)[:, 0], values, atol=0.02)
    if task == "multilabel":
        findings = session.get_modelmeta().custom_metadata_map["findings"]
        assert json.loads(findings) == ["above", "far"]


@every_encoding
def test_the_peers_can_be_compared(task, rows, tmp_path):
    settings = {"size": 48, "backbone": TINY_RESNET}
    recipes = ["probe", "finetune:epochs=1,inner_share=0.2"]
    run = noctule.compare(rows, tmp_path, recipe=recipes, set=settings, folds=2, **TASKS[task])
    probe, tuned = (each["cross_validation"] for each in run.metrics["recipes"])
    key, (difference,) = run.metrics["measure"]["key"], run.metrics["differences"]
    assert skill(probe) > GOOD
    assert difference["value"] == pytest.approx(tuned[key]["value"] - probe[key]["value"])
