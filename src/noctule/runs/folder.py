"""The output folder: nothing of the user's is lost, and an unfinished run can go on."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from noctule.foundation.errors import InputError
from noctule.foundation.writing import write_whole
from noctule.scans.finding import is_hidden

UNFINISHED = ".unfinished"
MANIFEST = ".noctule.json"
LOCK = ".noctule.lock"
RESUMING = ("train", "compare")


@dataclass(frozen=True)
class OutputFolder:
    """Results are gathered in a hidden subfolder, and moved up only when all are there."""

    path: Path
    command: str
    overwrite: bool

    @property
    def work(self) -> Path:
        """Where finished steps wait for a resumed run."""
        return self.path / UNFINISHED

    @property
    def staged(self) -> Path:
        """Where results are written."""
        return self.work / "results"

    def require_free(self, identity: str | None = None) -> None:
        """Stop if writing here could replace something unasked.

        Before the command's `identity` is known, any unfinished run might be its own.
        """
        nearest = next(
            folder for folder in (self.path, *self.path.absolute().parents) if folder.exists()
        )
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file. Give --out a folder.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"You have no permission to write in {nearest}. Choose another --out.")
        previous = self._manifest()[0]
        if previous == "train" != self.command:
            raise InputError(f"{self.path} holds a trained run. Give --out another folder.")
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
                f"{self.path} is not empty (it holds {', '.join(names[:3])}"
                f"{', ...' * (len(names) > 3)}). Choose another --out, or add --overwrite."
            )

    @contextmanager
    def writing(self, identity: str) -> Iterator[Path]:
        """Yield the folder to write results in, and publish them if all goes well."""
        self.require_free()
        with self._alone():
            self.require_free(identity)
            stale = self.staged if self._unfinished() == identity else self.work
            shutil.rmtree(stale, ignore_errors=True)
            write_whole(self.work / "identity", identity)
            self.staged.mkdir()
            yield self.staged
            self._publish()

    def written(self) -> set[Path]:
        """The files that the same command wrote here before."""
        command, files = self._manifest()
        return {(self.path / name).resolve() for name in files if command == self.command}

    def _alone(self) -> AbstractContextManager[object]:
        """Two commands in one folder would mix their results. A killed one's lock ends with it."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            return FileLock(self.path / LOCK).acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another command is writing in {self.path}. Wait for it, or choose another --out."
            ) from None

    def _publish(self) -> None:
        files = sorted(
            f.relative_to(self.staged).as_posix() for f in self.staged.rglob("*") if f.is_file()
        )
        command, earlier = self._manifest()
        # Only what the same command wrote here before is stale; all else is the user's.
        for name in set(earlier if command == self.command else ()) - set(files):
            if (stale := self.path / name).resolve().is_relative_to(self.path.resolve()):
                stale.unlink(missing_ok=True)
        write_whole(self.path / MANIFEST, json.dumps([self.command, files]))
        for name in files:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.staged / name).replace(self.path / name)
        shutil.rmtree(self.work)

    def _unfinished(self) -> str | None:
        file = self.work / "identity"
        return file.read_text("utf-8") if file.is_file() else None

    def _manifest(self) -> tuple[str, list[str]]:
        file = self.path / MANIFEST
        command, files = json.loads(file.read_bytes()) if file.is_file() else ("", [])
        # A run whose files were deleted by hand is no longer there.
        return (command, files) if any((self.path / name).exists() for name in files) else ("", [])
