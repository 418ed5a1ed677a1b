import warnings

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from fastgcl import Graph, backends, ops
from tests.graphs import WIDTHS, assert_same_with_gradients, awkward, dense, literal_hops, normal

ROWS = torch.tensor([5, 0, 1, 69, 5, 33])


@pytest.mark.parametrize("width", WIDTHS)
def test_noisy_hops(backend, width):
    graph = awkward()
    assert_same_with_gradients(
        lambda x: ops.propagate(graph, x, 3, eps=0.1, seed=7),
        lambda x: literal_hops(dense(graph), x, 3, 0.1, 7),
        normal(70, width),
    )


@pytest.mark.parametrize("layers", [0, 1, 2, 3])
@pytest.mark.parametrize("dropouts", [{}, {"edge_dropout": 0.3, "message_dropout": 0.2}])
def test_views_on_a_row_subset(backend, layers, dropouts):
    graph, eps, seed = awkward(), (0, 0.1, 0.2), 2**40 + 3

    def literal(x):
        views = [literal_hops(dense(graph), x, layers, one, seed, view, **dropouts) for view, one in enumerate(eps)]
        return torch.stack(views)[:, :, ROWS]

    assert_same_with_gradients(
        lambda x: ops.propagate(graph, x, layers, eps, seed, ROWS, **dropouts), literal, normal(70, 20)
    )


@pytest.mark.parametrize("rows", [ROWS, ROWS[:1], ROWS[:0]])
@pytest.mark.parametrize("read", [lambda views: views.sum(1), lambda views: views.transpose(0, 3).clone()])
def test_views_take_a_gradient_with_any_strides(backend, rows, read):
    graph = awkward()
    assert_same_with_gradients(
        lambda x: read(ops.propagate(graph, x, 2, (0, 0, 0), 7, rows)),
        lambda x: read(literal_hops(dense(graph), x, 2, 0, 7)[:, rows].expand(3, -1, -1, -1)),
        normal(70, 5),
    )


@pytest.mark.parametrize("view", [2, (None, 0), (1, None)])
@pytest.mark.parametrize("how", ["one graph", "a graph for each view", "compiled"])
def test_each_list_of_rows_may_take_one_view(backend, view, how):
    graph, lists = [awkward()] * 3 if how == "a graph for each view" else awkward(), [ROWS, ROWS[:4]]

    def hops(x, view):
        return ops.propagate(graph, x, 2, (0, 0.1, 0.2), 7, lists, view=view)

    def picked(x):
        each = view if isinstance(view, tuple) else (view, view)
        return [views if one is None else views[one] for views, one in zip(hops(x, None), each, strict=True)]

    ours = torch.compile(hops, backend="aot_eager", fullgraph=True) if how == "compiled" else hops
    x = normal(70, 5).requires_grad_()
    results = []
    for parts in (ours(x, view), picked(x)):
        results.append([*parts, *torch.autograd.grad(parts, x, [normal(*part.shape) for part in parts])])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("rows", [None, ROWS])
def test_one_view_of_a_single_result(rows):
    graph, x = awkward(), normal(70, 5)
    views = ops.propagate(graph, x, 2, (0.1, 0.2), 7, rows)
    assert torch.equal(ops.propagate(graph, x, 2, (0.1, 0.2), 7, rows, view=1), views[1])
    assert torch.equal(ops.propagate(graph, x, 2, 0.1, 7, rows, view=0), views[0])


@pytest.mark.parametrize("rows", [None, [ROWS]])
@pytest.mark.parametrize(
    ("eps", "view", "message"),
    [((0, 0.1), 2, "view is 2"), (0.1, 1, "view is 1"), ((0, 0.1), (0, 1), "view has 2 entries")],
)
def test_a_view_that_is_not_there(rows, eps, view, message):
    with pytest.raises(ValueError, match=message):
        ops.propagate(awkward(), normal(70, 5), 2, eps, 7, rows, view=view)


@pytest.mark.parametrize("seed", range(4))
def test_a_batch_that_reaches_a_small_part_of_the_graph(backend, seed):
    """Here every hop is computed on some rows only. Stale memory full of NaN would show a row read by mistake."""
    matrix = sp.random_array((900, 900), density=0.003, rng=seed, dtype=np.float32)
    graph, rows = Graph.from_sparse(matrix), torch.tensor([3, 800, 411, 3])
    for _ in range(8):
        torch.full((900, 8), torch.nan)
    assert_same_with_gradients(
        lambda x: ops.propagate(graph, x, 4, 0.1, seed, rows),
        lambda x: literal_hops(dense(graph), x, 4, 0.1, seed)[:, rows],
        normal(900, 8),
    )


def test_noise_has_length_eps_and_keeps_signs(backend):
    graph, x = awkward(), normal(70, 50)
    clean, noisy = ops.propagate(graph, x, 1, eps=(0, 0.25), seed=1)[:, 1]
    assert torch.equal(clean.sign(), noisy.sign())
    torch.testing.assert_close((noisy - clean).norm(dim=1), 0.25 * (graph.degrees() > 0))


def test_seeds_views_and_hops_draw_different_noise():
    graph, x = Graph.from_sparse(sp.eye_array(40)), torch.ones(40, 16)
    one, other = (ops.propagate(graph, x, 2, (0.1, 0.1), seed).diff(dim=1).flatten(0, 1) for seed in (1, 2))
    draws = torch.cat([one, other]).flatten(1)
    assert (torch.corrcoef(draws) - torch.eye(8)).abs().max() < 0.15
    assert not torch.equal(ops.propagate(graph, x, 1, 0.1), ops.propagate(graph, x, 1, 0.1))


def test_a_node_with_no_edge(backend):
    graph = Graph.from_pairs([0], [0], (2, 2)).normalized().bipartite()
    x = normal(4, 8).requires_grad_()
    with warnings.catch_warnings(action="error"):
        hops = ops.propagate(graph, x, 2, eps=0.1, seed=0)
        ops.info_nce(hops[1], hops[2]).backward()
    assert not hops[1:, [1, 3]].any()
    assert x.grad.isfinite().all()


def test_bfloat16_storage_stays_close(backend):
    graph = awkward()
    assert_same_with_gradients(
        lambda x: ops.propagate(graph, x, 3, rows=ROWS, storage=torch.bfloat16),
        lambda x: literal_hops(dense(graph), x, 3)[:, ROWS],
        normal(70, 50),
        tolerance=1e-2,
    )


def test_no_rows(backend):
    x = normal(70, 4).requires_grad_()
    hops = ops.propagate(awkward(), x, 2, rows=ROWS[:0])
    hops.sum().backward()
    assert hops.shape == (3, 0, 4)
    assert not x.grad.any()


def test_gradcheck():
    graph, x = awkward(9, density=0.4), normal(9, 3, dtype=torch.float64).requires_grad_()
    with backends.use("reference"):
        assert torch.autograd.gradcheck(lambda x: ops.propagate(graph, x, 2, (0, 0.1), 3, torch.tensor([4, 1])), x)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rows": torch.tensor([70])}, ValueError, "rows holds 70"),
        ({"rows": torch.tensor([-1])}, ValueError, "rows holds -1"),
        ({"rows": torch.tensor([1.0])}, TypeError, "dtype"),
        ({"layers": -1}, ValueError, "layers is -1"),
        ({"eps": -0.1}, ValueError, "eps is -0.1"),
        ({"eps": float("nan")}, ValueError, "finite"),
        ({"eps": ()}, ValueError, "empty"),
        ({"edge_dropout": 1}, ValueError, "below 1"),
        ({"storage": torch.float16}, TypeError, "storage"),
        ({"graph": awkward(70, 71)}, ValueError, "square"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        ops.propagate(**{"graph": awkward(), "x": normal(70, 4), "layers": 2} | options)
