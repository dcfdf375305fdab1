"""The model file: tensors and JSON in one safetensors file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from noctule.cohort.listing import Listing, list_inputs
from noctule.foundation.checkpoint import CHECKSUM, Checkpoint
from noctule.foundation.cluster import Cluster
from noctule.foundation.errors import InputError
from noctule.foundation.hardware import choose_hardware
from noctule.foundation.types import PathLike, Row
from noctule.foundation.version import VERSION
from noctule.networks.runtime import Runtime
from noctule.networks.weights import Weights, WeightsIdentity
from noctule.options import Layout
from noctule.recipes.base import Recipe
from noctule.recipes.catalogue import build_recipe
from noctule.runs.folder import MODEL_FILE, UNFINISHED
from noctule.studies.kinds import make_predictor

FORMAT_VERSION = 2


@dataclass(frozen=True, eq=False)
class Model:
    """A trained classifier or lesion finder.

    Attributes:
        recipe: every setting, including how scans are prepared.
        backbones: the exact pretrained weights that it was built on.
        learnt: its arrays, and facts such as the classes and the cross-validated result.
    """

    recipe: Recipe
    backbones: Sequence[WeightsIdentity]
    learnt: Checkpoint

    @property
    def classes(self) -> list[str]:
        """The class names; empty for a lesion finder."""
        return list(self.learnt.metadata.get("classes", []))

    def __repr__(self) -> str:
        return f"Model(recipe={self.recipe.recipe!r}, classes={self.classes})"

    def predict(self, *inputs: PathLike, device: str = "auto") -> list[Row]:
        """The rows that `noctule.predict` would write to predictions.csv; nothing is written."""
        runtime = self.runtime(device)
        predictor = make_predictor(self.recipe, self.learnt, runtime, {})
        answers = predictor.answers(self.list_inputs(inputs, Layout()).cases, runtime)
        return [row for answer in answers for row in answer.tables["predictions.csv"]]

    def list_inputs(self, inputs: Sequence[PathLike], layout: Layout) -> Listing:
        """The scans at these files, folders and sheets, with DICOM grouped as this model needs."""
        volumes = self.learnt.metadata.get("dimensions") != 2
        return list_inputs([Path(each).expanduser() for each in inputs], layout, volumes=volumes)

    def runtime(
        self, device: str, cluster: Cluster | None = None, precision: str | None = None
    ) -> Runtime:
        """This machine's hardware, held to the model's own backbone weights."""
        weights = Weights({identity.name: identity for identity in self.backbones})
        return Runtime(
            choose_hardware(device, precision or self.recipe.precision), weights, cluster
        )

    def save(self, path: PathLike) -> None:
        """Write the model file."""
        facts = {
            "format_version": FORMAT_VERSION,
            "noctule_version": VERSION,
            "recipe": self.recipe.model_dump(mode="json"),
            "backbones": [vars(identity) for identity in self.backbones],
            "learnt": self.learnt.metadata,
        }
        Checkpoint(self.learnt.state, facts).save(Path(path))


def load(path: PathLike | Model) -> Model:
    """Open a run's folder or its model file. No code in the file is run."""
    if isinstance(path, Model):
        return path
    file = Path(path).expanduser()
    file = file / MODEL_FILE if file.is_dir() else file
    if not file.is_file() and (file.parent / UNFINISHED).is_dir():
        raise InputError(
            f"{file.parent} holds unfinished work. Run the same `noctule train` again to resume it."
        )
    if not file.is_file():
        raise InputError(
            f"There is no model at {file}. Give the folder that `noctule train` finished."
        )
    try:
        bundle = Checkpoint.read(file)
        facts = bundle.metadata
        if facts["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{file} has format {facts['format_version']}, from Noctule "
                f"{facts['noctule_version']}. This version reads up to format {FORMAT_VERSION}: "
                "upgrade Noctule."
            )
        if facts["format_version"] != 1 or CHECKSUM in facts:  # format 1 had none
            bundle.verified()
        backbones = [WeightsIdentity(**identity) for identity in facts["backbones"]]
        return Model(
            build_recipe(facts["recipe"]), backbones, Checkpoint(bundle.state, facts["learnt"])
        )
    except InputError:
        raise
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{file} is not a Noctule model, or is damaged. Copy it again.") from None
