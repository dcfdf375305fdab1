"""DICOM: headers, series, pixels, and the objects that hold masks."""
