"""Read NIfTI 1 and 2 (single files or pairs), Analyze and MGH with nibabel."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.formats import open_unzipped
from noctule.scans.scan import Form, Request, Scan, long_axes_first, make_scan

UNIT_CODES = {1: 1000.0, 3: 0.001}  # millimetres in a metre and in a micrometre


def read_nifti(path: Path, request: Request) -> Scan:
    """Read a single NIfTI file, whatever its name."""
    with open_unzipped(path) as stream:
        version = nibabel.Nifti2Image if stream.read(8)[4:7] == b"n+2" else nibabel.Nifti1Image
        stream.seek(0)
        return _to_scan(version.from_stream(stream), "NIfTI", request)


def read_pair(path: Path, request: Request) -> Scan:
    """Read a `.hdr` file with its `.img` file, given either."""
    image = nibabel.load(path, mmap=False)
    return _to_scan(image, "NIfTI" if isinstance(image, nibabel.Nifti1Pair) else "Analyze", request)


def read_mgh(path: Path, request: Request) -> Scan:
    """Read FreeSurfer's MGH or MGZ."""
    with open_unzipped(path) as stream:
        return _to_scan(nibabel.MGHImage.from_stream(stream), "MGH", request)


def _to_scan(image: Any, name: str, request: Request) -> Scan:
    """Convert a nibabel image to a `Scan` in the same axis order. One slice gives a 2D scan."""
    header, shape = image.header, [int(size) for size in (*image.shape, 1, 1)[:3]]
    if np.prod(image.shape[3:]) > 1:
        raise InputError(
            f"it is {len(image.shape)}D, of shape {image.shape}: several time points, echoes or "
            "directions. Save the one volume to use as a file of its own"
        )
    dtype = header.get_data_dtype()
    if dtype.kind == "c":
        raise InputError("it holds complex numbers. Save their magnitude")
    order = long_axes_first(shape)
    request.check_size(*(shape[axis] for axis in order))
    new_shape = [shape[axis] for axis in order[: 2 if 1 in shape else 3]]
    if dtype.names:
        values = structured_to_unstructured(np.asarray(image.dataobj).reshape(new_shape))[..., :3]
    else:
        values = np.require(
            np.asarray(image.dataobj, np.float32).reshape(new_shape), requirements=["W", "E"]
        )
    unit = UNIT_CODES.get(int(header["xyzt_units"]) & 7, 1.0) if name == "NIfTI" else 1.0

    def convert(affine: Array) -> Array:
        return np.asarray(np.diag([unit, unit, unit, 1]) @ affine[:, [*order, 3]])

    forms = {key: Form(convert(form.affine), form.code) for key, form in _read_forms(image).items()}
    # Analyze has no orientation, unless SPM saved one in a .mat file.
    has_mat = "mat" in image.file_map and Path(image.file_map["mat"].filename).exists()
    zooms = (*header.get_zooms(), 0, 0)
    scan = make_scan(
        values,
        {"format": name, "bit depth": str(8 * dtype.itemsize)},
        rgb=bool(dtype.names),
        affine=convert(image.affine) if forms or has_mat or name == "MGH" else None,
        steps=[zooms[axis] * unit for axis in order],
    )
    return replace(scan, forms=forms, rows_first=False)


def _read_forms(image: Any) -> dict[str, Form]:
    forms = {}
    for name in ("sform", "qform") if isinstance(image, nibabel.Nifti1Pair) else ():
        with suppress(ValueError):  # an invalid qform must not prevent the use of a valid sform
            affine, code = getattr(image, f"get_{name}")(coded=True)
            if code and np.isfinite(affine).all():
                forms[name] = Form(affine, int(code))
    return forms
