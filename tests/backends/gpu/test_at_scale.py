"""What only a real GPU can show: races, 64-bit offsets, streams and second devices."""

import math

import pytest
import torch

from fastgcl import Dataset, Graph, backends, ops
from fastgcl.backends import reference
from tests.backends.gpu.harness import SEED, assert_close, needs_gpu
from tests.graphs import normal

pytestmark = needs_gpu


@pytest.fixture(scope="module")
def train():
    return Dataset.generate(20_000, 15_000).train


def propagated(graph, x):
    x = x.clone().requires_grad_()
    rows = torch.arange(4096, device=x.device) ** 2 % len(x)
    hops = ops.propagate(graph, x, 3, rows=rows, seed=1, edge_dropout=0.1)
    return hops, *torch.autograd.grad(hops.square().sum(), x)


@pytest.mark.parametrize("width", [64, 128])
def test_a_full_card_gives_the_references_result_every_time(backend, train, width):
    graph = train.normalized().bipartite().to(backend.device)
    x = normal(graph.shape[0], width).to(backend.device)
    first = propagated(graph, x)
    assert all(all(map(torch.equal, first, propagated(graph, x))) for _ in range(5))
    with backends.use("reference"):
        for got, wanted in zip(first, propagated(graph, x), strict=True):
            assert_close(got, wanted, 1e-4)


@pytest.mark.parametrize("index", [0, 1])
def test_another_stream_and_device(backend, train, index):
    if index >= torch.cuda.device_count():
        pytest.skip("needs two GPUs")
    x, users, device = normal(train.shape[1], 64), torch.arange(2048), torch.device("cuda", index)
    with torch.cuda.stream(torch.cuda.Stream(device)), torch.cuda.device(0):
        graph, slow = train.to(device), torch.zeros(len(x), 64, device=device)
        late = x.to(device)
        for _ in range(20):
            slow = (slow @ slow.T)[:, :64]  # a launch on another stream would overtake these
        out = ops.spmm(graph, late + slow).cpu()
        negatives = ops.sample_negatives(graph, users.to(device), 64, SEED).cpu()
        assert torch.cuda.current_device() == 0
    assert_close(out, reference.product(train, x[None])[0], 1e-4)
    assert torch.equal(negatives, reference.sample_negatives(train, users, 64, SEED))


def test_offsets_past_31_bits(backend):
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("needs 12 GB of free GPU memory")
    last = 2**31 // 1024 + 5
    graph = Graph.from_pairs([last, 0], [last - 1, last], (last + 1, last + 1)).to(backend.device)
    x = torch.zeros(1, last + 1, 1024, dtype=torch.bfloat16, device=backend.device)
    x[0, last - 1], x[0, last] = 2, 3
    out = backend.module.product(graph, x, dtype=torch.bfloat16)
    assert out[0, [0, 1, last]].tolist() == [[3] * 1024, [0] * 1024, [2] * 1024]


def test_info_nce_at_a_training_batch(triton, tolerance):
    a, b, mask = normal(2048, 64), normal(2048, 64, seed=1), normal(2048, seed=2) > -1
    wanted = reference.info_nce(a.double(), (a + b).double(), 0.15, mask, True)
    first, again = (triton("info_nce", a, a + b, 0.15, mask, True) for _ in range(2))
    for got, same, one in zip(first, again, wanted, strict=True):
        assert torch.equal(got, same)
        assert_close(got, one, tolerance)


def test_info_nce_whose_logits_would_take_68_gb(triton):
    rows = torch.eye(64).repeat(2048, 1)
    loss, to_a, to_b = triton("info_nce", rows, rows, 0.2, None, True)
    assert loss.item() == pytest.approx(math.log(2048 * (1 + 63 * math.exp(-5))), rel=1e-4)
    assert_close(to_a, to_b, 1e-2)


def test_topk_of_many_users(triton, train):
    users, items = (normal(train.shape[0], 16) * 4).round(), (normal(train.shape[1], 16, seed=1) * 4).round()
    arguments = users.cuda(), items.cuda(), 50, train.to("cuda"), None
    assert all(map(torch.equal, triton.module.topk(*arguments), reference.topk(*arguments)))
