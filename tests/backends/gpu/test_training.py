"""Whole runs, with the trainer's own choice of step: the captured one on a GPU."""

import pytest

from fastgcl import Dataset, MixGCF, Trainer, XSimGCL, backends
from tests.backends.gpu.harness import assert_close

MODELS = {
    "xsimgcl": lambda data: XSimGCL(data, dim=8, layers=2),
    "mixgcf": lambda data: MixGCF(data, dim=8, layers=1, candidates=4, edge_dropout=0.1, message_dropout=0.1),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_tiny_model_trains_as_on_the_reference(backend, name):
    def train(device):
        model = MODELS[name](Dataset.generate(6, 12, pairs=22))
        options = {"select": "last", "ks": [3], "metric": "recall@3", "progress": False}
        return model, Trainer(model, epochs=2, batch_size=12, lr=0.02, device=device, **options).fit()

    model, result = train(backend.device)
    with backends.use("reference"):
        wanted_model, wanted = train("cpu")
    assert result.backend == backend.name
    assert result.notes == wanted.notes
    assert [r["loss"] for r in result.history] == pytest.approx([r["loss"] for r in wanted.history], rel=1e-4)
    assert result.test == pytest.approx(wanted.test, rel=1e-3)
    assert_close(model.table, wanted_model.table, 1e-3)
