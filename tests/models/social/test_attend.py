import pytest
import torch

from fastgcl import Graph
from fastgcl.ops.attend import attend


def dense(graph, logits, x):
    table = logits.new_full(graph.shape, -torch.inf).index_put([side.long() for side in graph.pairs()], logits)
    filled = graph.degrees() > 0
    return table[filled].softmax(1) @ x, table[filled].logsumexp(1)


@pytest.mark.parametrize("scale", [1, 300])
@pytest.mark.parametrize("width", [1, 5, 16])
def test_equals_a_dense_softmax_in_values_and_gradients(scale, width):
    torch.manual_seed(0)
    mask = torch.rand(12, 40) < torch.linspace(0, 1, 12)[:, None]
    graph, filled = Graph.from_sparse(mask.float().to_sparse()), mask.any(1)
    inputs = (scale * torch.randn(graph.nnz)).requires_grad_(), torch.randn(40, width, requires_grad=True)
    mean, mass = attend(graph, *inputs)
    assert not mean[~filled].any() and mass[~filled].tolist() == [-torch.inf] * int((~filled).sum())
    ours, theirs = (mean[filled], mass[filled]), dense(graph, *inputs)
    torch.testing.assert_close(ours, theirs)
    upstream = [torch.randn_like(x) for x in ours]
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, upstream) for out in (ours, theirs)))


def test_a_graph_with_no_entries_gives_zeros_and_zero_gradients():
    x = torch.ones(3, 4, requires_grad=True)
    mean, _ = attend(Graph.from_pairs([], [], (2, 3)), torch.zeros(0, requires_grad=True), x)
    mean.sum().backward()
    assert mean.shape == (2, 4) and not mean.any() and not x.grad.any()


def test_the_wrong_number_of_logits_is_refused():
    with pytest.raises(ValueError, match=r"logits has shape \[2\], but it must be \[1\]"):
        attend(Graph.from_pairs([0], [0], (1, 1)), torch.zeros(2), torch.zeros(1, 4))
