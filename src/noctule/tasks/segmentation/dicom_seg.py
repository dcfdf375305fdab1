"""Writing the lesions of a DICOM series as a DICOM segmentation of that series."""

import io
import re
import threading
import warnings
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.foundation.version import VERSION
from noctule.scans.dicom.stacking import gather_into_slabs
from noctule.scans.reading import locate_source, read_source
from noctule.scans.scan import Source

# A SEG must repeat these. Anonymisers remove them or leave invalid values; they may be empty.
MAY_BE_EMPTY = {
    **dict.fromkeys(("PatientID", "PatientName", "ReferringPhysicianName"), ".*"),
    **dict.fromkeys(("StudyID", "AccessionNumber"), ".{0,16}"),
    "PatientSex": "[MFO]",
    "StudyTime": r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?",
}
DATES = ("PatientBirthDate", "StudyDate")
# highdicom wants these equal in all slices, to the last digit.
SHARED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
SHARED_GEOMETRY = ("ImageOrientationPatient", "PixelSpacing")

_ONE_AT_A_TIME = threading.Lock()  # the filters of warnings are shared by all threads


def require_highdicom() -> None:
    """Raise InputError if the `export` extra is missing."""
    try:
        import highdicom  # noqa: F401
    except ImportError:
        raise InputError(
            "--dicom-seg needs highdicom. Add it with: pip install highdicom"
        ) from None


def to_dicom_seg(source: Source, labels: Array, classes: Sequence[str]) -> bytes | None:
    """Return a SEG with a segment for each class, or None unless the scan is a placed series."""
    import highdicom
    from pydicom.sr.coding import Code

    from noctule.scans.dicom.headers import open_dataset

    source = locate_source(source)
    scan = read_source(source)
    if len(source.slices) < 2 or scan.affine is None:
        return None
    headers = [open_dataset(path, stop_before_pixels=True) for path in source.slices]
    step = scan.affine[:3, 2] * (-1, -1, 1)
    headers.sort(key=lambda header: float(np.array(header.ImagePositionPatient, float) @ step))
    _make_consistent(headers, float(np.linalg.norm(step)))
    names = classes or ["Lesions (for research)"]
    mask = labels[..., None] == np.arange(len(names)) + 1
    if scan.acquired is not None:
        mask = gather_into_slabs(mask, scan.acquired)
    describe = partial(
        highdicom.seg.SegmentDescription,
        segmented_property_category=Code("49755003", "SCT", "Morphologically abnormal structure"),
        segmented_property_type=Code("52988006", "SCT", "Lesion"),
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            "Noctule", Code("123110", "DCM", "Artificial Intelligence"), VERSION
        ),
    )
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
        segmentation = highdicom.seg.Segmentation(
            source_images=headers,
            pixel_array=np.moveaxis(mask, 2, 0),
            segmentation_type="BINARY",
            segment_descriptions=[describe(number, name) for number, name in enumerate(names, 1)],
            series_instance_uid=highdicom.UID(),
            series_number=900,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer="Noctule",
            manufacturer_model_name="Noctule",
            software_versions=VERSION,
            device_serial_number="0",
            omit_empty_frames=False,
        )
    buffer = io.BytesIO()
    segmentation.save_as(buffer)
    return buffer.getvalue()


def _make_consistent(headers: list[Any], step: float) -> None:
    """Change the headers, in memory only, so that highdicom accepts them."""
    from pydicom.uid import generate_uid

    first = headers[0]
    shared = {name: first.get(name) or generate_uid() for name in SHARED_UIDS}
    shared |= {name: first.get(name) for name in SHARED_GEOMETRY}
    for name, valid in MAY_BE_EMPTY.items():
        text = str(first.get(name) or "")
        shared[name] = text if re.fullmatch(valid, text) else ""
    for name in DATES:
        try:
            shared[name] = f"{datetime.strptime(str(first.get(name)), '%Y%m%d'):%Y%m%d}"
        except ValueError:
            shared[name] = ""
    for header in headers:
        header.pop("SpacingBetweenSlices", None)  # it is often stale, and highdicom measures it
        header.update({**shared, "SliceThickness": header.get("SliceThickness") or f"{step:.6g}"})
