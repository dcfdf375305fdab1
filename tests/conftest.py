"""Shared fixtures. Most tests use tiny networks with random weights, and so need no download."""

import gc
import os
from functools import cache

import pytest
from hypothesis import settings
from support import QUICK, TINY_RESNET, TINY_VIT

from noctule.cohort.copies import search
from noctule.cohort.copies.signatures import Miniature
from noctule.validation import bootstrap

SLOWEST = ("test_every_task", "test_devices", "test_processes", "test_manual", "test_recipes")

# pytest already runs one process on each core, and idle OpenMP threads would spin beside them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
gc.set_threshold(50_000)  # torch's million objects make each full collection slow


def pytest_collection_modifyitems(items):
    """The slow files start first, so that no core waits for another at the end."""
    items.sort(key=lambda item: item.path.stem not in SLOWEST)


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory):
    os.environ["NOCTULE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def _pictures_are_compared_once():
    """Hundreds of runs read the same few pictures, and this is most of the time that takes."""
    shrink, found = Miniature.of, {}

    def remembered(picture):
        key = (hash(picture.tobytes()), picture.shape)
        if key not in found:
            found[key] = shrink(picture)
        return found[key]

    Miniature.of, search.agreement = remembered, cache(search.agreement)


@pytest.fixture(scope="module", autouse=True)
def _few_resamples(request):
    """A file that judges the intervals themselves sets ALL_RESAMPLES."""
    with pytest.MonkeyPatch.context() as patch:
        if not hasattr(request.module, "ALL_RESAMPLES"):
            patch.setattr(bootstrap, "RESAMPLES", bootstrap.CHUNK)
        yield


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
