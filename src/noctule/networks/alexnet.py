"""torchvision's AlexNet, with the few methods of a timm model that `Backbone` uses."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torchvision.models import AlexNet_Weights, alexnet

from noctule.foundation.errors import InputError
from noctule.foundation.files import write_atomically


class AlexNet(nn.Module):
    """AlexNet without its dropout, which would draw from a generator that threads share."""

    num_features, head_hidden_size = 256, 4096

    def __init__(self, weights: Path | None) -> None:
        super().__init__()
        self.model = alexnet(dropout=0.0)
        if weights:
            self.model.load_state_dict(load_file(weights))
        self.pretrained_cfg = vars(AlexNet_Weights.DEFAULT.transforms())

    def forward_features(self, images: Tensor) -> Tensor:
        maps: Tensor = self.model.features(images)
        return maps

    def forward_head(self, maps: Tensor, pre_logits: bool) -> Tensor:
        pooled: Tensor = self.model.classifier[:-1](self.model.avgpool(maps).flatten(1))
        return pooled


def download_weights() -> Path:
    """Return the path of torchvision's ImageNet weights, converted once to safetensors."""
    path = Path(torch.hub.get_dir(), "alexnet.safetensors")
    if not path.is_file():
        try:
            state = AlexNet_Weights.DEFAULT.get_state_dict(
                progress=False, check_hash=True, weights_only=True
            )
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"AlexNet's weights could not be downloaded ({type(error).__name__}). To work "
                "offline, save torchvision's state dict as FOLDER/alexnet.safetensors and set "
                "NOCTULE_WEIGHTS=FOLDER, or train it from scratch with --set pretrained=false."
            ) from None
        write_atomically(path, save(dict(state)))
    return path
