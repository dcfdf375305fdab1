"""Read each frame's geometry, echo and complex part from a DICOM header."""

from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid

from noctule.scans.dicom.stacking import SliceGeometry
from noctule.scans.formats import open_unzipped

IMPLIED_SYNTAX = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
OTHER_SPACINGS = ("ImagerPixelSpacing", "NominalScannedPixelSpacing", "ImagePlanePixelSpacing")
CINE_TAGS = ("FrameTime", "FrameTimeVector", "TimeSliceVector", "AngularViewVector")
PARTS = {
    **dict.fromkeys(("P", "PHASE", "PHASE MAP"), "phase"),
    **dict.fromkeys(("R", "REAL"), "real"),
    **dict.fromkeys(("I", "IMAGINARY"), "imaginary"),
}
GE_PART = 0x0043102F  # a private tag, because GE does not record the part in ImageType
GE_PARTS = {1: "phase", 2: "real", 3: "imaginary"}
CENTIMETRES = 3  # the unit code for centimetres in an ultrasound region

Echo = tuple[float, float]  # echo time and echo number


def open_dataset(path: Path, **options: Any) -> Dataset:
    """Parse a DICOM file, with or without a preamble. `options` are passed to `dcmread`."""
    with open_unzipped(path) as stream:
        dataset = pydicom.dcmread(stream, force=True, **options)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = IMPLIED_SYNTAX[bool(implicit), bool(little)]
    return dataset


def frame_count(dataset: Dataset) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def is_mosaic(dataset: Dataset) -> bool:
    """Return whether the image is a Siemens mosaic, which tiles a volume's slices."""
    return "MOSAIC" in values_of(dataset, "ImageType")


def frame_geometry(dataset: Dataset, frame: int, name: str) -> SliceGeometry:
    """Return the position, orientation and spacing of a frame."""
    measures = functional_group(dataset, frame, "PixelMeasuresSequence")
    position_group = functional_group(dataset, frame, "PlanePositionSequence")
    orientation_group = functional_group(dataset, frame, "PlaneOrientationSequence")
    is_tomogram = "RECON TOMO" in values_of(dataset, "ImageType")
    if is_tomogram and dataset.get("DetectorInformationSequence"):
        position_group = orientation_group = dataset.DetectorInformationSequence[0]
    position = _numbers(position_group, "ImagePositionPatient", 3)
    orientation = _numbers(orientation_group, "ImageOrientationPatient", 6)
    step = _number(measures, "SpacingBetweenSlices")
    thickness = _number(measures, "SliceThickness")
    number = _number(dataset, "InstanceNumber")
    offsets = [float(each) for each in values_of(dataset, "GridFrameOffsetVector")]
    if position and orientation and (is_tomogram or offsets[frame:]):
        # Only the first frame's position is given.
        offset = offsets[frame] - offsets[0] if offsets[frame:] else frame * (step or thickness)
        position = tuple(position + offset * np.cross(orientation[:3], orientation[3:]))
    if any(keyword in dataset for keyword in CINE_TAGS):
        step = thickness = 0
    spacings = [_numbers(measures, "PixelSpacing", 2), _ultrasound_spacing(dataset)]
    spacings[1:1] = [_numbers(dataset, keyword, 2) for keyword in OTHER_SPACINGS]
    spacing = next((each for each in spacings if each and min(each) > 0), None)
    return SliceGeometry(name, position, orientation, spacing, abs(step), thickness, number + frame)


def complex_part(dataset: Dataset, frame: int) -> str:
    """Return 'phase', 'real' or 'imaginary' for such an MR frame, and '' for any other."""
    if dataset.get("Modality") != "MR":
        return ""
    frame_type = functional_group(dataset, frame, "MRImageFrameTypeSequence")
    words = values_of(frame_type, "ComplexImageComponent") or values_of(dataset, "ImageType")[2:4]
    if str(dataset.get("Manufacturer")).upper().startswith("GE") and GE_PART in dataset:
        code = dataset[GE_PART].value
        return GE_PARTS.get(code[0] if isinstance(code, bytes) else code, "")
    return next((PARTS[word] for word in words if word in PARTS), "")


def echo_of(dataset: Dataset, frame: int) -> Echo:
    """Return a key that is equal for the frames of one echo, and higher for a later echo."""
    effective = _number(functional_group(dataset, frame, "MREchoSequence"), "EffectiveEchoTime")
    return effective or _number(dataset, "EchoTime"), _number(dataset, "EchoNumbers")


def functional_group(dataset: Dataset, frame: int, sequence: str) -> Dataset:
    """Return the per-frame functional group, else the shared one, else the dataset itself."""
    per_frame = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    for each in [*per_frame, *(dataset.get("SharedFunctionalGroupsSequence") or [])]:
        if each.get(sequence):
            found: Dataset = each[sequence][0]
            return found
    return dataset


def values_of(dataset: Dataset, keyword: str) -> list[Any]:
    """Return a tag's values as a list, which is empty if the tag is missing or empty."""
    if keyword not in dataset or dataset[keyword].is_empty:
        return []
    element = dataset[keyword]
    return [element.value] if element.VM == 1 else list(element.value)


def _ultrasound_spacing(dataset: Dataset) -> tuple[float, ...] | None:
    sizes = {
        (10 * abs(region.PhysicalDeltaY), 10 * abs(region.PhysicalDeltaX))
        for region in dataset.get("SequenceOfUltrasoundRegions") or ()
        if region.get("PhysicalUnitsXDirection")
        == region.get("PhysicalUnitsYDirection")
        == CENTIMETRES
    }
    return sizes.pop() if len(sizes) == 1 else None


def _number(dataset: Dataset, keyword: str) -> float:
    return (_numbers(dataset, keyword, 1) or (0.0,))[0]


def _numbers(dataset: Dataset, keyword: str, count: int) -> tuple[float, ...] | None:
    try:
        numbers = tuple(float(value or 0) for value in values_of(dataset, keyword))
    except ValueError:  # an anonymiser may have replaced the number with text
        return None
    return numbers if len(numbers) == count and np.isfinite(numbers).all() else None
