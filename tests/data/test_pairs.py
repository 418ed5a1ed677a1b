import numpy as np
import pytest
import torch

from fastgcl import Graph
from fastgcl.data import pairs


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("count", [0, 1, 1000, 200_000])
@pytest.mark.parametrize("shape", [(1, 1), (1, 70_000), (7, 3), (4096, 2048), (100_003, 2**31 - 1)])
def test_shuffled_pairs_give_the_graph_of_their_distinct_ones(count, shape):
    random = np.random.default_rng(count)
    # The power crowds the pairs into the first rows, and leaves many of the last empty.
    rows, columns = (random.random(count) ** 6 * shape[0]).astype(np.int32), random.integers(shape[1], size=count)
    rows[:1], columns[:1] = shape[0] - 1, shape[1] - 1
    got, wanted = pairs.of(rows, columns, shape), Graph.from_pairs(rows, columns, shape)
    assert torch.equal(got.indptr, wanted.indptr)
    assert torch.equal(got.indices, wanted.indices)
