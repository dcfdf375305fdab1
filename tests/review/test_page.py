"""The page in a real browser, by keyboard and by mouse."""

import io
import shutil

import nibabel
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from reviews import reviewing
from support import read_sheet, write_sheet

import noctule

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
HOSTILE = '<img src=x onerror="console.error(1)">'
MARK = (30, 22, 11)  # a bright voxel, in the front of the patient's left side


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    context, errors = browser.new_context(viewport={"width": 1366, "height": 768}), []
    context.set_default_timeout(20_000)

    def visit(address):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda each: each.url.startswith(address) or errors.append(each.url))
        page.goto(address)
        return press(page)

    yield visit
    context.close()
    assert not errors


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    page.locator("body[aria-busy=false]").wait_for()
    return page


def pixels(canvas):
    return np.asarray(Image.open(io.BytesIO(canvas.screenshot())).convert("RGB"))


def brightest(canvas):
    """Where the screen shows the white mark."""
    shown = pixels(canvas)
    rows, columns = np.nonzero((shown.min(2) > 150) & (np.ptp(shown, axis=2) == 0))
    return {"x": columns.mean() + 0.5, "y": rows.mean() + 0.5}


def test_a_reader_decides_by_keyboard_and_nothing_is_lost_or_overwritten(
    finder_run, visit, tmp_path
):
    rows = [{"path": finder_run.folder.parent / "scans/2.nii.gz", "patient": HOSTILE}]
    out = noctule.predict(finder_run, write_sheet(tmp_path / "a.csv", rows), tmp_path / "o").folder
    with reviewing(out) as server:
        page, other = visit(server.address), visit(server.address)
        assert HOSTILE in page.inner_text("#about")
        close_up = page.locator("#close-ups canvas").first
        outlined, plain = pixels(close_up), pixels(press(page, "o") and close_up)
        changed, middle = (outlined != plain).any(2), tuple(np.array(plain.shape[:2]) // 2)
        assert changed.any()
        assert not changed[middle]
        assert (pixels(press(page, "m") and close_up) != plain).any()
        press(page, "Enter")
        assert "Decide on 3 more" in page.inner_text("#message")
        press(page, "a", "a", "z", "r")
        press(other, "r")
        assert "another tab" in other.inner_text("#message")
        assert other.inner_text("#items") == page.inner_text("#items")
        server.kill()
        server.wait()
        press(page, "u")
        assert "was not saved" in page.inner_text("#message")
    with reviewing(out) as server:
        page = visit(server.address)
        states = page.locator("#items li > :last-child").all_inner_texts()
        assert states == ["accepted", "rejected", "open"]
        press(page, "u", "l", "a", "Enter")
        assert page.inner_text("#progress-text") == "1 of 1 finished"
    (row,) = read_sheet(out / "reviewed/labels.csv")
    assert (row["lesion_count"], row["unsure_count"], row["patient"]) == ("2", "1", HOSTILE)


def test_a_click_lands_on_its_voxel_however_the_file_is_turned(finder_run, visit, tmp_path):
    values = np.random.default_rng(0).normal(100, 1, (72, 40, 16)).astype(np.float32)
    values[:3], values[MARK] = 0, 400
    turns = [[[0, 1], [1, 1], [2, 1]], [[0, -1], [1, 1], [2, -1]], [[2, -1], [0, 1], [1, -1]]]
    for number, (turn, thickness) in enumerate(zip(turns, (1.5, 5, 5), strict=True)):
        scan = nibabel.Nifti1Image(values, np.diag([1.5, 1.5, thickness, 1]))
        nibabel.save(scan.as_reoriented(turn), tmp_path / f"{number}.nii")
    out = noctule.predict(
        finder_run, sorted(tmp_path.glob("*.nii")), tmp_path / "out", answer_all=True
    ).folder
    with reviewing(out) as server:
        page = visit(server.address)
        whole = page.locator("#whole")
        for turn in range(3):
            while "left to decide" in page.inner_text("#about"):
                press(page, "r")
            press(page, "v", *["ArrowDown"] * 15, *["ArrowUp"] * MARK[2])
            page.fill("#level", "200")
            page.fill("#width", "100")
            page.locator("#width").press("Tab")
            page.locator("#width").blur()
            at, box = brightest(whole), whole.bounding_box()
            assert (at["x"] > box["width"] / 2, at["y"] < box["height"] / 2) == (True, True)
            whole.click(position=at)
            press(page, "b", "[", "[")
            pane = page.locator("#close-ups canvas").nth(turn)
            pane.click(position=brightest(pane))
            press(page, "Enter")
    for row in read_sheet(out / "reviewed/labels.csv"):
        scan, mask = (nibabel.load(out / "reviewed" / row[name]) for name in ("path", "mask"))
        np.testing.assert_array_equal(mask.get_fdata() > 0, scan.get_fdata() == 400)
        np.testing.assert_allclose(mask.affine, scan.affine)


def test_the_mouse_adds_paints_and_erases(finder_run, visit, tmp_path):
    out = noctule.predict(finder_run, finder_run.folder.parent / "scans/2.nii.gz", tmp_path).folder

    def drag(*places):
        page.mouse.move(box["x"] + places[0], box["y"] + 150)
        page.mouse.down()
        page.mouse.move(box["x"] + places[1], box["y"] + 150, steps=4)
        page.mouse.up()

    def finished():
        page.click("#finish")
        (row,) = press(page) and read_sheet(out / "reviewed/labels.csv")
        return int(row["lesion_count"]), int(row["voxels"])

    with reviewing(out) as server:
        page = visit(server.address)
        box = page.locator("#whole").bounding_box()
        page.click("text=Reject")
        press(page, "Shift+A", "ArrowLeft")
        page.click("button:has-text('Add')")
        page.locator("#close-ups canvas").first.click()
        press(page)
        detected = int(read_sheet(out / "predictions.csv")[0]["voxels"])
        assert "4. added" in page.inner_text("#items")
        assert (added := finished()) == (3, pytest.approx(detected, rel=0.1))
        page.click("text=Brush")
        drag(200, 300)
        painted = finished()
        page.click("text=Eraser")
        drag(280, 320)
        assert added < finished() < painted
        assert painted[0] == 4


def test_labels_are_confirmed_and_corrected(run, visit, tmp_path):
    with reviewing(out := shutil.copytree(run.folder, tmp_path / "run")) as server:
        page = visit(server.address)
        paths = []
        for step in ("a", "1", "u"):
            paths.append(page.inner_text("#path"))
            press(page, step)
        paths.append(page.inner_text("#path"))
        page.dblclick("#items li:has-text('spot')")
        press(page, "2", "z")
        page.locator("#heat").wait_for()
        assert page.inner_text("#progress-text") == "4 of 48 finished"
    ours = {
        row["path"].split("/")[-1]: row["label"] for row in read_sheet(out / "reviewed/labels.csv")
    }
    given = next(row["label"] for row in run.predictions if row["path"] == paths[0])
    assert [ours.get(path.split("/")[-1]) for path in paths] == [given, "clear", None, "spot"]
