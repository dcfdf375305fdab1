"""A trained model, and its file: tensors and JSON in one safetensors file."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from noctule.cohort.headings import ModelLayout, is_header
from noctule.cohort.listing import Listing, list_inputs
from noctule.foundation.checkpoint import CHECKSUM, Checkpoint, State, nest
from noctule.foundation.errors import InputError
from noctule.foundation.files import write_atomically
from noctule.foundation.hardware import choose_hardware
from noctule.foundation.types import Array, PathLike, Row
from noctule.foundation.version import VERSION
from noctule.networks.runtime import Runtime, Weights, WeightsIdentity
from noctule.options import Layout, OutputOptions, SheetOptions, as_tuple, option_values
from noctule.recipes.base import Recipe
from noctule.recipes.catalogue import build_recipe
from noctule.runs.folder import FORMAT_VERSION, MODEL_FILE, find_result, require_known_format
from noctule.runs.runner import Runner
from noctule.runs.writing import carried_columns, case_cells
from noctule.tasks import task_type
from noctule.tasks.base import Task
from noctule.tasks.prediction import Prediction


@dataclass(frozen=True, eq=False)
class Model:
    """A trained model of any task.

    Attributes:
        recipe: every setting, including how scans are prepared.
        backbones: the exact pretrained weights that it was built on.
        state: the tensors that it learnt.
        metadata: JSON values, such as its task, its classes and its cross-validated result.
    """

    recipe: Recipe
    backbones: Sequence[WeightsIdentity]
    state: State
    metadata: Mapping[str, Any]

    @property
    def classes(self) -> list[str]:
        """The names of the classes or grades. Other models have none."""
        return list(self.metadata.get("classes", []))

    def __repr__(self) -> str:
        return f"Model(recipe={self.recipe.recipe!r}, classes={self.classes})"

    def predict(
        self, *inputs: Any, device: str = "auto", answer_all: bool = False
    ) -> list[PredictedRow]:
        """Return the rows that `noctule.predict` would write, without writing anything.

        An input may be a path, an array, a `Scan`, a data frame, a mapping from a sheet's headings
        to one case's values, or a list of those.
        """
        layout = self.layout(SheetOptions())
        given = [each for many in inputs for each in as_tuple(_as_row(many, layout))]
        task, listed = self.task(device), self.list_inputs(given, SheetOptions())
        predictor = task.predictor_type(
            task, self.state, OutputOptions(answer_all=answer_all), scored=False
        )
        cases, carried = task.read_inputs(listed.cases), carried_columns(listed, predictor.columns)
        for note in (*listed.notes, *task.input_notes(cases, self.state)):
            warnings.warn(note, stacklevel=2)
        predictions = zip(cases, Runner(task).predict(predictor, cases), strict=True)
        return [PredictedRow(case_cells(case, carried), each) for case, each in predictions]

    def layout(self, options: SheetOptions) -> Layout:
        """Return how to read a sheet: as the user says, or else as in training."""
        given = option_values(options, Layout if isinstance(options, Layout) else SheetOptions)
        if not given.get("mask_classes"):
            classes = self.metadata.get("mask_classes", {})
            given["mask_classes"] = {value: name for name in classes for value in classes[name]}
        return ModelLayout(**given, remembered=self.metadata["columns"])

    def list_inputs(self, inputs: Sequence[Any], options: SheetOptions) -> Listing:
        """List the cases to predict. A model of volumes gets whole DICOM series."""
        return list_inputs(inputs, self.layout(options), volumes=self.metadata["dimensions"] != 2)

    def task(self, device: str, precision: str | None = None) -> Task:
        """Return the model's task on this device. It accepts only the model's own backbones."""
        weights = Weights({identity.name: identity for identity in self.backbones})
        hardware = choose_hardware(device, precision or self.recipe.precision)
        if "precision" not in self.metadata:  # it is older than int8, and answers as it always did
            hardware = replace(hardware, int8=False)
        runtime = Runtime(hardware, weights)
        return task_type(self.metadata["task"])(self.recipe, runtime, self.metadata)

    def save(self, path: PathLike) -> None:
        """Write the model file."""
        metadata = {
            "format_version": FORMAT_VERSION,
            "noctule_version": VERSION,
            "recipe": self.recipe.model_dump(mode="json"),
            "backbones": [vars(identity) for identity in self.backbones],
            "learnt": self.metadata,
        }
        Checkpoint(self.state, metadata).save(Path(path))


class PredictedRow(dict[str, Any]):
    """A row of predictions.csv.

    Attributes:
        mask: for a lesion finder, an array on the scan's own grid. It is boolean, or with classes
            holds their values. Other models give None.
        lesions: the rows of lesions.csv that were detected.
    """

    def __init__(self, cells: Row, prediction: Prediction) -> None:
        super().__init__(cells | {"error": ""} | prediction.cells)
        self.mask = prediction.arrays.get("mask")
        self.lesions = [row for row in prediction.tables.get("lesions.csv", ()) if row["detected"]]


def _as_row(given: Any, layout: Layout) -> Any:
    """Turn one row of a pandas frame into a mapping, since it would pass for a list of paths."""
    is_series = hasattr(given, "to_dict") and getattr(given, "ndim", 0) == 1
    return given.to_dict() if is_series and is_header([*map(str, given.index)], layout) else given


def write_model(
    folder: Path, task: Task, state: State, fingerprints: Mapping[str, Array], estimates: Row
) -> None:
    """Write a trained model and its recipe. `fingerprints` recognise its training scans."""
    seen = {name: torch.from_numpy(array) for name, array in fingerprints.items()}
    backbones = list(task.runtime.weights.pinned.values())
    metadata = {"task": task.name, **task.metadata, **estimates}
    metadata["precision"] = task.runtime.hardware.precision
    Model(task.recipe, backbones, {**state, **nest(seen=seen)}, metadata).save(folder / MODEL_FILE)
    write_atomically(folder / "recipe.toml", task.recipe.toml())


def load(path: PathLike | Model) -> Model:
    """Open a run's folder or its model file. No code in the file is run."""
    if isinstance(path, Model):
        return path
    file = find_result(Path(path).expanduser(), MODEL_FILE, "model")
    try:
        saved = Checkpoint.read(file)
        metadata = saved.metadata
        require_known_format(file, metadata["format_version"], metadata["noctule_version"])
        if metadata["format_version"] != 1 or CHECKSUM in metadata:  # format 1 had no checksum
            saved.verified()
        learnt = metadata["learnt"]
        # Early models name neither their task, of which there were two, nor their columns.
        task = "classification" if "classes" in learnt else "segmentation"
        learnt = {"task": task, "columns": {}, **learnt}
        backbones = [WeightsIdentity(**identity) for identity in metadata["backbones"]]
        return Model(build_recipe(metadata["recipe"]), backbones, saved.state, learnt)
    except InputError:
        raise
    except KeyError, TypeError, ValueError:
        raise InputError(f"{file} is not a Noctule model, or is damaged. Copy it again.") from None
