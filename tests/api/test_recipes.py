"""Each classifier from training to its saved model, its heat maps and its export; and `compare`."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from support import BRIEF, QUICK, QUICK_NETWORK, TINY_RESNET, TINY_VIT, save_nifti, write_squares

import noctule
from noctule import InputError
from noctule.networks import training
from noctule.networks.backbone import Backbone
from noctule.networks.runtime import Weights
from noctule.recipes.catalogue import build_recipe, load_recipe, recipe_summaries
from noctule.recipes.classifiers import finetune
from noctule.scans.views import prepare_views

pytestmark = pytest.mark.usefixtures("tiny_weights")

SETTINGS = {
    "thorough": QUICK
    | {
        "backbones": [
            *QUICK["backbones"],
            {"name": TINY_RESNET, "scale": 0.75, "attention": [1, 2]},
        ]
    },
    "probe": {"backbone": TINY_RESNET, "size": 64},
    "finetune": {**QUICK_NETWORK, "epochs": 14},
    "rbebt": {**QUICK_NETWORK, "evaluations": 40, "hidden_nodes": 30},
    "ms-sfla-kelm": {"size": 64, "selection.evaluations": 40, "tuning.evaluations": 70},
    "bcnnc": {
        "size": 32,
        "epochs": 25,
        "trial_epochs": 3,
        "evaluations": 8,
        "population": 4,
        "batch_size": 8,
        "augment": False,
        "learning_rate": 0.004,
    },
}


@pytest.mark.parametrize("name", recipe_summaries())
def test_every_recipe_loads_and_survives_its_own_file(name, tmp_path):
    recipe = load_recipe(name)
    (tmp_path / "recipe.toml").write_text(recipe.toml(), "utf-16")
    assert load_recipe(tmp_path / "recipe.toml") == recipe
    assert build_recipe(recipe.model_dump(mode="json")).toml() == recipe.toml()  # as if stored


def test_a_default_in_a_class_is_that_of_the_recipes_files():
    view = load_recipe("default").view
    # The class keeps the value with which older models were trained.
    assert view.model_dump() == type(view)(ct_crops=True).model_dump()


def test_a_backbone_without_inner_layers_is_refused():
    with pytest.raises(InputError, match="does not give its inner layers"):
        Backbone("alexnet", None, 64).maps(torch.zeros(1, 3, 64, 64), [0])


@pytest.mark.parametrize("name", SETTINGS)
def test_trains_predicts_and_exports(name, squares, tmp_path):
    settings = SETTINGS[name] | ({} if name == "ms-sfla-kelm" else {"precision": "float32"})
    result = noctule.train(squares, tmp_path / "run", recipe=name, set=settings, folds=2)
    new = write_squares(tmp_path / "new", patients=6, seed=1)
    rows = noctule.predict(
        result, new, tmp_path / "out", explain=name != "ms-sfla-kelm"
    ).predictions
    assert (
        np.mean([row["predicted"] == ("clear", "spot")[int(row["patient"]) % 2] for row in rows])
        > 0.8
    )
    if name == "ms-sfla-kelm":
        assert "csFCM clusters" in result.report.read_text("utf-8")
        with pytest.raises(InputError, match="cannot be exported: its clustering"):
            noctule.export(result, tmp_path / "model.onnx")
        return
    assert "Where the model looked" in result.report.read_text("utf-8")
    content = noctule.export(result, tmp_path / "model.onnx").read_bytes()
    assert b"site-packages" not in content
    session, view = onnxruntime.InferenceSession(content), noctule.load(result).recipe.view
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["clear", "spot"]
    pixels = np.concatenate(
        [prepare_views(noctule.read_scan(new.parent / row["path"]), view).images for row in rows]
    )
    for count in (1, 5):
        probabilities, _ = session.run(
            None, {"pixels": pixels[:count].repeat(3, axis=1).astype(np.float32)}
        )
        np.testing.assert_allclose(
            probabilities[:, 1], [row["p_spot"] for row in rows[:count]], atol=1e-3
        )


@pytest.mark.parametrize("backbone", ["alexnet", "resnet50", "mobilenetv2_100", "vgg11", TINY_VIT])
def test_other_kinds_of_backbone_take_the_head(backbone):
    from noctule.foundation.hardware import choose_hardware
    from noctule.networks.training import HeadedNetwork

    body = Backbone(backbone, None, 96)
    network = HeadedNetwork(body, load_recipe("rbebt").head(body.width, 3)).eval()
    logits, pooled, maps = network.predict(
        torch.rand(2, 3, 96, 96), choose_hardware("cpu"), explain=True
    )
    assert (logits.shape, pooled.shape, maps.shape[:3]) == ((2, 3), (2, body.width), (2, 3, 1))


def test_compare_shares_folds_and_networks_and_adds_controls(squares, tmp_path, monkeypatch):
    trained = []
    monkeypatch.setattr(
        finetune, "train_network", lambda *given: trained.append(training.train_network(*given))
    )
    variants = ["rbebt", "rbebt:classifier=network,hidden_nodes=7"]
    result = noctule.compare(
        squares,
        tmp_path,
        recipe=variants,
        set={**SETTINGS["rbebt"], "epochs": 1},
        folds=2,
        controls=True,
    )
    assert len(trained) == 3
    pairs = [(each["recipe"], each["against"]) for each in result.metrics["differences"]]
    assert pairs[:3] == [
        ("rbebt, no search", "rbebt"),
        ("rbebt, random search", "rbebt"),
        (variants[1], "rbebt"),
    ]
    folds = {
        tuple(line.split(",")[2] for line in file.read_text().splitlines())
        for file in tmp_path.glob("*/predictions.csv")
    }
    assert len(folds) == 1
    assert noctule.load(tmp_path / "4-rbebt").recipe.elm.hidden_nodes == 7
    assert "the noise" in result.report.read_text("utf-8")


def test_a_fine_tuned_model_needs_no_pretrained_weights(squares, tmp_path, monkeypatch):
    run = noctule.train(squares, tmp_path, recipe="finetune", set=BRIEF["finetune"], folds=2)
    expected = noctule.load(run).predict(squares)
    monkeypatch.delattr(Weights, "find")
    assert noctule.load(run).predict(squares) == expected


def test_compare_needs_two_recipes_of_one_kind(squares, tmp_path):
    for recipes, message in ((["probe"], "two or more"), (["probe", "microbleeds"], "one kind")):
        with pytest.raises(InputError, match=message):
            noctule.compare(squares, tmp_path, recipe=recipes)


def test_settings_leave_the_caller_values_alone():
    backbones = [{"name": TINY_VIT, "spread": [0]}]
    recipe = load_recipe("default", {"backbones": backbones, "backbones.0.spread": [1]})
    assert (recipe.backbones[0].spread, backbones[0]["spread"]) == ((1,), [0])


@pytest.mark.parametrize(
    ("shape", "mm", "given", "size"),
    [
        ((40, 40, 9), 0.7, {}, 112),
        ((40, 40, 9), 0.7, {"view.size": 64}, 64),
        ((60, 60, 9), 2, {}, 224),
        ((160, 40, 9), 0.1, {}, 224),
    ],
    ids=["crops", "a size is given", "a coarse head", "a small animal"],
)
def test_small_crops_get_a_small_view(shape, mm, given, size, tmp_path):
    random, rows = np.random.default_rng(0), []
    for patient in range(8):
        save_nifti(tmp_path / f"{patient}.nii", random.random(shape), np.diag([mm, mm, mm, 1]))
        rows.append({"path": tmp_path / f"{patient}.nii", "label": patient % 2, "patient": patient})
    settings = {"backbones": QUICK["backbones"], "least_steps": 2, "epochs": 1, "most_slices": 2}
    run = noctule.train(rows, tmp_path / "run", folds=2, set=settings | given)
    assert noctule.load(run).recipe.view.size == size
    assert ("small crops" in " ".join(run.metrics["notices"])) == (size != 224)
