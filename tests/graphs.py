"""Awkward inputs, and the maths written out densely, for the tests of the ops."""

import numpy as np
import scipy.sparse as sp
import torch

from fastgcl import Graph, rng

WIDTHS = (1, 8, 50, 64, 100, 256)


def awkward(rows=70, columns=None, seed=0, density=0.08):
    """Not symmetric. Rows 0 and last are empty, column 2 is never read, and row 1 reads all the others."""
    columns = columns or rows
    random = np.random.default_rng(seed)
    dense = random.normal(size=(rows, columns)) * (random.random((rows, columns)) < density) * 0.4
    dense[1] = random.normal(size=columns) / np.sqrt(columns)
    dense[[0, -1]] = dense[:, 2] = 0
    return Graph.from_sparse(sp.csr_array(dense.astype(np.float32)))


def dense(graph):
    return torch.from_numpy(graph.to_scipy().toarray()).double()


def normal(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def noise_draws(seed, view, hop, shape):
    key = rng.stream_key(torch.as_tensor(seed), rng.Stream.NOISE, view, hop)
    return rng.uniform(rng.grid(key, *shape), torch.float64)


def dropout_scale(stream, rate, seed, hop, shape):
    bits = rng.grid(rng.stream_key(torch.as_tensor(seed), stream, hop=hop), *shape)
    return (bits >= rng.threshold(rate)).double() / (1 - rate)


def literal_hops(matrix, x, layers, eps=0.0, seed=0, view=0, edge_dropout=0.0, message_dropout=0.0):
    hops = [x]
    for hop in range(1, layers + 1):
        kept = dropout_scale(rng.Stream.EDGE_DROPOUT, edge_dropout, seed, hop, matrix.shape) if edge_dropout else 1
        x = (matrix * kept) @ x
        r = noise_draws(seed, view, hop, x.shape)
        x = x + eps * x.sign() * r / r.norm(dim=1, keepdim=True)
        x = x * dropout_scale(rng.Stream.MESSAGE_DROPOUT, message_dropout, seed, hop, x.shape)
        hops.append(x)
    return torch.stack(hops)


def assert_same_with_gradients(ours, literal, *inputs, tolerance=2e-5):
    """``ours`` in float32 against ``literal`` in float64: the value, and the gradient to each input."""
    results = []
    for function, dtype in ((ours, torch.float32), (literal, torch.float64)):
        leaves = [x.detach().to(dtype).requires_grad_() for x in inputs]
        value = function(*leaves)
        gradients = torch.autograd.grad(value, leaves, normal(*value.shape, seed=99).to(dtype))
        results.append([x.double() for x in (value, *gradients)])
    for got, wanted in zip(*results, strict=True):
        scale = max(wanted.abs().max().item(), 1e-3) if wanted.numel() else 1
        torch.testing.assert_close(got, wanted, rtol=0, atol=tolerance * scale)
