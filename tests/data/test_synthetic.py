import numpy as np
import pytest

from fastgcl import Dataset
from fastgcl.data import synthetic


@pytest.fixture(scope="module")
def data():
    return Dataset.generate(social=True)


def test_one_seed_gives_one_data_set(data):
    assert Dataset.generate(social=True).fingerprint() == data.fingerprint()
    assert Dataset.generate(seed=1, social=True).fingerprint() != data.fingerprint()
    assert Dataset.generate().fingerprint() == data.with_social(None).fingerprint()
    assert (data.generated, data.user_ids[17], data.item_ids[0]) == (True, "u17", "i0")


@pytest.mark.parametrize("sizes", [(1, 2, 1), (5, 3, 10), (100, 50, 7), (20, 30, 580), (3, 4000, 900), (400, 90, 5000)])
def test_any_size_has_exactly_its_pairs(sizes, pairs, monkeypatch):
    monkeypatch.setattr(synthetic, "_BLOCK", 256)
    data = Dataset.generate(*sizes, social=True)
    assert (data.num_users, data.num_items, data.train.nnz) == sizes
    assert not pairs(data) & pairs(data, "test")
    assert data.train.degrees().max() < data.num_items
    assert all(user != friend for user, friend in pairs(data, "social"))


def test_degrees_are_heavy_tailed(data):
    for degrees in (data.train.degrees().numpy(), data.train.T.degrees().numpy()):
        assert degrees.max() > 10 * np.median(degrees) > 0


def test_neighbours_predict_test_better_than_popularity(data):
    train, test = (graph.to_scipy().toarray() for graph in (data.train, data.test))
    normal = data.train.normalized().to_scipy().toarray()

    def hits(scores):
        best = np.argpartition(np.where(train > 0, np.inf, -scores), 20)[:, :20]
        return np.take_along_axis(test, best, 1).sum()

    assert hits(train @ (normal.T @ normal)) > 2 * hits(train.sum(0))


def test_friends_share_more_items_than_strangers(data):
    train = data.train.to_scipy()
    users, friends = (side.numpy() for side in data.social.pairs())
    strangers = np.random.default_rng(0).permutation(friends)
    assert (train[users] * train[friends]).sum() > 1.5 * (train[users] * train[strangers]).sum()


def test_more_pairs_than_fit_are_refused():
    with pytest.raises(ValueError, match="pairs is 11, but it must be at most 10"):
        Dataset.generate(5, 3, 11)
