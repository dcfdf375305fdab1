"""Feature extraction. It sees one scan at a time and no label, so its results can be cached."""
