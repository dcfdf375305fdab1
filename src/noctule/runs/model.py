"""A trained model, and its file: tensors and JSON in one safetensors file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from noctule.cohort.listing import Listing, list_inputs
from noctule.foundation.checkpoint import CHECKSUM, Checkpoint, State
from noctule.foundation.errors import InputError
from noctule.foundation.hardware import choose_hardware
from noctule.foundation.types import PathLike, Row
from noctule.foundation.version import VERSION
from noctule.networks.runtime import Runtime, Weights, WeightsIdentity
from noctule.options import Layout, OutputOptions
from noctule.recipes.base import Recipe
from noctule.recipes.catalogue import build_recipe
from noctule.runs.folder import FORMAT_VERSION, MODEL_FILE, find_result, require_known_format
from noctule.runs.runner import Runner
from noctule.tasks import task_type
from noctule.tasks.base import Task


@dataclass(frozen=True, eq=False)
class Model:
    """A trained classifier or lesion finder.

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
        """The names of the classes. A lesion finder has none."""
        return list(self.metadata.get("classes", []))

    def __repr__(self) -> str:
        return f"Model(recipe={self.recipe.recipe!r}, classes={self.classes})"

    def predict(self, *inputs: PathLike, device: str = "auto") -> list[Row]:
        """Return the rows that `noctule.predict` would write, without writing anything."""
        task, cases = self.task(device), self.list_inputs(inputs, Layout()).cases
        predictor = task.predictor_type(task, self.state, OutputOptions(), scored=False)
        predictions = Runner(task).predict(predictor, cases)
        return [
            {"path": case.path, "patient": case.patient, **prediction.cells}
            for case, prediction in zip(cases, predictions, strict=True)
        ]

    def list_inputs(self, inputs: Iterable[PathLike], layout: Layout) -> Listing:
        """List the scans in files, folders and sheets. A model of volumes gets whole series."""
        paths = [Path(each).expanduser() for each in inputs]
        return list_inputs(paths, layout, volumes=self.metadata["dimensions"] != 2)

    def task(self, device: str, precision: str | None = None) -> Task:
        """Return the model's task on this device. It accepts only the model's own backbones."""
        weights = Weights({identity.name: identity for identity in self.backbones})
        runtime = Runtime(choose_hardware(device, precision or self.recipe.precision), weights)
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
        # Early models do not name their task, of which there were two.
        learnt = {"task": "classification" if "classes" in learnt else "segmentation", **learnt}
        backbones = [WeightsIdentity(**identity) for identity in metadata["backbones"]]
        return Model(build_recipe(metadata["recipe"]), backbones, saved.state, learnt)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{file} is not a Noctule model, or is damaged. Copy it again.") from None
