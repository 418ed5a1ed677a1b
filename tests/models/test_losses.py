import math

import pytest
import torch

from fastgcl.data import Batch
from fastgcl.models.losses import bpr


def batch(size):
    return Batch(torch.zeros(size, dtype=torch.long), torch.ones(size, dtype=torch.long), torch.tensor(0))


@pytest.mark.parametrize("size", [1, 4])
def test_equal_scores_cost_ln_2_at_any_batch_size(size):
    x = torch.ones(size, 3)
    assert bpr(batch(size), x, x, x).item() == pytest.approx(math.log(2))


@pytest.mark.parametrize("negatives", [1, 3])
def test_a_margin_of_minus_200_is_finite(negatives):
    user = torch.ones(1, 1, requires_grad=True)
    loss = bpr(batch(1), user, torch.zeros(1, 1), torch.full((negatives, 1), 200.0))
    loss.backward()
    assert loss.item() == pytest.approx(200 + math.log(negatives))
    assert user.grad.item() == pytest.approx(200, rel=1e-4)


@pytest.mark.parametrize("shapes", [((4, 3), (4, 3), (4, 1, 3)), ((4, 3), (1, 3), (4, 3)), ((4,), (4,), (4,))])
def test_bpr_refuses_shapes_that_would_broadcast(shapes):
    batch = Batch(torch.arange(4), torch.arange(4), torch.tensor(0))
    with pytest.raises(ValueError, match="bpr got the shapes"):
        bpr(batch, *map(torch.ones, shapes))
