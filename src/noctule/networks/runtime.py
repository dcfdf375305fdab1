"""What a recipe runs on: the hardware, perhaps a cluster, and exactly identified weights."""

import hashlib
import os
import re
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from noctule.foundation.cluster import Cluster
from noctule.foundation.errors import InputError
from noctule.foundation.hardware import Hardware, Mapper

FOLDER_VARIABLE = "NOCTULE_WEIGHTS"
FILE_NAME = "model.safetensors"
ALEXNET = "alexnet"  # the one backbone that timm lacks


@dataclass(frozen=True)
class WeightsIdentity:
    """A model file's record of a backbone. `revision` is the hub's commit, if known."""

    name: str
    sha256: str
    revision: str | None = None


@dataclass
class Weights:
    """The backbones of one model. For a name in `pinned`, only those exact weights are accepted."""

    pinned: dict[str, WeightsIdentity] = field(default_factory=dict)

    def find(self, name: str) -> tuple[Path, WeightsIdentity]:
        """Find a backbone's weights in the user's folder, then the hub's cache, then the hub."""
        require_plain_name(name)
        pinned = self.pinned.get(name)
        path, revision = _from_user_folder(name), None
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
    """Reject a name with a prefix or path, from which timm would load an outside configuration."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"{name!r} is not a timm model name such as resnet18.tv_in1k.")


def _from_user_folder(name: str) -> Path | None:
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return None
    places = (Path(folder, f"{name}.safetensors"), Path(folder, name, FILE_NAME))
    return next((place for place in places if place.is_file()), None)


def _from_hub(name: str, revision: str | None) -> Path:
    import huggingface_hub

    repository = f"timm/{name}"
    try:
        # Look in the cache first, so that cached weights need no network request.
        cached = huggingface_hub.try_to_load_from_cache(repository, FILE_NAME, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(huggingface_hub.hf_hub_download(repository, FILE_NAME, revision=revision))
    except Exception as error:  # the hub's client, its HTTP library and the system all raise here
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


@dataclass(frozen=True)
class Runtime:
    """The hardware, the pretrained weights and an optional cluster."""

    hardware: Hardware
    weights: Weights
    cluster: Cluster | None = None

    @property
    def map(self) -> Mapper:
        """The function that runs jobs in parallel, on the cluster if there is one."""
        return (self.cluster or self.hardware).map

    @property
    def local(self) -> Runtime:
        """This runtime without its cluster, for use inside a job."""
        return replace(self, cluster=None)
