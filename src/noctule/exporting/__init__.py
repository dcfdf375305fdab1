"""Results for other software: ONNX models and DICOM segmentations. Both need the `export` extra."""
