"""`export`: a model as one ONNX file, for other software."""

import logging
import warnings
from pathlib import Path

import torch

from noctule.foundation.errors import InputError
from noctule.foundation.files import write_atomically
from noctule.options import ExportOptions, command
from noctule.runs.model import load
from noctule.tasks.base import Exportable


@command(ExportOptions)
def export(options: ExportOptions) -> Path:
    """Write an image classifier as one float32 ONNX file, from prepared pixels to probabilities."""
    file, model = Path(options.onnx).expanduser(), load(options.model)
    if file.suffix == ".safetensors":
        raise InputError(f"{file} is a model's name. Give --onnx a name that ends in .onnx.")
    if file.is_dir() or (file.exists() and not options.overwrite):
        raise InputError(f"{file} exists. Give --onnx another file name, or add --overwrite.")
    write_atomically(file, _to_onnx(model.task("cpu", "float32").exportable(model.state)))
    return file


def _to_onnx(exportable: Exportable) -> bytes:
    try:
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError("Export needs ONNX. Add it with: pip install onnx onnxscript") from None
    network, size = exportable.network.eval(), exportable.size
    example = 255 * torch.rand(2, 3, size, size, generator=torch.Generator())
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        network(example)  # this builds the backbones, which must not happen inside the trace
        program = torch.onnx.export(
            network,
            (example,),
            input_names=["pixels"],
            output_names=exportable.outputs,
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # these are stack traces, which hold this computer's paths
    program.model.graph.metadata_props.clear()
    program.model.metadata_props.update(exportable.metadata)
    return bytes(program.model_proto.SerializeToString())
