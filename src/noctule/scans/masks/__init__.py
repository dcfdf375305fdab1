"""Masks: what their values mark, where that lies on the scan, and how they are written."""
