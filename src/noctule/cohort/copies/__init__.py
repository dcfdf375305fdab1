"""Finding copies of a picture, also turned, mirrored, cropped, padded, zoomed or re-toned.

Landmarks propose a pair and align it. Its fine detail then decides, since different people share
their coarse anatomy but not their detail.
"""
