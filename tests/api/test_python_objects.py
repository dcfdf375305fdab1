"""Data frames and arrays in place of sheets and files, and `embed`."""

import numpy as np
import pandas
import polars
import pytest
import torch
from PIL import Image
from sklearn.model_selection import cross_val_score
from support import QUICK, command, flags, read_sheet, save, texture

import noctule
from noctule import InputError


@pytest.fixture
def rows(squares):
    return [row | {"path": str(squares.parent / row["path"])} for row in read_sheet(squares)]


def chances(rows):
    return [row["p_spot"] for row in rows]


@pytest.mark.parametrize("frame", [pandas.DataFrame, polars.DataFrame, polars.LazyFrame])
def test_a_frame_gives_what_its_sheet_gives(frame, rows, run, tmp_path):
    again = noctule.train(frame(rows), tmp_path / "run", set=QUICK, folds=3, positive="spot")
    assert chances(again.predictions) == chances(run.predictions)
    assert [row["patient"] for row in again.predictions] == [row["patient"] for row in rows]
    assert noctule.check(frame(rows)).patients == 24
    predicted = noctule.predict(run, frame(rows), tmp_path / "out")
    assert [row["ward"] for row in predicted] == [row["ward"] for row in rows]
    with pytest.raises(InputError, match="trained on all these scans"):
        noctule.evaluate(run, frame(rows), tmp_path / "evaluated")


def test_missing_values_and_an_index_of_a_frame(rows):
    frame = pandas.DataFrame(rows).set_index("patient")
    assert noctule.check(frame).patients == 24
    assert noctule.check(frame.assign(patient=frame.index)).patients == 24
    for wrong, message in ((frame[:0], "no rows"), (frame[["path", "path"]], "of one name")):
        with pytest.raises(InputError, match=message):
            noctule.check(wrong)
    for missing in (None, np.nan, pandas.NA):
        with pytest.raises(InputError, match="row 2, label: the cell is blank"):
            noctule.check(frame.assign(label=["a", missing, *["b"] * 46]))


def test_a_model_takes_paths_arrays_scans_and_lists(run, rows):
    model, paths = noctule.load(run), [row["path"] for row in rows[:3]]
    arrays, expected = [np.asarray(Image.open(path)) for path in paths], model.predict(*paths)
    sizes = (0.5, np.array([0.5, 0.5]), (1, 1))
    for given in (
        paths,
        arrays,
        [*map(noctule.read_scan, paths)],
        [*map(Image.open, paths)],
        [array.astype(float) for array in arrays],
        [np.dstack([array] * 3) for array in arrays],
        pandas.Series(paths),
        [torch.tensor(array, dtype=torch.bfloat16, requires_grad=True) for array in arrays],
        [noctule.Scan(array, spacing=size) for array, size in zip(arrays, sizes, strict=True)],
        [{"path": Image.open(path)} for path in paths],
    ):
        np.testing.assert_allclose(chances(model.predict(given)), chances(expected), atol=0.01)
    assert len(model.predict(arrays[0])) == len(model.predict(pandas.Series(rows[0]))) == 1
    assert (
        "a volume, and the model takes 2D images" in model.predict(np.zeros((9, 9, 9)))[0]["error"]
    )
    for wrong in (3, None, np.zeros(5), np.array([["a"]]), {"path": arrays[0].tolist()}):
        with pytest.raises(InputError):
            model.predict(wrong)


def test_a_finder_returns_its_mask_and_lesions(tmp_path):
    rows = []
    for number in range(8):
        pixels = texture(number)
        mask = np.hypot(*(np.indices(pixels.shape) - 15 - 4 * number)) < 4
        pixels[mask] = 255
        rows.append({"path": save(tmp_path / f"{number}.png", pixels), "pixel_mm": 1})
        rows[-1]["mask"] = save(tmp_path / f"m{number}.png", mask)
    options = {"recipe": "ms-lesions", "set": {"hidden_nodes": 50}, "folds": 2}
    model = noctule.load(noctule.train(rows, tmp_path / "run", **options))
    (row,) = model.predict(noctule.Scan(pixels, spacing=(1.0, 1.0)))
    assert (row.mask & mask).sum() / (row.mask | mask).sum() > 0.7
    assert len(row.lesions) == row["lesion_count"] == 1


@pytest.mark.usefixtures("tiny_weights")
def test_embed_gives_one_row_for_each_case_through_both_doors(squares, rows, tmp_path):
    embedding = noctule.embed([*(row["path"] for row in rows), tmp_path / "lost.png"], set=QUICK)
    features, labels = np.asarray(embedding), [row["label"] for row in rows]
    assert np.isnan(features[-1]).all()
    assert embedding.errors[-1]
    assert cross_val_score(noctule.KernelELMClassifier(), features[:-1], labels).mean() > 0.8
    assert command("embed", squares, "--out", tmp_path / "f.csv", *flags(QUICK)).returncode == 0
    written = pandas.read_csv(tmp_path / "f.csv")
    np.testing.assert_allclose(written[embedding.names], features[:-1], rtol=1e-5, atol=1e-6)
    noctule.embed(squares, tmp_path / "f.npz", set=QUICK)
    np.testing.assert_array_equal(np.load(tmp_path / "f.npz")["features"], features[:-1])
    for out, message in ((squares, "is an input"), (tmp_path / "f.csv", "exists")):
        with pytest.raises(InputError, match=message):
            noctule.embed(squares, out, set=QUICK, overwrite=out == squares)
