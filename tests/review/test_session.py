"""A review without its page: what is saved, what is written, and what is refused."""

import errno
import os
import shutil
import socket

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reviews import ask, reviewing
from support import BRIEF_FINDERS, QUICK, changed_sheet, read_sheet, write_sheet

import noctule
from noctule import InputError
from noctule.cohort.phantoms import write_lesions
from noctule.reporting import contact_sheet
from noctule.reporting.blocks import Page
from noctule.reporting.html import render_page
from noctule.reviewing.actions import Action
from noctule.reviewing.drawing import grow, stroke
from noctule.reviewing.session import OutOfDateError, Session


@pytest.fixture(scope="module")
def predicted(finder_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("predicted")
    noctule.predict(finder_run, write_lesions(folder / "scans", 4, seed=5), folder / "out")
    return folder


@pytest.fixture
def folder(predicted, tmp_path):
    return shutil.copytree(predicted / "out", tmp_path / "out")


def act(session, number, do, **more):
    return session.act(number, Action(do=do, version=session.journals[number].version, **more))


def mask_of(folder, row):
    return nibabel.load(folder / "reviewed" / row["mask"]).get_fdata()


def test_a_finished_review_trains_as_it_is_and_changes_nothing_else(folder, finder_run, tmp_path):
    before = {file: file.read_bytes() for file in folder.rglob("*.*")}
    session = Session(folder)
    with pytest.raises(InputError, match="more candidate"):
        act(session, 1, "finish")
    for number in range(4):
        act(session, number, "decide-rest")
        act(session, number, "finish")
    rows, theirs = (read_sheet(folder / n) for n in ("reviewed/labels.csv", "predictions.csv"))
    for row, prediction in zip(rows, theirs, strict=True):
        assert all(
            row[n] == prediction[n] for n in ("lesion_count", "lesion_volume_mm3", "patient")
        )
        ours = nibabel.load(folder / prediction["predicted_mask"]).get_fdata()
        np.testing.assert_array_equal(mask_of(folder, row), ours)
    settings = BRIEF_FINDERS["microbleeds"]
    again = noctule.train(folder / "reviewed", tmp_path / "again", folds=2, set=settings)
    assert "A model proposed the labels of 4 scans" in again.report.read_text("utf-8")
    with pytest.raises(InputError, match="holds a review"):
        noctule.predict(finder_run, folder / "reviewed/labels.csv", folder, overwrite=True)
    assert before == {file: file.read_bytes() for file in before}


def test_undo_goes_back_through_a_finish_and_a_restart(folder):
    session = Session(folder)
    act(session, 1, "decide-rest")
    whole = act(session, 1, "finish")["result"]
    act(session, 1, "decide", lesion=1, decision="unsure")
    assert read_sheet(folder / "reviewed/labels.csv") == []
    fewer = act(session, 1, "finish")["result"]
    assert (fewer["lesion_count"], fewer["unsure_count"]) == (whole["lesion_count"] - 1, 1)
    session = Session(folder)
    act(session, 1, "undo")
    assert act(session, 1, "undo")["result"] == whole
    (row,) = read_sheet(folder / "reviewed/labels.csv")
    assert mask_of(folder, row).sum() == whole["voxels"] > fewer["voxels"]


def test_a_full_disk_or_another_tab_loses_nothing(folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    session = Session(folder)
    saved = act(session, 1, "decide", lesion=1, decision="rejected")["lesions"]
    with pytest.raises(OutOfDateError):
        session.act(1, Action(do="decide", version=0, lesion=1))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):  # noqa: PT012
        patch.setattr(os, "fsync", full)
        act(session, 1, "stroke", points=[(9, 9, 9)])
    assert session.show(1)["lesions"] == saved
    act(session, 1, "decide-rest")
    with monkeypatch.context() as patch:
        patch.setattr(type(session.results), "write_sheet", full)
        assert "could not be written" in act(session, 1, "finish")["note"]
    with session.journals[1].file.open("a") as file:
        file.write('{"lesions": [1], "deci')
    shutil.rmtree(folder / "reviewed/masks")
    (again := Session(folder)).repair()
    assert again.show(1)["lesions"] == session.show(1)["lesions"]
    (row,) = read_sheet(folder / "reviewed/labels.csv")
    assert mask_of(folder, row).sum() == int(row["voxels"])
    (folder / "reviewed/labels.csv").write_text("mine")
    assert "changed outside" in act(again, 1, "undo")["note"]
    assert (folder / "reviewed/labels-edited-1.txt").read_text() == "mine"


def test_a_scored_run_starts_from_the_users_own_masks(finder_run, tmp_path):
    session = Session(folder := shutil.copytree(finder_run.folder, tmp_path / "run"))
    for number, lesion in enumerate(session.show(2)["lesions"], 1):
        if lesion["origin"] == "model":
            act(session, 2, "decide", lesion=number, decision="rejected")
    act(session, 2, "decide-rest")
    truth = nibabel.load(finder_run.folder.parent / "scans/2-mask.nii.gz").get_fdata()
    np.testing.assert_array_equal(mask_of(folder, act(session, 2, "finish")["result"]), truth)


def test_labels_are_corrected_and_stay_text(squares, tiny_weights, tmp_path):
    def change(index, row):
        return {"label": {"spot": "+ve", "clear": "-ve"}[row["label"]]}

    data = changed_sheet(squares, tmp_path / "labels.csv", change)
    run = noctule.train(data, tmp_path / "run", set=QUICK, folds=2)
    session = Session(run.folder)
    chances = [float(row[f"p_{row['label']}"]) for row in run.predictions]
    assert session.order[0] == np.argmin(chances)
    assert session.heat_map(0).startswith(b"\x89PNG")
    for number, row in enumerate(run.predictions):
        act(session, number, "finish", label=["+ve", None, row["label"]][min(number, 2)])
    assert read_sheet(run.folder / "reviewed/labels.csv")[0]["label"] == "'+ve"
    audit = noctule.check(run.folder / "reviewed")
    assert (audit.classes, audit.patients) == ({"+ve": 25, "-ve": 22}, 24)


def test_the_sheets_own_columns_and_patients_survive(run, squares, tmp_path):
    def change(index, row):
        person = {"patient": "", "Patient Name": f"Name {index // 2}"}
        return person | {"split": "test", "second": f"{tmp_path.name}.txt"}

    (tmp_path / f"{tmp_path.name}.txt").touch()
    data = changed_sheet(squares, tmp_path / "labels.csv", change)
    rows = [row | {"path": os.path.relpath(row["path"], tmp_path)} for row in read_sheet(data)]
    session = Session(noctule.predict(run, write_sheet(data, rows[:8]), tmp_path / "out").folder)
    for number in range(8):
        act(session, number, "finish", label=session.classes[number // 4])
    audit = noctule.check(reviewed := tmp_path / "out/reviewed")
    assert (audit.patients, audit.splits) == (4, {"train": 8})
    row = read_sheet(reviewed / "labels.csv")[0]
    assert (row["sheet_label"], (reviewed / row["second"]).is_file()) == (rows[0]["label"], True)
    assert "Name 0" not in (tmp_path / "out/cases.jsonl").read_text()


def test_drawing_on_an_unsure_lesion_accepts_it(folder):
    session = Session(folder)
    (lesion, *_) = act(session, 1, "decide", lesion=1, decision="unsure")["lesions"]
    points = [lesion["point"], np.add(lesion["point"], [6, 0, 0]).tolist()]
    (after, *_) = act(session, 1, "stroke", points=points)["lesions"]
    assert (after["decision"], after["voxels"] > lesion["voxels"]) == ("accepted", True)


def test_a_run_may_move_with_its_scans_and_what_is_wrong_is_named(finder_run, tmp_path):
    noctule.predict(finder_run, write_lesions(tmp_path / "a/scans", 2), tmp_path / "a/out")
    moved = (tmp_path / "a").rename(tmp_path / "b")
    (moved / "scans/0.nii.gz").unlink()
    session = Session(moved / "out")
    assert session.show(1)["scans"][0]["shape"] == (72, 64, 24)
    with pytest.raises(InputError, match=r"0\.nii\.gz: there is no such file"):
        session.show(0)
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(InputError, match="in use"):
        noctule.review(moved / "out", port=busy.getsockname()[1])
    shutil.rmtree(moved / "scans")
    for given_folder, message in (("out", "None of the scans"), ("", "such as"), ("x", "no run")):
        with pytest.raises(InputError, match=message):
            noctule.review(moved / given_folder)


def test_the_server_answers_only_its_own_page(folder):
    with reviewing(folder) as server:
        root = server.address.rsplit("/", 2)[0]
        assert root.startswith("http://127.0.0.1:")
        assert ask(server.address + "cases/3")[0] == 200
        assert [ask(root + path)[0] for path in ("/", "/worklist", "/key/cases/0")] == [403] * 3
        assert ask(server.address + "worklist", Host="example.org")[0] == 400
        for path in ("cases/4", "cases/0/0/0/99/none", "%2e%2e/server.py", "predictions.csv"):
            assert ask(server.address + path)[0] == 404
        assert ask(server.address + "cases/0/actions", {"do": "x"})[0] == 400
        with pytest.raises(InputError, match="If it is a review"):
            noctule.review(folder)


@given(st.lists(st.tuples(st.floats(-3, 22), st.floats(-3, 22)), min_size=1, max_size=4))
def test_a_stroke_marks_what_lies_within_its_radius(corners):
    points, spacing = np.insert(corners, 1, 4, axis=1), np.array([0.5, 5, 1])
    marked = np.zeros((20, 9, 20), bool)
    marked[*stroke(points, 1, 2.0, spacing, np.array(marked.shape)).T] = True
    line = np.concatenate([points, *np.linspace(points[:-1], points[1:], 300, axis=1)]) * spacing
    voxels = np.argwhere(np.ones(marked.shape)) * spacing
    distances = np.linalg.norm(voxels[:, None] - line, axis=2).min(1).reshape(marked.shape)
    assert marked[distances < 1.8].all()
    assert not marked[distances > 2.1].any()


@pytest.mark.parametrize(("radius", "sign"), [(1.5, -1), (4, -1), (11, 1)])
def test_a_click_grows_a_lesion_of_any_size(radius, sign):
    spacing = np.array([1.0, 1, 3])
    ball = radius > np.linalg.norm((np.indices((90, 90, 30)).T - [45, 45, 15]) * spacing, axis=-1).T
    values = np.random.default_rng(0).normal(100, 3, ball.shape) + sign * 50 * ball
    np.testing.assert_array_equal(
        grow(values, np.array([46, 45, 15]), spacing, None), np.argwhere(ball)
    )


def test_the_report_of_predict_shows_each_scan_and_stays_small(predicted):
    page = (predicted / "out/report.html").read_text("utf-8")
    assert (page.count("data:image/jpeg"), "3 lesions" in page) == (4, True)
    sheet = contact_sheet.ContactSheet(30_000)
    noise = np.random.default_rng(0).integers(0, 255, (48, 48, 3), np.uint8)
    for number in range(30_000):
        sheet.add(f"<&é/{number}.png", "<<ill>> (90%)", noise)
    page = render_page(Page("", [], [], {"Scans": [*sheet.blocks()]}))
    assert 7e6 < len(page.encode()) < 10e6
    assert "also has the other" in page
