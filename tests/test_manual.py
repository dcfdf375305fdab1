"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import timm
from studies import write_study
from support import BRIEF, BRIEF_FINDERS, save, save_series, write_sheet, write_squares

import noctule
from noctule.api import compare, embed, train, unlabelled
from noctule.cli import main
from noctule.cohort.phantoms import write_lesions
from noctule.recipes.catalogue import load_recipe

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


def test_the_python_examples_run(squares, brief, tmp_path, monkeypatch):
    shutil.copytree(squares.parent, tmp_path / "scans")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(ROOT / "docs/python.md", "python")), names)
    assert names["model"].classes[names["predicted"][0]] == names["rows"][0]["predicted"]
    assert names["result"].x == pytest.approx([0.01, 3], abs=0.01)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("noctule ")]


def study_rows(folder):
    region = save(folder / "region.png", np.pad(np.full((30, 30), 255, np.uint8), 17))
    names = {"other": "second", "above": "effusion", "far": "fracture", "marker": "age"}
    return [
        {names.get(key, key): row[key] for key in row} | {"region": region, "sex": "FM"[n % 2]}
        for n, row in enumerate(write_study(folder / "study", patients=30))
    ]


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """A folder with everything that the manual's commands name."""
    folder = tmp_path_factory.mktemp("examples")
    for seed, name in enumerate(("scans", "new-scans", "other-hospital")):
        sheet = write_squares(folder / name, 10, seed)
        text = sheet.read_text().replace("spot", "glioma").replace(",00", f",{seed}0")
        sheet.write_text(text.replace("ward", "ward" if seed else "scanner"))
    sheet = write_lesions(folder, 5)
    sheet.rename(folder / "lesions.csv")
    write_lesions(folder / "new-volumes", 4, seed=1)
    shutil.copy(folder / "1.nii.gz", folder / "scan.nii.gz")
    write_sheet(folder / "study.csv", study_rows(folder))
    volume = noctule.read_scan(folder / "scan.nii.gz").pixels
    save_series(folder / "dicom-series", (1000 * volume).astype("uint16"), PixelSpacing=[1.2, 1.2])
    return folder


@pytest.fixture
def brief(monkeypatch, tiny_weights):
    """Every recipe checks the manual's settings, and then does next to nothing."""
    settings = BRIEF | BRIEF_FINDERS
    settings |= dict.fromkeys(("bcnnc", "mfbcnnc"), BRIEF["mfbcnnc"] | {"network": "lenet5"})
    settings |= dict.fromkeys(("vgg-elm-lba", "vgg-elm-cba"), settings["vgg-elm-gba"])

    def load(*given):
        recipe = load_recipe(*given)
        backbone = getattr(recipe, "backbone", "alexnet")
        assert backbone == "alexnet" or timm.is_model(backbone)
        return load_recipe(*given, settings[recipe.recipe])

    for module in (train, compare, embed, unlabelled):
        monkeypatch.setattr(module, "load_recipe", load)


@pytest.mark.parametrize("page", [*filter(commands, PAGES)], ids=lambda page: page.name)
def test_the_commands_run(page, examples, brief, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(examples, tmp_path / "here"))
    monkeypatch.setenv("NOCTULE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(train, "connect", lambda address: nullcontext())  # see test_processes
    for arguments in commands(page):
        has_folds = arguments[0] in ("train", "compare") and "--split-by" not in arguments
        assert main([*arguments, *(["--folds=2"] if has_folds else [])]) == 0, arguments


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text("utf-8"))
    ):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings
            ]
