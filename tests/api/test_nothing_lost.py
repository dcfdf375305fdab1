"""No file is passed over, no input is overwritten, and nothing damaged is trusted."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    BRIEF,
    BRIEF_FINDERS,
    QUICK,
    changed_sheet,
    read_sheet,
    save,
    save_dicom,
    texture,
    write_sheet,
)

import noctule
from noctule import InputError
from noctule.cohort.phantoms import write_lesions
from noctule.runs import folder as output
from noctule.tasks.segmentation import task

PROBE = {"recipe": "probe", "set": BRIEF["probe"], "folds": 2}
FINDER = {"recipe": "microbleeds", "set": BRIEF_FINDERS["microbleeds"], "folds": 2}


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


def damage(file, share=0.7):
    content = bytearray(file.read_bytes())
    content[int(share * len(content))] ^= 1
    file.write_bytes(content)


def test_predict_and_check_account_for_every_file(run, tmp_path):
    new = tmp_path / "new"
    for seed, name in enumerate(("a/1.png", "a/2.pgm", "b/3.png", "loose.png")):
        save(new / name, texture(seed))
    shutil.make_archive(new / "a/packed", "zip", new / "b")
    np.save(new / "b/array.npy", texture(0))
    (new / "b/notes.txt").write_text("Scanned on Monday")
    save_dicom(new / "b/scout", texture(9), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    result = noctule.predict(run, new, tmp_path / "out")
    errors = {Path(row["path"]).name: row["error"][:16] for row in result}
    assert errors == dict.fromkeys(("loose.png", "1.png", "2.pgm", "3.png"), "") | {
        "packed.zip": "it is an archive",
        "array.npy": "it is not a PNG,",
    }
    assert "files that are not scans (1) and DICOM localisers (1)" in repr(result)
    audit = noctule.check(new)
    assert audit.images + sum(audit.passed_over.values()) == len(contents(new))
    assert all(
        name in " ".join(audit.problems) for name in ("packed.zip", "array.npy", "loose.png")
    )
    write_sheet(new / "labels.csv", [{"path": "a/1.png", "label": "a"}])
    assert noctule.check(new).passed_over["scans that the sheet does not list"] == 3


def test_overwrite_spares_corrected_masks_and_a_sheet_of_a_results_name(tmp_path):
    data = write_lesions(tmp_path / "data", 4)
    run = noctule.train(data, tmp_path / "run", **FINDER)
    masks = [run.folder / row["predicted_mask"] for row in run.predictions]
    (link := tmp_path / "link").symlink_to(run.folder)
    corrected = changed_sheet(
        data, tmp_path / "a.csv", lambda n, _: {"mask": link / masks[n].relative_to(run.folder)}
    )
    shutil.copy(data, data.with_name("lesions.csv"))
    before = contents(tmp_path)
    for sheet, out, options in [
        (corrected, run.folder, {}),
        (data, run.folder, {"recipe": run.folder / "recipe.toml"}),
        (data.with_name("lesions.csv"), data.parent, {}),
    ]:
        with pytest.raises(InputError, match="is an input of this command"):
            noctule.train(sheet, out, overwrite=True, **FINDER | options)
    (run.folder / ".noctule.json").unlink()  # then only the results' names can tell
    with pytest.raises(InputError, match="is an input of this command"):
        noctule.train(corrected, run.folder, overwrite=True, **FINDER)
    assert contents(tmp_path).items() >= before.items()


def test_overwrite_spares_the_sheet_that_predict_reads(run, squares, tmp_path):
    noctule.predict(run, squares.parent / "images/0.png", tmp_path)
    with pytest.raises(InputError, match=r"predictions\.csv is an input"):
        noctule.predict(run, tmp_path / "predictions.csv", tmp_path, overwrite=True)


@pytest.mark.parametrize("manifest", [None, b"", b"\0\xff", b"[1]", b'["train", [3]]', b"{}"])
def test_a_run_inside_a_comparison_is_safe_even_if_the_list_of_files_is_damaged(
    manifest, run, squares, tmp_path
):
    inner = shutil.copytree(run.folder, tmp_path / "1-default")
    (inner / ".noctule.json").unlink()
    (tmp_path / "metrics.json").write_text("{}")
    listed = json.dumps(["compare", ["metrics.json", "1-default/model.safetensors"]]).encode()
    (tmp_path / ".noctule.json").write_bytes(listed if manifest is None else manifest)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="holds a trained run"):
        noctule.predict(run, squares, inner, overwrite=True)
    with pytest.raises(InputError, match="trained run of a comparison"):
        noctule.train(squares, inner, overwrite=True)
    assert contents(tmp_path) == before


def test_a_damaged_list_of_files_is_made_again(run, squares, tmp_path):
    shutil.copytree(run.folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / ".noctule.json").write_bytes(bytes(40))
    with pytest.raises(InputError, match="holds a trained run"):
        noctule.predict(run, squares, tmp_path, overwrite=True)
    noctule.train(squares, tmp_path, overwrite=True, **PROBE)
    assert json.loads((tmp_path / ".noctule.json").read_bytes())[0] == "train"


@given(share=st.floats(0, 0.999) | st.floats(0, 0.01))
def test_a_model_with_one_wrong_bit_is_refused(run, tmp_path_factory, share):
    file = Path(shutil.copy(run.folder / "model.safetensors", tmp_path_factory.mktemp("model")))
    damage(file, share)
    with pytest.raises(InputError, match=r"damaged|upgrade"):
        noctule.load(file)


@pytest.mark.parametrize("recipe", ["default", "mfbcnnc"])
def test_damaged_checkpoints_and_cache_entries_are_made_again(
    recipe, squares, tiny_weights, tmp_path, monkeypatch
):
    monkeypatch.setenv("NOCTULE_CACHE", str(tmp_path / "cache"))
    options = {"recipe": recipe, "set": BRIEF[recipe], "folds": 2}
    unbroken = noctule.train(squares, tmp_path / "unbroken", **options)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(output.OutputFolder, "_publish", lambda *_: 1 / 0)
        noctule.train(squares, tmp_path / "run", **options)
    work = tmp_path / "run/.unfinished"
    kept = [*work.glob("*/fold-*.safetensors"), *work.glob("steps/*/*")]
    assert len(kept) > 3
    for file in (*kept, *(tmp_path / "cache").rglob("*.features")):
        damage(file)
    assert noctule.train(squares, tmp_path / "run", **options).predictions == unbroken.predictions


def test_cached_lesion_features_go_stale_with_the_code(tmp_path, monkeypatch):
    monkeypatch.setenv("NOCTULE_CACHE", str(tmp_path / "cache"))
    data, entries = write_lesions(tmp_path / "data", 4), []
    for checksum in "aab":
        monkeypatch.setattr(task, "code_checksum", checksum.__str__)
        noctule.train(data, tmp_path / "run", overwrite=True, **FINDER)
        entries.append(len([*(tmp_path / "cache").rglob("*.features")]))
    assert entries == [4, 4, 8]


def test_the_warning_of_too_few_patients_counts_the_folds_asked_for(
    squares, tiny_weights, tmp_path
):
    sheet = changed_sheet(squares, tmp_path / "a.csv", lambda index, _: {} if index < 12 else None)
    assert "too few for 5 folds" in " ".join(noctule.check(sheet).problems)
    result = noctule.train(sheet, tmp_path / "run", set=QUICK, folds=3)
    assert result.metrics["audit"]["problems"] == []
    assert len(read_sheet(result.folder / "predictions.csv")) == 12


def test_other_commands_leave_training_alone(run, squares, tmp_path):
    (tmp_path / "a/.unfinished/1").mkdir(parents=True)
    (tmp_path / "a/.unfinished/1/fold-0.safetensors").touch()
    with pytest.raises(InputError, match="an unfinished run"):
        noctule.predict(run, squares, tmp_path / "a")
    shutil.copytree(run.folder, tmp_path / "b/1-probe")
    recipes = {"recipe": ["probe", "probe:size=40"], "set": BRIEF["probe"], "folds": 2}
    with pytest.raises(InputError, match="another command in 1-probe"):
        noctule.compare(squares, tmp_path / "b", overwrite=True, **recipes)
    noctule.compare(squares, tmp_path / "c", **recipes)
    with pytest.raises(InputError, match="holds a comparison"):
        noctule.evaluate(run, squares, tmp_path / "c", overwrite=True)
    assert noctule.compare(squares, tmp_path / "c", overwrite=True, **recipes).report.exists()


def test_heat_maps_among_the_scans_are_no_scans(run, tmp_path):
    for seed, name in enumerate("ab"):
        save(tmp_path / f"{name}/1.png", texture(seed))
    noctule.predict(run, tmp_path, tmp_path / "results", explain=True)
    assert noctule.check(tmp_path).classes == {"a": 1, "b": 1}
    assert len(noctule.load(run).predict(tmp_path)) == 2
