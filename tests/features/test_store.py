"""Features come back from the disk as they went in."""

import pickle

import torch
from hypothesis import given
from hypothesis import strategies as st

from noctule.features import store

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.float16, torch.float32]


@given(st.lists(st.tuples(st.lists(st.integers(0, 4), max_size=3), st.sampled_from(DTYPES))))
def test_every_shape_and_type_survives(tmp_path_factory, kinds):
    random, folder = torch.Generator().manual_seed(0), tmp_path_factory.mktemp("store")
    scans = [
        {"a": (array := torch.randint(9, shape, generator=random).to(dtype)), "b": array.mT}
        if len(shape) > 1
        else {"a": torch.randint(9, shape, generator=random).to(dtype)}
        for shape, dtype in kinds
    ]
    with store.open_store(folder) as opened:
        opened.size = store.MEMORY_BYTES + 1
        for scan, kept in [(scan, opened.keep(scan)) for scan in scans]:
            assert kept is not scan
            torch.testing.assert_close(pickle.loads(pickle.dumps(kept)), scan, rtol=0, atol=0)
    assert not list(folder.iterdir())
