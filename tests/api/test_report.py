import base64
import os
import re
import shlex
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from support import QUICK, changed_sheet, read_sheet

import noctule
from noctule.foundation.files import csv_line
from noctule.options import TrainOptions, command_line

HOSTILE = '=<img src=x onerror="console.error(1)">&{{7*7}}'


@pytest.fixture(scope="module")
def hostile(squares, tiny_weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")

    def change(index, row):
        path = shutil.copy(row["path"], folder / f"{HOSTILE}{index}.png")
        return {
            "path": path.name,
            "label": HOSTILE + row["label"],
            "patient": HOSTILE + row["patient"],
            "site": HOSTILE + row["ward"],
        }

    return noctule.train(
        changed_sheet(squares, folder / "labels.csv", change),
        folder / "run",
        set=QUICK,
        folds=2,
        title=HOSTILE,
    )


def elements(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def test_the_file_is_self_contained_and_its_downloads_are_sound(hostile):
    found = elements(hostile.report.read_text("utf-8") + hostile._repr_html_())
    assert not any(tag == "script" or "onerror" in attributes for tag, attributes in found)
    addresses = [
        attributes[name]
        for _, attributes in found
        for name in ("src", "href")
        if name in attributes
    ]
    assert all(address.startswith(("data:", "#")) for address in addresses)
    downloads = {
        a["download"]: base64.b64decode(a["href"].partition(",")[2]).decode()
        for _, a in found
        if "download" in a
    }
    assert HOSTILE[:15] in "".join(ElementTree.fromstring(downloads["roc.svg"]).itertext())
    assert "\n\"'=<img" in downloads["confusion-matrix.csv"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_a_browser_shows_it_without_a_request_or_an_error(hostile, tmp_path):
    arguments = [
        *(
            "chromium",
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-sync",
        ),
        *(
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ),
        *("--enable-logging=stderr", f"--user-data-dir={tmp_path}", "--dump-dom"),
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]

    def show(page):
        return subprocess.run(
            [*arguments, page.as_uri()], capture_output=True, text=True, timeout=60
        )

    shown = show(hostile.report)
    assert "<h1>=&lt;img src=x" in shown.stdout
    assert ":CONSOLE" not in shown.stderr
    # The page's own policy turns any request into a console error, as this one proves.
    (tmp_path / "tampered.html").write_text(
        hostile.report.read_text("utf-8") + '<img src="other.png">', "utf-8"
    )
    assert re.search(":CONSOLE.*Content Security Policy", show(tmp_path / "tampered.html").stderr)


def test_cells_never_become_formulas(hostile):
    rows = read_sheet(hostile.folder / "predictions.csv")
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert csv_line(["@a", " +b", "-1", "+", -0.5, "-1+2"]) == "'@a,' +b,-1,+,-0.5,'-1+2\r\n"


def test_the_command_to_repeat_is_quoted_and_repeats(run, tmp_path):
    from noctule.cli import main

    words = shlex.split(command_line("train", TrainOptions("a b", "-o", positive="$(x);")))
    assert words == ["noctule", "train", "a b", "--out=-o", "--seed", "0", "--positive", "$(x);"]
    assert main([*shlex.split(run.metrics["command"])[1:], "--out", str(tmp_path)]) == 0
    assert read_sheet(tmp_path / "predictions.csv") == read_sheet(run.folder / "predictions.csv")
