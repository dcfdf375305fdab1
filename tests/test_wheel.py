"""What is installed is what is tested."""

import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_every_file_and_runs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)

    def files(folder):
        found = (file for file in (folder / "noctule").rglob("*") if file.is_file())
        return {f.relative_to(folder) for f in found if f.suffix not in (".pyc", "")}

    assert files(tmp_path) == files(ROOT / "src")
    # The working directory comes first on the path, so the checkout cannot stand in.
    script = "import noctule.cli as c; print(c.__file__); c.main(['recipes'])"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.startswith(str(tmp_path))
    assert "vgg-elm-gba" in output
