"""Finding a backbone's pretrained weights, and knowing exactly which they are."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from noctule.foundation.errors import InputError

FOLDER_VARIABLE = "NOCTULE_WEIGHTS"
FILE_NAME = "model.safetensors"
ALEXNET = "alexnet"  # the one backbone that timm lacks


@dataclass(frozen=True)
class WeightsIdentity:
    """What a model file records of a backbone. `revision` is the hub's commit, if known."""

    name: str
    sha256: str
    revision: str | None = None


@dataclass
class Weights:
    """The backbones of one model. Once a name is in `pinned`, only those exact weights will do."""

    pinned: dict[str, WeightsIdentity] = field(default_factory=dict)

    def find(self, name: str) -> tuple[Path, WeightsIdentity]:
        """The file of a timm model: from the user's folder, the hub's cache, or the hub."""
        require_plain_name(name)
        pinned = self.pinned.get(name)
        path, revision = _supplied(name), None
        if path is None and name == ALEXNET:
            from noctule.networks.alexnet import download_weights

            path = download_weights()
        if path is None:
            path = _from_hub(name, pinned.revision if pinned else None)
            revision = path.parent.name
        digest = _sha256(path, path.stat().st_mtime_ns)
        if pinned and digest != pinned.sha256:
            raise InputError(
                f"The model was trained on other weights of {name} (SHA-256 "
                f"{pinned.sha256:.16}...) than those in {path} ({digest:.16}...). Put the "
                f"original file, as {name}.safetensors, in a folder and set {FOLDER_VARIABLE} to "
                "that folder."
            )
        return path, self.pinned.setdefault(name, WeightsIdentity(name, digest, revision))


def require_plain_name(name: str) -> None:
    """Refuse a prefix or a path, with which timm would follow a configuration from elsewhere."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"{name!r} is not a timm model name such as resnet18.tv_in1k.")


def _supplied(name: str) -> Path | None:
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return None
    places = (Path(folder, f"{name}.safetensors"), Path(folder, name, FILE_NAME))
    return next((place for place in places if place.is_file()), None)


def _from_hub(name: str, revision: str | None) -> Path:
    import huggingface_hub

    repository = f"timm/{name}"
    try:
        # Once the weights are here, no request leaves the machine.
        kept = huggingface_hub.try_to_load_from_cache(repository, FILE_NAME, revision=revision)
        if isinstance(kept, str):
            return Path(kept)
        return Path(huggingface_hub.hf_hub_download(repository, FILE_NAME, revision=revision))
    except Exception as error:  # the client raises its own, its HTTP library's and the system's
        raise InputError(
            f"The weights of {name} could not be downloaded ({type(error).__name__}). Check the "
            "name and the connection. To work offline, fetch\n"
            f"  https://huggingface.co/{repository}/resolve/{revision or 'main'}/{FILE_NAME}\n"
            f"on another computer, save it here as FOLDER/{name}.safetensors, and set the "
            f"environment variable {FOLDER_VARIABLE}=FOLDER."
        ) from None


@cache
def _sha256(path: Path, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
