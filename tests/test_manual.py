"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from noctule.cli.arguments import build_parser
from noctule.workflows.comparing import load_variant

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


def test_the_python_examples_run(squares, tmp_path, monkeypatch):
    shutil.copytree(squares.parent, tmp_path / "scans")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(ROOT / "docs/python.md", "python")), names)
    assert names["model"].classes[names["predicted"][0]] == names["rows"][0]["predicted"]
    assert names["result"].x == pytest.approx([0.01, 3], abs=0.01)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_resolve(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True) or [""]
        if program == "noctule":
            options = vars(build_parser().parse_args(arguments))
            recipes = options.get("recipe", [])
            for name in [recipes] if isinstance(recipes, str) else recipes:
                assert load_variant(name, options.get("set", ())).summary()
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
