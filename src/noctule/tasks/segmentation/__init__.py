"""Segmentation: each case has a mask, and the model finds and outlines its lesions."""
