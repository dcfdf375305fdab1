"""Normalising a scan, finding lesion candidates in it, and computing their features."""
