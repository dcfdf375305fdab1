"""The features that say what kind of scan an image is. They use no label."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from noctule.features.extraction import Features
from noctule.features.lesions.image import background_if_padded
from noctule.scans.looks import describe_look
from noctule.scans.scan import Scan
from noctule.scans.views import is_ct, spread_sample

KINDS = "kinds"  # the prefix of these features, and of what a model learns from them
MODALITIES = {
    **dict.fromkeys(("CR", "DX", "RG"), "X-ray"),
    **{"CT": "CT", "MR": "MR", "US": "ultrasound", "PT": "PET", "NM": "scintigraphy"},
    **{"MG": "mammography", "XA": "angiography", "OP": "photography", "OPT": "OCT"},
}
NAMES = list(dict.fromkeys(MODALITIES.values()))  # stored models hold indices into this
BLANK_SHARE = 0.001  # of the pixels; a scan in which fewer differ from the rest shows nothing


def kind_features(scan: Scan, image: int, *, has_network: bool) -> Features:
    """Describe the scan of a path column. A 2D scan's `appearance` is left to any network."""
    if (
        scan.colour is None
        and (floor := background_if_padded(spread_sample(scan.pixels))) is not None
    ):
        scan = replace(scan, pixels=scan.pixels.clip(min=floor))
    sample, modality = spread_sample(scan.pixels), MODALITIES.get(scan.tags.get("Modality", ""))
    sizes = scan.spacing or [math.nan]
    facts = {
        "blank": (sample != sample.flat[0]).mean() < BLANK_SHARE,
        "coloured": scan.colour is not None,
        "hounsfield": (is_ct(scan) + is_ct(scan, crops=False)) / 2,  # a half means perhaps
        "modality": NAMES.index(modality) if modality else math.nan,
        "finest": min(sizes),
        "coarsest": max(sizes),
    }
    own = {"facts": np.array([*facts.values()], np.float32)}
    if scan.pixels.ndim == 3:
        own |= describe_look(scan)
    elif not has_network:  # a single slice's contrast depends too much on where it was cut
        own["anatomy"] = describe_look(scan)["anatomy"]
    return {f"{image}-{scan.pixels.ndim}.{name}": torch.from_numpy(own[name]) for name in own}


def appearance_features(layers: list[Tensor], image: int) -> Features:
    """Average a 2D scan's tokens of each layer, (..., channels), to vectors of unit length."""
    means = torch.cat([normalize(each.flatten(0, -2).mean(0), dim=0) for each in layers])
    return {f"{image}-2.appearance": means * math.sqrt(len(means) / len(layers))}
