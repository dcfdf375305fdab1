"""The review of one run: its worklist, its open cases, and saving each decision."""

import re
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from noctule.foundation.errors import InputError, count
from noctule.foundation.types import Array, Row
from noctule.reviewing.actions import Action, lesion_event, require_decided
from noctule.reviewing.journal import Journal
from noctule.reviewing.lesions import Lesions
from noctule.reviewing.results import Results
from noctule.reviewing.viewing import Projection, Shown, open_scans
from noctule.runs.cases import PredictedCase, read_cases
from noctule.runs.folder import REVIEWED
from noctule.scans.drawing import encode_picture, with_heat
from noctule.scans.regions import read_region
from noctule.scans.scan import split_name

KEPT_CASES = 3  # the one on the page, the one before it, and the next
SIGNS = {"dark": -1.0, "bright": 1.0}


class OutOfDateError(InputError):
    """Another page has changed the case since this one showed it."""


@dataclass(frozen=True, eq=False)
class OpenCase:
    """A case in memory. It has `lesions` or, if it has a label instead, maybe a `region`."""

    scans: list[Shown]
    lesions: Lesions | None = None
    region: Array | None = None


class Session:
    """Cases are numbered by their place in the run, from 0. Any thread may call any method."""

    def __init__(self, folder: Path) -> None:
        self.folder, (self.run, listed) = folder, read_cases(folder)
        cases = [each for each in listed if each.cells.keys() - {"error"}]
        self.classes: list[str] = self.run["metadata"].get("classes", [])
        self.has_masks = any("predicted_mask" in each.cells for each in cases)
        if cases and not self.has_masks and not self.classes:
            raise InputError(
                f"{folder} holds a run of the task {self.run['task']}. Only masks, classes and "
                "grades can be reviewed."
            )
        self.cases, self.failed = cases, len(listed) - len(cases)
        if not cases:
            raise InputError(f"No scan in {folder} has a prediction, so there is none to review.")
        if not any(split_name(each.case.source.path)[0].exists() for each in cases):
            raise InputError(
                f"None of the scans of {folder} can be found. The first was "
                f"{cases[0].case.source.path}. Put them back, or predict again from their files."
            )
        self.results = Results(folder / REVIEWED, self.run)
        decisions = self.results.decisions
        self.journals = [Journal(decisions / f"{each.case.id}.txt") for each in cases]
        self.order = np.argsort(-_doubts(cases, self.classes), kind="stable").tolist()
        self._lock, self._reader = threading.RLock(), ThreadPoolExecutor(2)
        self._open: dict[int, Future[OpenCase]] = {}
        self._is_sheet_stale = False

    def repair(self) -> str:
        """Write any result that a crash or a full disk left out. Return a note for the user."""
        for number, journal in enumerate(self.journals):
            mask = (journal.result or {}).get("mask")
            if mask and not (self.results.folder / mask).is_file():
                lesions = self._case(number).lesions
                assert lesions is not None
                self.results.write_mask(self.cases[number].case, lesions)
        self._read_ahead(self.order)
        return self._write_sheet() if any(each.version for each in self.journals) else ""

    def worklist(self) -> Row:
        """Return the run's description and its cases, the most doubtful first."""
        odd = sum(bool(re.search("[\ud800-\udfff]", str(c.case.source.path))) for c in self.cases)
        notes = {
            f"{count(self.failed, 'scan')} without a prediction cannot be reviewed.": self.failed,
            f"labels.csv cannot spell {count(odd, 'path')} in another encoding than UTF-8. "
            "Rename the files, and correct the sheet.": odd,
        }
        return {
            "title": self.folder.resolve().name,
            "hasMasks": self.has_masks,
            "classes": self.classes or [*self.run["metadata"].get("mask_classes", {})],
            "command": self.results.train_command(),
            "note": " ".join(filter(notes.get, notes)),
            "cases": [self._listed(number) for number in self.order],
        }

    def show(self, number: int) -> Row:
        """Return a case for the page, and start to read the next unfinished one."""
        state = self._state(number, self._case(number))
        self._read_ahead(self.order[self.order.index(number) + 1 :])
        return state | {"scans": [each.describe() for each in self._case(number).scans]}

    def cut(self, number: int, scan: int, plane: int, index: int, projection: Projection) -> bytes:
        """Return a slice's values, then each pixel's lesion as uint32, and its class as uint8."""
        case = self._case(number)
        shown = case.scans[scan]
        if not 0 <= index < shown.shape[shown.planes[plane].axes[0]]:
            raise IndexError(index)
        with self._lock:
            marks = [case.lesions.owners, case.lesions.classes] if case.lesions else []
            if case.region is not None and not scan:
                marks = [case.region, case.region]
            return shown.cut(plane, index, projection, marks)

    def heat_map(self, number: int) -> bytes:
        """Return a PNG of the view that the model saw, under its heat map."""
        arrays = self.cases[number].heat_arrays()
        if (view := self._inputs.main_view(self.cases[number].case, arrays)) is None:
            raise InputError("The scan can no longer be read.")
        picture, case = Image.fromarray(with_heat(view, arrays["heat"])), self._case(number)
        if case.region is None and len(case.scans) == 1:  # undo the model's stretch to a square
            shown = case.scans[0]
            height, width = (shown.spacing * shown.shape)[[*shown.planes[0].axes[1:]]]
            sides = np.ceil(picture.width * np.divide([width, height], max(width, height)))
            picture = picture.resize((int(sides[0]), int(sides[1])))
        return encode_picture(np.asarray(picture), "PNG")

    def act(self, number: int, action: Action) -> Row:
        """Save an action and return the case after it. If this raises, nothing has changed."""
        case, journal = self._case(number), self.journals[number]
        with self._lock:
            if action.version != journal.version:
                raise OutOfDateError(
                    "This scan was changed in another tab, so your last step was not saved. It is "
                    "now shown as that tab left it."
                )
            before, event = journal.result, self._event(case, action, journal)
            if case.lesions:
                self._save_lesions(number, case.lesions, event)
            else:
                journal.append(event)
            self._is_sheet_stale |= journal.result != before
            note = self._write_sheet() if self._is_sheet_stale else ""
            if before and "mask" in before and not journal.result and not self._is_sheet_stale:
                (self.results.folder / before["mask"]).unlink(missing_ok=True)
            return self._state(number, case) | {"note": note, "changed": event.get("lesions", [])}

    def _event(self, case: OpenCase, action: Action, journal: Journal) -> Row:
        if action.do == "undo":
            if not journal.events:
                raise InputError("There is nothing to undo in this scan.")
            return {"undo": True, "lesions": journal.events[-1].get("lesions", [])}
        if not case.lesions:
            if action.do != "finish" or action.label not in (None, *self.classes):
                raise InputError("Choose one of the model's classes.")
            return {"result": {} if action.label is None else {"label": action.label}}
        if action.do == "finish":
            require_decided(case.lesions)
            return {"result": {}}
        if action.kind > max(1, len(self.run["metadata"].get("mask_classes", {}))):
            raise InputError("Choose one of the model's classes.")
        values = case.scans[action.sequence].values
        values = values[..., 0] if values.shape[-1] == 1 else values.mean(-1)
        sign = SIGNS.get(self.run["recipe"].get("polarity"))
        return lesion_event(action, case.lesions, values, sign)

    def _save_lesions(self, number: int, lesions: Lesions, event: Row) -> None:
        journal = self.journals[number]
        event |= {"of": lesions.digest}
        events = journal.after(event)
        try:
            if event.get("undo"):
                lesions.replay(events)
            else:
                lesions.apply(event)
            # The mask comes first, so that a case is never finished without it.
            if events and "result" in events[-1]:
                events[-1]["result"] = self.results.write_mask(self.cases[number].case, lesions)
            journal.append(event)
        except OSError:
            lesions.replay(journal.events)
            raise

    def _write_sheet(self) -> str:
        self._is_sheet_stale = True
        pairs = zip(self.cases, self.journals, strict=True)
        try:
            note = self.results.write_sheet((c.case, j.result) for c, j in pairs if j.result)
        except OSError as error:
            return (
                f"Your decisions are saved, but labels.csv could not be written ({error.strerror})"
                ". Free some space, or close the file. It is written again with your next step."
            )
        self._is_sheet_stale = False
        return note

    def _listed(self, number: int) -> Row:
        case, cells, journal = (
            self.cases[number].case,
            self.cases[number].cells,
            self.journals[number],
        )
        result = journal.result
        if self.has_masks:
            # The review of a scored run starts from the user's lesions, and adds the others.
            proposed = cells.get("true_count", 0) + cells.get(
                "false_positives", cells["lesion_count"]
            )
            summary = (
                count(result["lesion_count"], "lesion") if result else count(proposed, "candidate")
            )
        else:
            label = cells.get("label", cells["predicted"])
            summary = str(label if result is None else result.get("label", "unsure"))
        status = "finished" if result is not None else "started" if journal.events else "new"
        listed = {"number": number, "path": case.path, "summary": summary, "status": status}
        return listed | {"unsure": result == {} or bool(result and result.get("unsure_count"))}

    def _state(self, number: int, case: OpenCase) -> Row:
        predicted, journal = self.cases[number], self.journals[number]
        with self._lock:
            return {
                **self._listed(number),
                "version": journal.version,
                "patient": predicted.case.patient,
                "cells": predicted.cells,
                "hasHeat": bool(predicted.heat),
                "result": journal.result,
                "lesions": case.lesions.describe() if case.lesions else [],
            }

    def _read_ahead(self, numbers: list[int]) -> None:
        if (number := next((n for n in numbers if self.journals[n].result is None), -1)) >= 0:
            self._reading(number)

    def _reading(self, number: int) -> Future[OpenCase]:
        with self._lock:
            future = self._open.pop(number, None)
            if future is None or (future.done() and future.exception()):
                future = self._reader.submit(self._read, number)
            self._open[number] = future
            if len(self._open) > KEPT_CASES:
                del self._open[next(iter(self._open))]
            return future

    def _case(self, number: int) -> OpenCase:
        return self._reading(number).result()

    def _read(self, number: int) -> OpenCase:
        predicted, journal = self.cases[number], self.journals[number]
        case, headings = predicted.case, self.results.headings
        scans = open_scans(case, headings, on_one_grid=self.has_masks)
        if not self.has_masks:
            if not case.region:
                return OpenCase(scans)
            region = read_region(case.region, scans[0].scan).reshape(scans[0].shape)
            return OpenCase(scans, region=region.view(np.uint8))
        lesions = Lesions(predicted, scans[0], self.folder)
        if any(event["of"] != lesions.digest for event in journal.events):
            raise InputError(
                f"The masks of {case.path} have changed since its review began. Put them back, "
                f"or remove {journal.file} and start the review again."
            )
        lesions.replay(journal.events)
        return OpenCase(scans, lesions)

    @cached_property
    def _inputs(self) -> Any:
        # Only heat maps need the recipe's way of preparing a scan, which loads torch.
        from noctule.recipes.catalogue import build_recipe
        from noctule.runs.model import Model

        metadata = {**self.run["metadata"], "task": self.run["task"]}
        task: Any = Model(build_recipe(self.run["recipe"]), [], {}, metadata).task("cpu")
        return task.inputs


def _doubts(cases: list[PredictedCase], classes: list[str]) -> Array:
    """Rate each case by how unsure the model was, and by how far it is from any given truth."""
    scores = (each.candidates["score"][each.candidates["detected"]] for each in cases)
    threshold = min(np.concatenate([*scores]).tolist(), default=0.0)

    def doubt(each: PredictedCase) -> float:
        cells = each.cells
        if classes:
            chance = cells[f"p_{cells.get('label', cells['predicted'])}"]
            return float(1 - chance + cells.get("unfamiliar", 0))
        errors = (
            cells.get("true_count", 0) - cells.get("found", 0) + cells.get("false_positives", 0)
        )
        near = np.exp(-4 * (each.candidates["score"] - threshold) ** 2).sum()
        return float(errors + near / (1 + near))

    return np.array([*map(doubt, cases)])
