import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from fastgcl import ops
from fastgcl.backends import reference
from tests.backends.gpu.harness import assert_close
from tests.graphs import assert_same_with_gradients, normal


def assert_like_reference(triton, a, b, temperature, mask, tolerance):
    wanted = reference.info_nce(a.double(), b.double(), temperature, mask, True)
    for got, one in zip(triton("info_nce", a, b, temperature, mask, True), wanted, strict=True):
        assert_close(got, one, tolerance)


@pytest.mark.parametrize(("count", "width"), [(2, 3), (70, 50), (5, 130)])
def test_ragged_shapes(triton, tolerance, count, width):
    assert_like_reference(triton, normal(count, width), normal(count, width, seed=1), 0.2, None, tolerance)


def test_spans_of_several_tiles(triton, tolerance, monkeypatch):
    contrast = triton.module.contrast
    monkeypatch.setattr(contrast, "SETTINGS", {k: replace(v, spans=2) for k, v in contrast.SETTINGS.items()})
    assert_like_reference(triton, normal(140, 8), normal(140, 8, seed=1), 0.1, None, tolerance)


def test_masked_rows_take_no_part(triton, tolerance):
    a, b, mask = normal(80, 16), normal(80, 16, seed=1), normal(80, seed=2) > 0
    mask[:64] = False
    a[~mask] = b[~mask] = torch.nan
    assert_like_reference(triton, a, b, 0.15, mask, tolerance)


@pytest.mark.parametrize("mask", [[True], [False, False]])
def test_nothing_to_contrast(triton, mask):
    results = triton("info_nce", normal(len(mask), 8), normal(len(mask), 8, seed=1), 0.2, torch.tensor(mask), True)
    assert not any(result.any() for result in results)


@pytest.mark.parametrize("temperature", [0.2, 1e-8])
def test_identical_rows_give_the_log_of_their_count(triton, temperature):
    same = normal(1, 8).repeat(4, 1)
    loss, to_a, _ = triton("info_nce", same, same, temperature, None, False)
    assert loss.item() == pytest.approx(math.log(4), rel=1e-5)
    assert to_a.shape == (0, 8)


def test_small_temperature(triton):
    assert_like_reference(triton, normal(20, 8), normal(20, 8, seed=1), 1e-3, None, 1e-3)


def test_zero_rows(triton):
    a, b = normal(6, 8), normal(6, 8, seed=1)
    a[2] = b[4] = 0
    wanted = reference.info_nce(a.double(), b.double(), 0.2, None, True)
    for got, one in zip(triton("info_nce", a, b, 0.2, None, True), wanted, strict=True):
        torch.testing.assert_close(got.double(), one, rtol=1e-3, atol=1e-5)


def test_op_and_its_gradients(triton):
    assert_same_with_gradients(
        lambda a, b: ops.info_nce(a.to(triton.device), b.to(triton.device), 0.2).cpu(),
        lambda a, b: F.cross_entropy(F.normalize(a) @ F.normalize(b).T / 0.2, torch.arange(len(a))),
        normal(19, 24),
        normal(19, 24, seed=1),
    )
