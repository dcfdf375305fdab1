"""Read DICOM headers, series, pixel data and masks."""
