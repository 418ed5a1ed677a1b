import pickle

import numpy as np
import pytest
import torch

from fastgcl.data import IdMap

TEXTS = ["007", "7", "NA", "é", "e\u0301", "", "东京", "a b"]


@pytest.mark.parametrize("count", [0, 2000])
def test_ids_and_positions_map_both_ways(count):
    texts = TEXTS + [f"u{number}" for number in np.random.default_rng(0).permutation(count)]
    ids = IdMap(texts, "user")
    assert list(ids) == ids.take(torch.arange(len(texts))) == texts
    assert ids.find([*texts, "nobody"]).tolist() == [*range(len(texts)), -1]
    assert (ids.index([7]).tolist(), ids[-1], 7 in ids, "07" in ids) == ([1], texts[-1], True, False)
    assert IdMap.from_arrays(ids.to_arrays()) == pickle.loads(pickle.dumps(ids)) == ids != IdMap(texts[::-1])


def test_errors_name_the_id():
    ids = IdMap(TEXTS, "user")
    with pytest.raises(KeyError, match="unknown user id 'bob'"):
        ids.index(["7", "bob"])
    with pytest.raises(IndexError, match="position 8"):
        ids.take([0, 8])
    with pytest.raises(TypeError, match=r"7\.0 is a float"):
        ids.find([7.0])
    with pytest.raises(ValueError, match="'7' is given twice"):
        IdMap(["7", 7])


@pytest.mark.parametrize(
    ("text", "offsets"),
    [(b"ab", [0, 3]), (b"ab", [0, 5, 2]), (b"ab", []), (b"\xff", [0, 1]), ("é".encode(), [0, 1, 2])],
)
def test_damaged_arrays_are_refused(text, offsets):
    with pytest.raises(ValueError, match="damaged"):
        IdMap.from_arrays({"text": np.frombuffer(text, np.uint8), "offsets": np.array(offsets, np.int64)})
