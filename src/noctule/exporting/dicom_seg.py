"""Lesions found in a DICOM series, as a DICOM segmentation of that series."""

import io
import warnings
from pathlib import Path

import numpy as np

from noctule.foundation.errors import InputError
from noctule.foundation.version import VERSION
from noctule.scans.finding import Source
from noctule.scans.masks import read_mask
from noctule.scans.reading import locate_source, read_scan

# A SEG must repeat these, and anonymisers remove them. They may be empty.
MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate"),
    *("StudyTime", "AccessionNumber", "ReferringPhysicianName"),
)


def require_highdicom() -> None:
    """Stop before any work if the extra is missing."""
    try:
        import highdicom  # noqa: F401
    except ImportError:
        raise InputError(
            "--dicom-seg needs highdicom. Add it with: pip install highdicom"
        ) from None


def to_dicom_seg(source: Source, mask_file: Path) -> bytes | None:
    """The SEG of a predicted mask, or None if the scan is no DICOM series with a geometry."""
    import highdicom
    from pydicom.sr.coding import Code

    from noctule.scans.dicom import open_dataset

    source = locate_source(source)
    scan = read_scan(source)
    if not source.slices or scan.affine is None:
        return None
    headers = [open_dataset(path, stop_before_pixels=True) for path in source.slices]
    step = scan.affine[:3, 2] * (-1, -1, 1)
    headers.sort(key=lambda header: float(np.array(header.ImagePositionPatient, float) @ step))
    shared = {
        name: highdicom.UID()
        for name in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    }
    for header in headers:
        defaults = {
            **dict.fromkeys(MAY_BE_EMPTY, ""),
            **shared,
            "SliceThickness": f"{np.linalg.norm(step):.6g}",
        }
        for name, value in defaults.items():
            setattr(header, name, header.get(name) or value)
    description = highdicom.seg.SegmentDescription(
        segment_number=1,
        segment_label="Lesions (for research)",
        segmented_property_category=Code("49755003", "SCT", "Morphologically abnormal structure"),
        segmented_property_type=Code("52988006", "SCT", "Lesion"),
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            "Noctule", Code("123110", "DCM", "Artificial Intelligence"), VERSION
        ),
    )
    with warnings.catch_warnings(action="ignore"):
        segmentation = highdicom.seg.Segmentation(
            source_images=headers,
            pixel_array=np.moveaxis(read_mask(mask_file, scan), 2, 0),
            segmentation_type="BINARY",
            segment_descriptions=[description],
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
