"""Flagging scans that are unlike anything in training."""

from collections.abc import Mapping

import torch
from torch import Tensor

from noctule.elm.preprocessing import fit_scaling, standardise

MAX_REFERENCES = 2000  # bounds the size of the model file
FAMILIAR_SHARE = 0.98  # so about 2% of new patients like those in training are flagged


def fit_novelty(embeddings: Tensor, groups: Tensor) -> dict[str, Tensor]:
    """Keep reference scans, and the distance at which nearly all have another patient's scan."""
    scaling = fit_scaling(embeddings)
    references = standardise(scaling, embeddings).half()
    distances = torch.cdist(references.float(), references.float())
    nearest = distances.masked_fill(groups[:, None] == groups, torch.inf).amin(1)
    limit = nearest.quantile(FAMILIAR_SHARE, interpolation="higher").clamp(1e-6, 1e30)
    return {**scaling, "references": references, "limit": limit[None]}


def novelty(state: Mapping[str, Tensor], embeddings: Tensor) -> Tensor:
    """Return the distance to the nearest training scan. Above 1, a scan is unfamiliar."""
    distances = torch.cdist(standardise(state, embeddings), state["references"].float())
    return distances.amin(1) / state["limit"]
