"""NIfTI 1 and 2."""

import gzip
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from noctule.foundation.aliases import Array
from noctule.foundation.errors import InputError
from noctule.scans.formats import is_gzipped
from noctule.scans.scan import Scan, check_size, make_scan

MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the header's unit code: metre, micrometre


def read_nifti(path: Path) -> Scan:
    """Read a NIfTI file in its own array order. A single slice becomes a 2D scan."""
    with (gzip.open if is_gzipped(path) else open)(path, "rb") as stream:
        head = stream.read(348)
        if head[344:348] == b"ni1\0" or head[4:7] == b"ni2":
            return _as_scan(nibabel.load(path, mmap=False))
        stream.seek(0)
        version = nibabel.Nifti2Image if head[4:7] == b"n+2" else nibabel.Nifti1Image
        return _as_scan(version.from_stream(stream))


def _as_scan(image: Any) -> Scan:
    header, shape = image.header, (*image.shape, 1, 1)[:3]
    if np.prod(image.shape[3:]) > 1:
        raise InputError(
            f"it is {len(image.shape)}D, of shape {image.shape}: several time points, echoes or "
            "directions. Save the one volume to use as a file of its own"
        )
    stored = header.get_data_dtype()
    if stored.kind == "c":
        raise InputError("it holds complex numbers. Save their magnitude")
    order = [axis for axis in range(3) if shape[axis] > 1]
    order += [axis for axis in range(3) if axis not in order]
    check_size(*(shape[axis] for axis in order))
    kept = [size for size in shape if size > 1]
    if stored.names:
        values = structured_to_unstructured(np.asarray(image.dataobj).reshape(kept))[..., :3]
    else:
        values = np.require(
            np.asarray(image.dataobj, np.float32).reshape(kept), requirements=["W", "E"]
        )
    unit = MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    return make_scan(
        values,
        {"format": "NIfTI", "bit depth": str(8 * stored.itemsize)},
        rgb=bool(stored.names),
        affine=_affine(image, order, unit),
        spacing=[float(header["pixdim"][1 + axis]) * unit for axis in order[: len(kept)]],
    )


def _affine(image: Any, order: list[int], unit: float) -> Array | None:
    if not (image.header["sform_code"] or image.header["qform_code"]):
        return None
    affine: Array = np.diag([unit, unit, unit, 1]) @ image.affine[:, [*order, 3]]
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError("its affine is singular or not finite. Convert the scan again")
    return affine
