"""Shared fixtures. Most tests use tiny networks with random weights, and so need no download."""

import os

import pytest
from hypothesis import settings
from support import QUICK, TINY_RESNET, TINY_VIT

from noctule.cohort.copies import signatures

# pytest already runs one process on each core, and idle OpenMP threads would spin beside them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory):
    os.environ["NOCTULE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def _landmarks_are_found_once():
    """Hundreds of runs read the same few pictures, and this is most of the time that takes."""
    find, found = signatures.find_landmarks, {}

    def remembered(square, aspect):
        key = (hash(square.tobytes()), aspect)
        if key not in found:
            found[key] = find(square, aspect)
        return found[key]

    signatures.find_landmarks = remembered


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """Supplies random weights of two tiny timm networks, as an offline user supplies real ones."""
    import timm
    import torch
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("weights")
    for name in (TINY_VIT, TINY_RESNET):
        torch.manual_seed(0)
        network = timm.create_model(
            name, **({"zero_init_last": False} if "resnet" in name else {"init_values": None})
        )
        save_file(network.state_dict(), folder / f"{name}.safetensors")
    os.environ["NOCTULE_WEIGHTS"] = str(folder)
    return folder


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    """The label sheet of 24 patients, half of whom have a bright square."""
    from support import write_squares

    return write_squares(tmp_path_factory.mktemp("squares"))


@pytest.fixture(scope="session")
def run(squares, tiny_weights, tmp_path_factory):
    """A finished run of the default recipe. Tests must not change it."""
    import noctule

    return noctule.train(
        squares, tmp_path_factory.mktemp("run"), set=QUICK, folds=3, positive="spot"
    )


@pytest.fixture(scope="session")
def finder_run(tmp_path_factory):
    """A finished run of `microbleeds`, beside its scans. Tests must not change it."""
    from support import BRIEF_FINDERS

    import noctule
    from noctule.cohort.phantoms import write_lesions

    folder = tmp_path_factory.mktemp("finder")
    data = write_lesions(folder / "scans", 6)
    return noctule.train(data, folder / "run", folds=2, set=BRIEF_FINDERS["microbleeds"])
