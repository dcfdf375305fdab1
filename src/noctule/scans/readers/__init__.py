"""A reader for each family of formats other than DICOM."""
