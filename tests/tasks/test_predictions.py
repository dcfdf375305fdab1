import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from noctule.tasks.prediction import Prediction, pack_predictions, unpack_predictions


@given(st.lists(st.tuples(st.integers(0, 5), st.binary(max_size=9), st.text()), max_size=6))
def test_predictions_survive_packing(cases):
    random = np.random.default_rng(0)
    predictions = [
        Prediction(
            {"predicted": text},
            {"points": random.integers(9, size=(size, 3)), "score": np.array(random.random())},
            {"lesions.csv": [{"i": size}] * size},
            {"masks/a": content, "masks/b": content[::-1]} if size else {},
        )
        for size, content, text in cases
    ]
    state, entries = pack_predictions(predictions)
    unpacked = unpack_predictions(state, json.loads(json.dumps(entries)))
    np.testing.assert_equal([*map(vars, unpacked)], [*map(vars, predictions)])
