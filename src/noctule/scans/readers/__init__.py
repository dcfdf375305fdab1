"""Readers for all formats other than DICOM."""
