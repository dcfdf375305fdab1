"""Scans to features. Everything here sees one scan at a time and no label, so it can be cached."""
