"""Find copies of an image, even if rotated, mirrored, cropped, padded, zoomed or changed in tone.

Landmarks select and align the candidate pairs. Fine detail then decides whether a pair is a copy,
because different people share their coarse anatomy but not their detail.
"""
