"""Write a mask with its scan's geometry, so that any viewer overlays it correctly."""

import gzip

import numpy as np

from noctule.foundation.types import Array
from noctule.scans.drawing import encode_picture
from noctule.scans.scan import Form, Scan

VOLUME_FORMATS = ("NIfTI", "Analyze", "MGH", "NRRD", "MetaImage")
SCANNER_SPACE = 1  # the NIfTI code for scanner coordinates


def encode_mask(mask: Array, image: Scan) -> tuple[str, bytes]:
    """Return a suffix and file content: PNG for a picture, else NIfTI with the scan's forms."""
    if mask.ndim == 2 and (image.tags["format"] not in VOLUME_FORMATS):
        return ".png", encode_picture(255 * mask.astype(np.uint8), "PNG")
    import nibabel
    from nibabel.spatialimages import HeaderDataError

    file = nibabel.Nifti1Image(mask.astype(np.uint8), None)
    sizes = image.voxel_mm[: mask.ndim]
    if not np.isnan(sizes).any():
        file.header.set_xyzt_units("mm")
        file.header.set_zooms(sizes)
    forms = image.forms
    if not forms and image.affine is not None:
        forms = dict.fromkeys(("sform", "qform"), Form(image.affine, SCANNER_SPACE))
    if sform := forms.get("sform"):
        file.header.set_sform(sform.affine, sform.code)
    if qform := forms.get("qform"):
        try:
            file.header.set_qform(qform.affine, qform.code, strip_shears=False)
        except HeaderDataError:  # a qform cannot represent the shear from gantry tilt
            file.header["qform_code"] = 0
    return ".nii.gz", gzip.compress(file.to_bytes(), compresslevel=1, mtime=0)
