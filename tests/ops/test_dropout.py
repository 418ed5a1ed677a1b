import pytest

from fastgcl import ops, rng
from tests.graphs import WIDTHS, assert_same_with_gradients, dropout_scale, normal


@pytest.mark.parametrize("width", WIDTHS)
def test_values_and_gradients(backend, width):
    scale = dropout_scale(rng.Stream.MESSAGE_DROPOUT, 0.25, 3, 2, (600, width))
    assert (scale == 0).double().mean().item() == pytest.approx(0.25, abs=0.05)
    assert_same_with_gradients(lambda x: ops.dropout(x, 0.25, 3, 2), lambda x: x * scale, normal(600, width))
