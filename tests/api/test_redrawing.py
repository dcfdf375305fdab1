"""`report` draws a run's report from its folder alone."""

import json
import os
import shutil
from xml.etree import ElementTree

import matplotlib
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import BRIEF, BRIEF_FINDERS, command, write_squares

import noctule
from noctule import InputError
from noctule.cli import main
from noctule.cohort.phantoms import write_lesions
from noctule.reporting.blocks import Chart, Series
from noctule.reporting.charts import draw_chart


@pytest.mark.parametrize("kind", ["train", "evaluate", "compare", "lesions"])
def test_a_moved_run_gives_the_same_report_without_its_scans(kind, run, tmp_path, capsys):
    data = (write_lesions if kind == "lesions" else write_squares)(tmp_path / "data", 6, seed=1)
    out, probe = tmp_path / "out", {"set": BRIEF["probe"], "folds": 2}
    if kind == "train":
        noctule.train(data, out, recipe="probe", **probe)
    elif kind == "evaluate":
        noctule.evaluate(run, data, out, same_patients=False)
    elif kind == "compare":
        noctule.compare(data, out, recipe=["probe", "probe:trim=false"], **probe)
    else:
        noctule.train(data, out, set=BRIEF_FINDERS["microbleeds"], folds=2)
    shutil.rmtree(data.parent)
    moved = out.rename(tmp_path / "moved")
    reports = {file: file.read_text("utf-8") for file in moved.rglob("report.html")}
    for file in reports:
        file.unlink()
    assert main(["report", str(moved)]) == 0
    assert {file: file.read_text("utf-8") for file in reports} == reports
    assert all(f"data:image/{name}" in "".join(reports.values()) for name in ("jpeg", "svg"))
    assert str(moved / "report.html") in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("metrics.json", lambda text: text[:500], r"metrics\.json is damaged"),
        ("metrics.json", lambda text: "[]", "not as Noctule wrote it"),
        ("metrics.json", lambda text: text.replace('"audit"', '"a"'), "not as Noctule wrote it"),
        ("metrics.json", lambda text: text.replace('"classification"', '"os"'), "no task 'os'"),
        ("metrics.json", lambda t: json.dumps(json.loads(t) | {"format_version": 99}), "upgrade"),
        ("figures.json", lambda text: text[:500], r"figures\.json is damaged"),
    ],
)
def test_a_damaged_run_keeps_its_report(name, change, message, run, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    (folder / name).write_text(change((folder / name).read_text("utf-8")), "utf-8")
    with pytest.raises(InputError, match=message):
        noctule.report(folder)
    assert (folder / "report.html").read_bytes() == run.report.read_bytes()


def test_a_folder_that_is_no_run(run, squares, tmp_path):
    for folder in (tmp_path / "absent", noctule.predict(run, squares, tmp_path / "new").folder):
        with pytest.raises(InputError, match="There is no run"):
            noctule.report(folder)


@given(st.text(min_size=1, max_size=20))
@example("$5 or $6 \\frac")
@example("_hidden")
@example("a\0\x1b\uffff\udc80<&")
@example("良性")
def test_any_label_gives_a_valid_chart_that_shows_it_as_text(label):
    chart = Chart("Title", "x", label, [Series(label, [0, 1], [0, 1])])
    texts = list(ElementTree.fromstring(draw_chart(chart).encode()).itertext())
    assert texts.count(label) >= 2 or not (label.isprintable() and label == label.strip())


def test_a_users_matplotlib_settings_neither_affect_a_chart_nor_change():
    chart = Chart("Title", "x", "y", [Series("a", [0, 1], [0, 1])])
    plain = draw_chart(chart)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert draw_chart(chart) == plain
        assert matplotlib.rcParams["font.size"] == 30


@pytest.mark.parametrize("name", ["model.safetensors", "report.html"])
def test_any_file_of_a_run_will_do_and_a_private_report_stays_private(name, run, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    for file in folder.glob("*.json"):
        file.write_text(file.read_text("utf-8"), "utf-16")
    (folder / "report.html").chmod(0o600)
    report = noctule.report(folder / name)
    assert (report.read_bytes(), report.stat().st_mode & 0o777) == (run.report.read_bytes(), 0o600)


def test_a_notebooks_backend_need_not_be_installed(run, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    environment = {**os.environ, "MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    assert command("report", folder, env=environment).returncode == 0
