import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastgcl import Graph, backends, ops
from tests.graphs import normal


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 30), st.integers(1, 400), st.integers(1, 70), st.floats(-3, 3), st.integers(0, 2**63 - 1))
def test_draws_are_unseen_and_equal_the_references(users, items, count, bar, seed):
    seen = normal(users, items, seed=seed) > bar
    graph, rows = Graph.from_pairs(*seen.nonzero().T, seen.shape), torch.arange(users).repeat(3)
    drawn = ops.sample_negatives(graph, rows, count, seed)
    with backends.use("reference"):
        assert torch.equal(drawn, ops.sample_negatives(graph, rows, count, seed))
    full = seen.all(1)[rows]
    assert (drawn[full] == -1).all()
    assert not seen[rows[~full]].gather(1, drawn[~full]).any()


def test_draws_are_uniform(backend):
    graph = Graph.from_pairs([0, 0, 0], [0, 4, 9], (1, 10))
    counts = ops.sample_negatives(graph, torch.zeros(700, dtype=torch.int64), 100, 0).flatten().bincount(minlength=10)
    assert counts[[0, 4, 9]].tolist() == [0, 0, 0]
    assert (counts[[1, 2, 3, 5, 6, 7, 8]] - 10_000).abs().max() < 400


def test_a_user_out_of_range():
    with pytest.raises(ValueError, match="users holds 5"):
        ops.sample_negatives(Graph.from_pairs([0], [0], (5, 3)), torch.tensor([5]))
