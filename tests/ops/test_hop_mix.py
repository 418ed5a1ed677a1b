import pytest
import torch

from fastgcl import ops
from tests.graphs import WIDTHS, assert_same_with_gradients, normal


def literal(query, positive, table, candidates, alpha):
    share = alpha[:, :, None, None]
    mixed = share * positive[:, :, None] + (1 - share) * table[:, candidates]
    best = (mixed * query.expand_as(positive)[:, :, None]).sum(3).argmax(2)
    return mixed.take_along_dim(best[:, :, None, None], 2).squeeze(2)


def inputs(hops=4, batch=21, count=9, width=8, per_hop=False):
    generator = torch.Generator().manual_seed(0)
    return {
        "query": normal(*((hops, batch, width) if per_hop else (batch, width))),
        "positive": normal(hops, batch, width, seed=1),
        "table": normal(hops, 40, width, seed=2),
        "candidates": torch.randint(40, (batch, count), generator=generator),
        "alpha": torch.rand(hops, batch, generator=generator),
    }


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(("hops", "count", "per_hop"), [(1, 1, False), (4, 64, False), (3, 19, True)])
def test_values_and_gradients(backend, hops, count, per_hop, width):
    query, positive, table, candidates, alpha = inputs(hops, 21, count, width, per_hop).values()
    assert_same_with_gradients(
        lambda p, t, a: ops.hop_mix(query, p, t, candidates, a),
        lambda p, t, a: literal(query.double(), p, t, candidates, a),
        positive,
        table,
        alpha,
    )


def test_ties_go_to_the_first_candidate(backend):
    table = torch.tensor([[[1.0, 5.0], [1.0, 7.0], [0.0, 9.0]]])
    query, candidates = torch.tensor([[1.0, 0.0]]), torch.tensor([[2, 1, 0]])
    assert ops.hop_mix(query, torch.zeros(1, 1, 2), table, candidates, torch.zeros(1, 1)).tolist() == [[[1, 7]]]


def test_strided_arguments(backend):
    plain = inputs()
    strided = {name: x.transpose(0, -1).contiguous().transpose(0, -1) for name, x in plain.items()}
    assert torch.equal(ops.hop_mix(**strided), ops.hop_mix(**plain))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"candidates": torch.full((21, 2), 40)}, "candidates holds 40"),
        ({"candidates": torch.full((21, 2), -1)}, "candidates holds -1"),
        ({"candidates": torch.zeros(21, 0, dtype=torch.int64)}, "M must be at least 1"),
        ({"alpha": torch.ones(4, 21)}, "alpha holds 1.0"),
        ({"alpha": torch.full((4, 21), -0.5)}, "alpha holds -0.5"),
        ({"alpha": torch.full((4, 21), torch.nan)}, "alpha holds nan"),
        ({"table": normal(3, 40, 8)}, "table has shape"),
        ({"query": normal(20, 8)}, "query has shape"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        ops.hop_mix(**inputs() | change)
