import numpy as np
import pytest
from PIL import Image
from support import QUICK, changed_sheet, save, texture, write_squares

import noctule
from noctule import InputError


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """Other people, under the ids 000 to 007 that also occur in training."""
    return write_squares(tmp_path_factory.mktemp("other"), patients=8, seed=1)


def test_where_only_ids_match_the_user_must_say(run, other, tmp_path):
    with pytest.raises(InputError, match=r"same ids as 8 here \(000.*--no-same-patients"):
        noctule.evaluate(run, other, tmp_path)
    with pytest.raises(InputError, match="all these scans or their patients"):
        noctule.evaluate(run, other, tmp_path, same_patients=True)
    result = noctule.evaluate(run, other, tmp_path, same_patients=False)
    assert result.metrics["external"]["count"] == 16
    assert result.metrics["external"]["balanced_accuracy"]["value"] > 0.9
    assert (
        result.metrics["cross_validation"]["accuracy"]
        == run.metrics["cross_validation"]["accuracy"]
    )
    assert "Cross-validation in training had given" in result._repr_html_()


def test_a_copy_of_a_training_image_takes_its_patient_out(run, squares, other, tmp_path):
    copy = save(
        tmp_path / "copy.jpg",
        np.asarray(Image.open(squares.parent / "images/2.png"))[:, ::-1],
        quality=95,
    )

    def change(index, row):
        return {"patient": f"new{row['patient']}", "label": row["label"].upper()} | (
            {"path": copy} if index == 2 else {}
        )

    result = noctule.evaluate(
        run, changed_sheet(other, tmp_path / "labels.csv", change), tmp_path / "out"
    )
    assert len(result.metrics["left_out"]) == 2
    assert "new001" not in {row["patient"] for row in result.predictions}


def test_a_cohort_of_one_class_and_an_unknown_class(run, other, tmp_path):
    sheet = changed_sheet(
        other,
        tmp_path / "a.csv",
        lambda index, row: {"patient": ""} if row["label"] == "spot" else None,
    )
    external = noctule.evaluate(run, sheet, tmp_path / "a").metrics["external"]
    assert external["auc"]["value"] is None
    assert external["per_class"]["spot"]["sensitivity"]["value"] > 0.8
    with pytest.raises(InputError, match="no class 'ill'"):
        noctule.evaluate(
            run,
            changed_sheet(other, tmp_path / "b.csv", lambda index, row: {"label": "ill"}),
            tmp_path / "b",
        )


def test_the_model_keeps_no_readable_id_or_path(squares, tiny_weights, tmp_path):
    sheet = changed_sheet(
        squares, tmp_path / "secret.csv", lambda index, row: {"patient": f"secret{index // 16}"}
    )
    content = (
        noctule.train(sheet, tmp_path / "run", set=QUICK, split_by="patient").folder
        / "model.safetensors"
    ).read_bytes()
    assert not any(text in content for text in (b"secret", b".png", str(tiny_weights).encode()))


def test_a_training_patient_is_known_by_a_single_files_name(tiny_weights, tmp_path):
    for n in range(24):
        name = f"old/{'ab'[n % 2]}/P{n % 8:03}_{n}" if n < 16 else f"new/{'ab'[n % 2]}/P{n - 12:03}"
        save(tmp_path / f"{name}.png", texture(n))
    run = noctule.train(tmp_path / "old", tmp_path / "run", set=QUICK, folds=2)
    with pytest.raises(InputError, match=r"same ids as 4 here \(P004"):
        noctule.evaluate(run, tmp_path / "new", tmp_path / "out")
