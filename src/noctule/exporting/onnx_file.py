"""An image classifier as one ONNX file."""

import json
import logging
import warnings

import torch
from torch import Tensor, nn

from noctule.elm.calibration import calibrate
from noctule.foundation.checkpoint import Checkpoint, unnest
from noctule.foundation.errors import InputError
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Recipe
from noctule.recipes.classifiers.base import ClassifierRecipe


class _Pipeline(nn.Module):
    """The very functions that `predict` runs, so that the two cannot drift apart."""

    def __init__(self, recipe: ClassifierRecipe, model: Checkpoint, runtime: Runtime) -> None:
        super().__init__()
        self.describe = recipe.extractor(runtime).extract
        self.score = recipe.scorer(unnest(model.state, "recipe"), runtime, explain=False)
        self.calibration = unnest(model.state, "calibration")

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = {name: array[:, None] for name, array in self.describe(images / 255).items()}
        balanced, probabilities = calibrate(self.calibration, self.score(features).values)
        return probabilities, balanced.argmax(1)


def to_onnx(recipe: Recipe, model: Checkpoint, runtime: Runtime) -> bytes:
    """`pixels`, float32 (n, 3, size, size) from 0 to 255, to `probabilities` and `predicted`."""
    if not isinstance(recipe, ClassifierRecipe):
        raise InputError(
            "A lesion finder cannot be exported: it searches whole scans outside any network."
        )
    if recipe.not_exportable:
        raise InputError(
            f"The recipe {recipe.recipe!r} cannot be exported: {recipe.not_exportable}."
        )
    if model.metadata["dimensions"] != 2:
        raise InputError(
            "A model of volumes cannot be exported: each scan has its own number of slices."
        )
    try:
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError("Export needs ONNX. Add it with: pip install onnx onnxscript") from None
    pipeline = _Pipeline(recipe, model, runtime).eval()
    example = 255 * torch.rand(
        2, 3, recipe.view.size, recipe.view.size, generator=torch.Generator()
    )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        pipeline(example)  # builds the backbones, which must not happen inside the trace
        program = torch.onnx.export(
            pipeline,
            (example,),
            input_names=["pixels"],
            output_names=["probabilities", "predicted"],
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this computer's paths
    program.model.graph.metadata_props.clear()
    program.model.metadata_props.update(
        classes=json.dumps(model.metadata["classes"]), view=recipe.view.model_dump_json()
    )
    return bytes(program.model_proto.SerializeToString())
