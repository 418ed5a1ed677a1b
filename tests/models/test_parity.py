"""Twenty steps on the kernels against twenty on the papers' formulas: every loss, and the final weights."""

import pytest
import torch

from fastgcl import Dataset
from fastgcl.data import Batches
from fastgcl.models import MODELS
from fastgcl.models.pooling import POOLINGS
from fastgcl.training.optimizer import Adam
from fastgcl.training.stepper import Stepper
from tests.models.literal import Literal

DATA = Dataset.generate(60, 50, 700)
DROPOUT = {"edge_dropout": 0.2, "message_dropout": 0.1}
CASES = [
    *[(name, {}) for name in ("mf", "lightgcn", "ngcf", "simgcl", "xsimgcl")],
    ("lightgcn", {"negatives": 3, **DROPOUT}),
    ("lightgcn", {"sampler": "popularity"}),
    ("lightgcn", {"sampler": "dns", "candidates": 5}),
    ("xsimgcl", {"cl_layer": 0}),
    ("xsimgcl", {"cl_layer": 2, "layers": 2}),
    *[("mixgcf", {"encoder": encoder, "pooling": pooling}) for encoder in ("lightgcn", "ngcf") for pooling in POOLINGS],
    ("mixgcf", {"negatives": 2, **DROPOUT}),
    ("mixgcf", {"encoder": "ngcf", **DROPOUT}),
    ("mixgcf", {"positive_mixing": False}),
    ("mixgcf", {"hop_mixing": False}),
]


@pytest.mark.parametrize(("name", "settings"), CASES, ids=str)
def test_twenty_steps(name, settings):
    weights = {"hop_weights": [0.4, 0.3, 0.0, 0.3]} if settings.get("pooling") == "weighted" else {}
    model = MODELS[name](DATA, dim=12, reg=0.01, **{"candidates": 5} | settings | weights)
    literal, batches = Literal(model), Batches(DATA.train, 30, 0)
    stepper = Stepper(model, Adam(model.parameters(), 0.003), batches)
    adam = torch.optim.Adam(literal.weights.values(), 0.003)
    for batch in list(batches.epoch(1))[-20:]:
        adam.zero_grad()
        wanted = literal.loss(batch)
        wanted.backward()
        adam.step()
        assert stepper.step(batch).item() == pytest.approx(wanted.item(), rel=2e-5)
    assert adam.state[literal.weights["table"]]["step"] == 20
    got = {name: weight.double() for name, weight in model.named_parameters()}
    torch.testing.assert_close(got, literal.weights, rtol=0, atol=2e-5)
