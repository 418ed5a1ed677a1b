import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastgcl import Graph, backends, ops, rng
from tests.graphs import WIDTHS, assert_same_with_gradients, awkward, dense, dropout_scale, normal


@pytest.mark.parametrize("width", [*WIDTHS, 131])
def test_values_and_gradients(backend, width):
    graph = awkward(45, 83)
    assert_same_with_gradients(lambda x: ops.spmm(graph, x), lambda x: dense(graph) @ x, normal(83, width))


def test_a_hub_row_longer_than_a_piece(backend):
    graph = awkward(6, 7000, density=0.4)
    assert_same_with_gradients(lambda x: ops.spmm(graph, x), lambda x: dense(graph) @ x, normal(7000, 20))


def test_edge_dropout_is_transposed_in_the_backward_pass(backend):
    graph = awkward(45, 83)
    kept = dropout_scale(rng.Stream.EDGE_DROPOUT, 0.3, 5, 2, graph.shape)
    assert 0.25 < (kept == 0).double().mean() < 0.35
    assert_same_with_gradients(
        lambda x: ops.spmm(graph, x, edge_dropout=0.3, seed=5, hop=2),
        lambda x: (dense(graph) * kept) @ x,
        normal(83, 24),
    )


@pytest.mark.parametrize("width", WIDTHS)
def test_bfloat16_is_summed_in_float32(backend, width):
    graph, x = awkward(), normal(70, width).bfloat16()
    torch.testing.assert_close(ops.spmm(graph, x), (dense(graph) @ x.double()).float())


def test_strided_operands(backend):
    graph = awkward()
    for x in (normal(16, 70).T, normal(140, 32)[::2, 3:19], normal(1, 16).expand(70, 16)):
        assert torch.equal(ops.spmm(graph, x), ops.spmm(graph, x.contiguous()))


@pytest.mark.parametrize(("shape", "width"), [((0, 5), 3), ((5, 0), 3), ((4, 4), 0), ((4, 4), 3)])
def test_empty_shapes(backend, shape, width):
    out = ops.spmm(Graph.from_sparse(sp.csr_array(shape, dtype=np.float32)), torch.ones(shape[1], width))
    assert torch.equal(out, torch.zeros(shape[0], width))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(2, 90), st.integers(3, 90), st.integers(1, 140), st.floats(0, 1), st.integers(0, 99))
def test_any_shape_matches_scipy(rows, columns, width, density, seed):
    graph, x = awkward(rows, columns, seed, density), normal(columns, width, seed=seed)
    np.testing.assert_allclose(ops.spmm(graph, x), graph.to_scipy() @ x.double().numpy(), atol=2e-5)


def test_gradcheck_twice():
    graph, x = awkward(9, 7, density=0.4), normal(7, 3, dtype=torch.float64).requires_grad_()
    with backends.use("reference"):
        assert torch.autograd.gradcheck(lambda x: ops.spmm(graph, x), x)
        assert torch.autograd.gradgradcheck(lambda x: ops.spmm(graph, x), x)


def test_float64_warns_of_the_slow_path():
    with pytest.warns(backends.SlowPathWarning, match="float64"):
        ops.spmm(awkward(), normal(70, 2, dtype=torch.float64))


def test_addresses_past_two_to_the_31():
    rows, width = 2**23 + 2, 256
    x = torch.empty(rows, width, dtype=torch.bfloat16)  # only the pages that are touched take memory
    x[-1] = 3
    assert torch.equal(ops.spmm(Graph.from_pairs([0], [rows - 1], (1, rows)), x), torch.full((1, width), 3.0))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((awkward(), normal(69, 4)), ValueError, r"x has shape \[69, 4\], but it must be \[70, d\]"),
        ((awkward(), normal(70)), ValueError, "shape"),
        ((awkward(), torch.ones(70, 4, dtype=torch.int64)), TypeError, "dtype torch.int64"),
        ((awkward(), torch.ones(70, 4, device="meta")), ValueError, "device meta"),
        ((awkward(), np.ones((70, 4))), TypeError, "ndarray"),
        ((torch.eye(70), normal(70, 4)), TypeError, "Graph.from_sparse"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        ops.spmm(*arguments)
