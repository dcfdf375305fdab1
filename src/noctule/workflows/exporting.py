"""`export`: a model for other software."""

from pathlib import Path

from noctule.exporting.onnx_file import to_onnx
from noctule.foundation.errors import InputError
from noctule.foundation.types import PathLike
from noctule.foundation.writing import write_whole
from noctule.runs.model import Model, load


def export(model: PathLike | Model, onnx: PathLike, *, overwrite: bool = False) -> Path:
    """Write an image classifier as one float32 ONNX file, from prepared pixels to probabilities."""
    file, model = Path(onnx).expanduser(), load(model)
    if file.suffix == ".safetensors":
        raise InputError(f"{file} is a model's name. Give --onnx a name that ends in .onnx.")
    if file.is_dir() or (file.exists() and not overwrite):
        raise InputError(f"{file} exists. Give --onnx another file name, or add --overwrite.")
    write_whole(
        file, to_onnx(model.recipe, model.learnt, model.runtime("cpu", precision="float32"))
    )
    return file
