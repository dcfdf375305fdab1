"""Models of every format open, and give the answers that they gave when they were made.

Run this file as a script, with the names of recipes or tasks, to store models of the current
format. They learn from synthetic scans.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from studies import TASKS, write_study
from support import BRIEF, BRIEF_FINDERS, write_squares

import noctule
from noctule.cohort.phantoms import write_lesions
from noctule.runs.folder import FORMAT_VERSION, MODEL_FILE

STORED = Path(__file__).parent / "stored"
REGION = np.pad(np.ones((30, 30)), 17)
INPUTS = {"path_column": ["path", "other"], "roi_column": "region", "clinical": ["marker", "part"]}


def answer(model):
    loaded = noctule.load(model)
    image, columns = model.with_name("image.png"), loaded.metadata["columns"]
    case = model.with_name("volume.nii.gz") if loaded.recipe.family == "finder" else image
    if "clinical" in columns:
        case = {"path": image, "other": image, "region": REGION, "marker": 7, "part": "a"}
    (row,) = loaded.predict(case)
    return {n: row[n] for n in row if n.startswith(("p_", "lesion_")) or n in ("risk", "high")}


@pytest.mark.parametrize("model", sorted(STORED.glob("*/*.safetensors")), ids=lambda f: f.stem)
def test_a_stored_model_answers_as_it_did(model):
    expected = json.loads(model.with_name("answers.json").read_bytes())[model.stem]
    assert answer(model) == pytest.approx(expected, rel=0.02, abs=0.005)


@pytest.mark.parametrize("folder", sorted(STORED.iterdir()), ids=lambda folder: folder.name)
def test_a_stored_model_knows_its_training_scans_also_when_saved_again(folder, tmp_path):
    noctule.load(folder / "default.safetensors").save(tmp_path / "again")
    data = write_squares(tmp_path / "data", 12)  # the first 8 patients were trained on
    metrics = noctule.evaluate(tmp_path / "again", data, tmp_path / "out").metrics
    assert metrics["left_out"] == [f"images/{number}.png" for number in range(16)]
    assert ("format 1" in " ".join(metrics["notices"])) == (folder.name == "format-1")


@pytest.mark.parametrize("stored", sorted(STORED.glob("*/runs/*")), ids=lambda run: run.name)
def test_a_stored_run_gets_a_report_and_never_loses_its_own(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "run")
    metrics = json.loads((folder / "metrics.json").read_bytes())
    part = metrics.get("external") or metrics.get("recipes", [metrics])[0]["cross_validation"]
    score = f"{part['f1']['value']:.2f}" if "f1" in part else f"{part['accuracy']['value']:.1%}"
    html = noctule.report(folder).read_text("utf-8")
    assert score in html
    assert "lacks its curves and pictures" in html
    (folder / "report.html").write_text("with pictures")
    assert noctule.report(folder).read_text() == "with pictures"


def test_a_model_from_before_int8_never_uses_it(monkeypatch):
    monkeypatch.setattr("noctule.foundation.hardware.has_bfloat16", lambda device: False)
    model = noctule.load(STORED / "format-1/default.safetensors")
    assert model.task("cpu", "auto").runtime.hardware.precision == "float32"


def test_every_format_has_stored_models():
    assert {file.parent.name for file in STORED.glob("*/default.safetensors")} == {
        f"format-{number}" for number in range(1, FORMAT_VERSION + 1)
    }


def store(folder, work, names):
    exact = {"precision": "float32"}
    recipes = {
        "default": exact | {"size": 56},
        "probe": exact | {"size": 64},
        "rbebt": BRIEF["rbebt"] | exact | {"pretrained": False, "head_width": 16},
        "ms-sfla-kelm": BRIEF["ms-sfla-kelm"],
        "mfbcnnc": BRIEF["mfbcnnc"] | exact,
        **BRIEF_FINDERS,
        "segment": exact | {"size": 56, "slices": 3, "steps": 200},
        **dict.fromkeys(TASKS, exact | {"size": 28}),
        "vgg-elm-gba": BRIEF_FINDERS["vgg-elm-gba"] | exact,
    }
    recipes = {name: recipes[name] for name in names or recipes}
    images = write_squares(work / "images", 8)
    volumes = write_lesions(work / "volumes", 6, radii=(2, 4))
    write_squares(work / "new", 2, seed=1)
    write_lesions(work / "new", 2, radii=(2, 4), shape=(56, 52, 20), seed=1)
    study = [row | {"region": REGION} for row in write_study(work / "study", patients=24)]
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "answers.json").exists():  # earlier answers belong to the earlier scans
        shutil.copy(work / "new/images/2.png", folder / "image.png")
        shutil.copy(work / "new/1.nii.gz", folder / "volume.nii.gz")
    for name, settings in recipes.items():
        data = volumes if name in BRIEF_FINDERS else images
        options = {"recipe": name}
        if name in TASKS:
            data, options = study, {"recipe": "probe", **INPUTS, **TASKS[name]}
        noctule.train(data, work / name, set=settings, folds=2, **options)
        shutil.copy(work / name / MODEL_FILE, folder / f"{name}.safetensors")
    answers = {name: answer(folder / f"{name}.safetensors") for name in recipes}
    file = folder / "answers.json"
    earlier = json.loads(file.read_bytes()) if file.exists() else {}
    file.write_text(json.dumps(earlier | answers, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        store(STORED / f"format-{FORMAT_VERSION}", Path(scratch), sys.argv[1:])
