import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from fastgcl import Graph
from tests.graphs import awkward, dense

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

MATRIX = np.array([[0, 2, 0, -1], [0, 0, 0, 0], [3, 0, 0.5, 0], [0, 0, 0, 4]], dtype=np.float32)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "lil", "dok", "dia"])
def test_every_scipy_layout(layout):
    assert np.array_equal(dense(Graph.from_sparse(sp.coo_matrix(MATRIX).asformat(layout))), MATRIX)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr])
def test_every_torch_layout(layout):
    block = (2, 2) if layout == torch.sparse_bsr else None
    matrix = torch.from_numpy(MATRIX).to_sparse(layout=layout, blocksize=block)
    assert np.array_equal(dense(Graph.from_sparse(matrix)), MATRIX)


def test_unsorted_repeats_add_up_and_the_callers_matrix_is_unchanged():
    matrix = sp.csr_array((np.float32([1, 2, 4]), [2, 0, 2], [0, 3]), shape=(1, 3))
    graph = Graph.from_sparse(matrix)
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([2, 0, 2], [1, 2, 4])
    matrix.data[:] = 0
    assert dense(graph).tolist() == [[2, 0, 5]]


def test_pairs_with_ids_whose_product_passes_32_bits():
    graph = Graph.from_pairs([49_999, 49_999, 0], [49_999, 49_999, 49_998], (50_000, 50_000))
    assert [side.tolist() for side in graph.pairs()] == [[0, 49_999], [49_998, 49_999]]
    assert graph.values.tolist() == [1, 1]


def test_the_normalised_adjacency():
    graph = Graph.from_pairs([0, 0, 1], [0, 1, 1], (3, 2)).normalized().bipartite()
    wanted = torch.zeros(5, 5, dtype=torch.float64)
    wanted[0, 3], wanted[0, 4], wanted[1, 4] = 2**-0.5, 0.5, 2**-0.5
    torch.testing.assert_close(dense(graph), wanted + wanted.T)
    assert graph.T is graph


def test_transpose_and_pickle():
    graph = awkward(9, 14)
    assert torch.equal(dense(pickle.loads(pickle.dumps(graph)).T), dense(graph).T)


def unchecked_csr(indptr, indices, values):
    arrays = torch.tensor(indptr), torch.tensor(indices), torch.tensor(values)
    return torch.sparse_csr_tensor(*arrays, (2, 3), check_invariants=False)


def scipy_with_index(index):
    matrix = sp.csr_array(MATRIX)
    matrix.indices[0] = index
    return matrix


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: unchecked_csr([0, 1, 2], [0, 3], [1.0, 1.0]), "column index 3"),
        (lambda: unchecked_csr([0, 5, 2], [0, 1], [1.0, 1.0]), "indptr is malformed"),
        (lambda: unchecked_csr([0, 1, 2], [0, 1], [1.0, torch.nan]), "NaN"),
        (lambda: torch.sparse_coo_tensor([[0], [-1]], [1.0], (2, 2), check_invariants=False), "column index -1"),
        (lambda: scipy_with_index(99), "column index 99"),
        (lambda: torch.ones(2, 2, 2).to_sparse(), "two dimensions"),
        (lambda: sp.csr_array(MATRIX.astype(complex)), "real"),
        (lambda: MATRIX, "sparse matrix, not a ndarray"),
    ],
)
def test_a_malformed_matrix(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Graph.from_sparse(make())
