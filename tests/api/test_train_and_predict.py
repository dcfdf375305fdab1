import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from support import (
    QUICK,
    TINY_VIT,
    changed_sheet,
    read_sheet,
    save,
    save_dicom,
    texture,
    write_squares,
)

import noctule
from noctule import InputError
from noctule.foundation.checkpoint import Checkpoint
from noctule.networks import backbone

pytestmark = pytest.mark.usefixtures("tiny_weights")


def test_the_run_holds_what_the_design_promises(run, squares):
    assert {file.name for file in run.folder.glob("[!.]*")} == {
        "cases.jsonl",
        "model.safetensors",
        "metrics.json",
        "figures.json",
        "report.html",
        "recipe.toml",
        "predictions.csv",
    }
    rows = read_sheet(run.folder / "predictions.csv")
    metrics = json.loads((run.folder / "metrics.json").read_text())
    assert ",".join(rows[0]) == "path,patient,fold,label,predicted,p_clear,p_spot,ward"
    assert [(row["path"], row["patient"]) for row in rows] == [
        (row["path"], row["patient"]) for row in read_sheet(squares)
    ]
    labels, section = [row["label"] for row in rows], metrics["cross_validation"]
    assert (
        section["balanced_accuracy"]["value"]
        == balanced_accuracy_score(labels, [row["predicted"] for row in rows])
        > 0.9
    )
    assert section["auc"]["value"] == pytest.approx(
        roc_auc_score(labels, [float(row["p_spot"]) for row in rows])
    )
    assert section["per_patient"]["count"] == 24
    assert set(section["by_column"]) == {"ward"}
    assert "For 'spot', sensitivity" in repr(run)


def test_the_saved_recipe_repeats_the_run_from_the_cache(run, squares, tmp_path, monkeypatch):
    monkeypatch.setattr(backbone.Backbone, "maps", None)
    assert (
        noctule.train(squares, tmp_path, recipe=run.folder / "recipe.toml", folds=3).predictions
        == run.predictions
    )


def test_changed_pixels_or_settings_never_reuse_features(run, squares, tmp_path, monkeypatch):
    described, maps = [], backbone.Backbone.maps
    monkeypatch.setattr(
        backbone.Backbone,
        "maps",
        lambda self, images, layers: described.append(len(images)) or maps(self, images, layers),
    )
    shutil.copytree(squares.parent, tmp_path / "data")
    save(tmp_path / "data/images/0.png", texture(777))
    noctule.train(tmp_path / "data", tmp_path / "a", set=QUICK, folds=2)
    assert len(described) == 1  # one batch, for the one changed scan
    noctule.train(
        tmp_path / "data", tmp_path / "b", set={**QUICK, "backbones.0.spread": [1]}, folds=2
    )
    assert sum(described[1:]) >= 48


def test_repeats_use_other_folds(squares, tmp_path):
    rows = noctule.train(squares, tmp_path, set=QUICK, folds=2, repeats=2).predictions
    assert [row["repeat"] for row in rows] == [1] * 48 + [2] * 48
    assert [row["fold"] for row in rows[:48]] != [row["fold"] for row in rows[48:]]


def test_a_reloaded_model_predicts_as_it_did_in_training(squares, tmp_path):
    sheet = changed_sheet(
        squares,
        tmp_path / "labels.csv",
        lambda index, row: {"split": "test" if index >= 40 else "train"},
    )
    result = noctule.train(sheet, tmp_path / "run", set=QUICK, folds=2)
    test = result.predictions[-8:]
    alone = [
        noctule.load(result.folder / "model.safetensors").predict(row["path"])[0] for row in test
    ]
    assert [row["p_spot"] for row in alone] == pytest.approx(
        [row["p_spot"] for row in test], abs=1e-4
    )


def test_one_picture_in_any_format_gives_one_prediction(run, tmp_path):
    pixels = texture(5)
    pixels[20:34, 20:34] = 230
    save(tmp_path / "in/a.png", pixels)
    save(tmp_path / "in/b.BMP", np.dstack([pixels] * 3))
    save(tmp_path / "in/c.tif", pixels.astype(np.uint16) * 257)
    save_dicom(tmp_path / "in/d", 4095 - 16 * pixels.astype(np.uint16), "MONOCHROME1")
    rows = noctule.predict(run, tmp_path / "in", tmp_path / "out")
    assert [row["p_spot"] for row in rows] == pytest.approx(
        [rows.predictions[0]["p_spot"]] * 4, abs=2e-3
    )


def test_bad_scans_get_their_own_rows_and_strange_ones_a_flag(run, tmp_path):
    new = write_squares(tmp_path / "new", patients=6, seed=1).parent / "images"
    (new / "0.png").write_bytes(b"\x89PNG broken")
    save(new / "stripes.png", (np.indices((64, 64))[0] // 3 % 2 * 255).astype(np.uint8))
    result = noctule.predict(run, [new, tmp_path / "absent.png"], tmp_path / "out", explain=True)
    rows = read_sheet(tmp_path / "out/predictions.csv")
    assert [bool(row["error"]) for row in rows] == [True, *[False] * 12, True]
    assert len(result.failed) == 2
    assert [row["predicted"] for row in rows[1:12]] == [
        ("clear", "spot")[n // 2 % 2] for n in range(1, 12)
    ]
    assert rows[12]["unfamiliar"] == "1"
    assert sum(int(row["unfamiliar"]) for row in rows[1:12]) <= 2
    assert noctule.read_scan(tmp_path / "out" / rows[1]["heat_map"]).pixels.shape == (64, 64)


def test_a_threshold_for_a_sensitivity_comes_from_training(run, squares, tmp_path):
    rows = noctule.predict(run, squares, tmp_path / "a", sensitivity=0.9).predictions
    held_out = sorted(row["p_spot"] for row in run.predictions if row["label"] == "spot")
    assert rows[0]["threshold"] == held_out[1]
    assert all((row["predicted"] == "spot") == (row["p_spot"] >= row["threshold"]) for row in rows)
    with pytest.raises(InputError, match=r"at most 0\.96"):
        noctule.predict(run, squares, tmp_path / "b", sensitivity=0.99)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda i, row: {"label": "ill"}, {}, "at least two classes"),
        (lambda i, row: {} if i < 12 else None, {}, "'clear' has 3 patients.*--folds 3"),
        (lambda i, row: {"ward": row["label"]}, {"split_by": "ward"}, "no scan of 'clear' is left"),
        (lambda i, row: {}, {"split_by": "word"}, "Did you mean 'ward'"),
        (lambda i, row: {}, {"positive": "ill"}, "clear, spot"),
        (lambda i, row: {}, {"folds": 1}, "--folds is 1"),
        (lambda i, row: {}, {"device": "cuda:9"}, "no device"),
        (lambda i, row: {}, {"recipe": "defualt"}, "Did you mean 'default'"),
        (lambda i, row: {}, {"set": ["view.size=big"]}, "view.size = 'big'"),
        (lambda i, row: {}, {"set": ["view.sise=1"]}, "Did you mean 'view.size'"),
        (lambda i, row: {}, {"recipe": "microbleeds", "set": ()}, "no mask"),
        (
            lambda i, row: {},
            {"recipe": "probe", "set": ["backbone=hf-hub:some/one"]},
            "not a timm model name",
        ),
    ],
)
def test_bad_input_says_what_would_work_and_writes_nothing(
    change, options, message, squares, tmp_path
):
    with pytest.raises(InputError, match=message):
        noctule.train(
            changed_sheet(squares, tmp_path / "labels.csv", change),
            tmp_path / "run",
            **{"set": QUICK, **options},
        )
    assert not (tmp_path / "run").exists()


def test_weights_that_cannot_be_downloaded_can_be_supplied(squares, tmp_path, monkeypatch):
    import huggingface_hub

    def offline(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(
        InputError, match=r"(?s)resnet34\.tv_in1k/resolve/main.*NOCTULE_WEIGHTS=FOLDER"
    ):
        noctule.train(squares, tmp_path, recipe="probe", set={"backbone": "resnet34.tv_in1k"})


def test_other_weights_under_the_same_name_are_refused(
    run, squares, tiny_weights, tmp_path, monkeypatch
):
    weights = load_file(tiny_weights / f"{TINY_VIT}.safetensors")
    save_file(
        {name: array * 1.01 for name, array in weights.items()},
        tmp_path / f"{TINY_VIT}.safetensors",
    )
    monkeypatch.setenv("NOCTULE_WEIGHTS", str(tmp_path))
    with pytest.raises(InputError, match="trained on other weights"):
        noctule.predict(run, squares, tmp_path / "out")


def test_files_that_are_no_model_of_this_version(run, tmp_path):
    torch.save({"a": 1}, tmp_path / "pickle")
    save_file({"a": torch.ones(1)}, tmp_path / "foreign")
    saved = Checkpoint.load(run.folder / "model.safetensors")
    Checkpoint(saved.state, {**saved.metadata, "format_version": 99}).save(tmp_path / "newer")
    for name, message in {
        "pickle": "not a Noctule model",
        "foreign": "not a Noctule model",
        "newer": "upgrade",
        "absent": "no model",
    }.items():
        with pytest.raises(InputError, match=message):
            noctule.load(tmp_path / name)


def test_nothing_of_the_user_is_overwritten_unasked_or_removed_at_all(run, squares, tmp_path):
    (tmp_path / "predictions.csv").write_text("mine")
    (tmp_path / "notes.txt").write_text("mine")
    for call in (
        lambda: noctule.train(squares, tmp_path, set=QUICK),
        lambda: noctule.predict(run, squares, tmp_path),
    ):
        with pytest.raises(InputError, match="--overwrite"):
            call()
    assert (tmp_path / "predictions.csv").read_text() == "mine"
    noctule.predict(run, squares, tmp_path, overwrite=True, explain=True)
    noctule.predict(run, squares, tmp_path, overwrite=True)
    assert {file.name for file in tmp_path.rglob("[!.]*.*")} == {
        "notes.txt",
        "predictions.csv",
        "report.html",
        "cases.jsonl",
    }
    with pytest.raises(InputError, match="holds a trained run"):
        noctule.predict(run, squares, run.folder, overwrite=True)


def test_slips_of_spelling_get_a_suggestion(squares, tmp_path):
    with pytest.raises(InputError, match=r"Did you mean 'attention\.epochs'"):
        noctule.train(squares, tmp_path / "run", set=["epoch=3"])
    sheet = changed_sheet(
        squares, tmp_path / "a.csv", lambda at, row: {} if at else {"label": "cler"}
    )
    assert noctule.check(sheet).problems[-1].endswith("Is it 'clear', misspelt?")


def test_personal_details_reach_no_output(run, squares, tmp_path):
    details = {"Name (last, first)": "Qx, Zy", "Pt initials": "Q.Z", "SSN": "98-65", "ward": "east"}
    rows = [row | details | {"path": squares.parent / row["path"]} for row in read_sheet(squares)]
    noctule.predict(run, rows[:2], tmp_path / "out")
    for name in ("predictions.csv", "cases.jsonl"):
        text = (tmp_path / "out" / name).read_text("utf-8")
        assert [cell for cell in details.values() if cell in text] == ["east"]
