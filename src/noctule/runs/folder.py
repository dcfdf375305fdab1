"""The output folder. It never loses a user's files, and an unfinished run in it can resume."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from noctule.foundation.errors import InputError, join_words
from noctule.foundation.files import checked_line, read_checked_lines, write_atomically
from noctule.foundation.types import PathLike
from noctule.scans.finding import MANIFEST, is_hidden

UNFINISHED = ".unfinished"
REVIEWED = "reviewed"
LOCK = ".noctule.lock"
FORMAT_VERSION = 2
MODEL_FILE = "model.safetensors"
METRICS_FILE = "metrics.json"
RESUMING = ("train", "compare")
COMMANDS = (*RESUMING, "predict", "evaluate", "score", "demo")
LIKELY_INPUTS = ("predictions.csv", "lesions.csv", "recipe.toml")  # results that users reuse


@dataclass(frozen=True)
class OutputFolder:
    """Results are gathered in a hidden subfolder, and are moved up only when all are there."""

    path: Path
    command: str
    overwrite: bool

    @classmethod
    def open(cls, out: PathLike, command: str, overwrite: bool) -> OutputFolder:
        """Return the folder, after checking that this command may write there."""
        folder = cls(Path(out).expanduser(), command, overwrite)
        folder.require_free()
        return folder

    @property
    def work(self) -> Path:
        """The subfolder that keeps checkpoints for a resumed run."""
        return self.path / UNFINISHED

    @property
    def staged(self) -> Path:
        """The subfolder that results are written to."""
        return self.work / "results"

    def require_free(self, identity: str | None = None) -> None:
        """Raise InputError if writing here could replace something without being asked to.

        Until the command's `identity` is known, any unfinished run might be its own.
        """
        nearest = next(
            folder for folder in (self.path, *self.path.absolute().parents) if folder.exists()
        )
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file. Give --out a folder.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"You have no permission to write in {nearest}. Choose another --out.")
        if kept := self._protected():
            raise InputError(f"{self.path} holds {kept}. Give --out another folder.")
        if self.overwrite or not self.path.exists():
            return
        if self.command in RESUMING and (unfinished := self._unfinished()):
            if identity not in (None, unfinished) and any(self.work.rglob("fold-*")):
                raise InputError(
                    f"{self.path} holds an unfinished run with other data or settings. "
                    "Choose another --out, or add --overwrite to discard it."
                )
            if identity in (None, unfinished):
                return
        if names := sorted(
            entry.name for entry in self.path.iterdir() if not is_hidden(entry.name)
        ):
            raise InputError(
                f"{self.path} is not empty (it holds {join_words(names, 3)}). Choose another "
                "--out, or add --overwrite."
            )

    @contextmanager
    def writing(
        self, identity: str, inputs: Callable[[], Iterable[Path]] = tuple
    ) -> Iterator[Path]:
        """Yield the folder to write results in, and publish them if all goes well.

        `inputs` lists the files that the command reads. None of them is ever replaced or removed.
        """
        self.require_free()
        self._refuse_to_replace(
            inputs, [*self.written(), *(self.path / name for name in LIKELY_INPUTS)]
        )
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path, "Wait for it, or choose another --out."):
            self.require_free(identity)
            stale = self.staged if self._unfinished() == identity else self.work
            shutil.rmtree(stale, ignore_errors=True)
            write_atomically(self.work / "identity", checked_line(identity))
            self.staged.mkdir()
            yield self.staged
            self._publish(inputs)

    def written(self) -> set[Path]:
        """Return the files that the same command wrote here before."""
        command, files = self._manifest()
        return {(self.path / name).resolve() for name in files if command == self.command}

    def _refuse_to_replace(
        self, inputs: Callable[[], Iterable[Path]], replaced: Iterable[Path]
    ) -> None:
        # Files are compared by identity, since links and letter case give one file many names.
        identities = {_identity(file) for file in replaced if file.is_file()}
        for file in inputs() if identities else ():
            if file.is_file() and _identity(file) in identities:
                raise InputError(
                    f"{file} is an input of this command, and the results in {self.path} would "
                    "replace it. Choose another --out."
                )

    def _protected(self) -> str:
        """Describe any review or other training here, which even `overwrite` must not spoil."""
        here, previous = self.path.resolve(), self._manifest()[0]
        if previous in RESUMING and previous != self.command:
            return "a trained run" if previous == "train" else "a comparison"
        if any((self.path / REVIEWED).glob("decisions/*")):
            return f"a review, in {REVIEWED}"
        if self.command not in RESUMING and any(self.work.rglob("fold-*")):
            return "an unfinished run"
        command, files = replace(self, path=here.parent)._manifest()
        is_listed = not files or f"{here.name}/{MODEL_FILE}" in files
        if command == "compare" and is_listed and (here / MODEL_FILE).is_file():
            return "a trained run of a comparison"
        # A comparison's own runs have no list of files.
        inner = here.glob(f"[0-9]*-*/{MANIFEST}") if self.command == "compare" else ()
        return next((f"results of another command in {file.parent.name}" for file in inner), "")

    def _publish(self, inputs: Callable[[], Iterable[Path]]) -> None:
        files = sorted(
            f.relative_to(self.staged).as_posix() for f in self.staged.rglob("*") if f.is_file()
        )
        self._refuse_to_replace(inputs, (self.path / name for name in files))
        command, earlier = self._manifest()
        # Only what the same command wrote here before is stale. Everything else is the user's.
        for name in set(earlier if command == self.command else ()) - set(files):
            if (stale := self.path / name).resolve().is_relative_to(self.path.resolve()):
                stale.unlink(missing_ok=True)
        write_atomically(self.path / MANIFEST, json.dumps([self.command, files]))
        for name in files:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.staged / name).replace(self.path / name)
        shutil.rmtree(self.work)

    def _unfinished(self) -> str | None:
        return next(read_checked_lines(self.work / "identity"), None)

    def _manifest(self) -> tuple[str, list[str]]:
        """Return the command that last wrote here, and its files."""
        try:
            command, files = json.loads((self.path / MANIFEST).read_bytes())
            # A run whose files were deleted by hand is no longer there.
            if command in COMMANDS and sum((self.path / name).is_file() for name in files):
                return str(command), list(files)
        except OSError, ValueError, TypeError:
            pass
        # Without the list nothing counts as stale, but the files show which command wrote them.
        if (self.path / METRICS_FILE).is_file():
            if (self.path / MODEL_FILE).is_file():
                return "train", []
            if any(self.path.glob(f"1-*/{MODEL_FILE}")):
                return "compare", []
        return "", []


def locked(folder: Path, advice: str) -> AbstractContextManager[object]:
    """Keep other commands out of a folder. The lock ends if this process is killed."""
    try:
        return FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another command is writing in {folder}. {advice}") from None


def _identity(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino


def find_result(path: Path, name: str, kind: str) -> Path:
    """Return a finished run's file of this name, given either the file or the run's folder."""
    file = path / name if path.is_dir() else path
    if file.is_file():
        return file
    if (file.parent / UNFINISHED).is_dir():
        raise InputError(
            f"{file.parent} holds unfinished work. Run the same command again to resume it."
        )
    raise InputError(f"There is no {kind} at {file}. Give a folder that `noctule train` finished.")


def require_known_format(file: Path, version: int, written_by: str) -> None:
    """Raise InputError if a later version of Noctule wrote the file in a newer format."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"{file} has format {version}, from Noctule {written_by}. This version reads up to "
            f"format {FORMAT_VERSION}, so upgrade Noctule."
        )
