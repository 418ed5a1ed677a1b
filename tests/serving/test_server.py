import numpy as np
import pytest
import torch

from fastgcl import MF, Dataset, Frozen


@pytest.fixture
def model():
    data = Dataset.from_pairs([("1", "x"), ("1", "y"), ("2", "z"), ("3", "x")], valid=[("3", "y")], test=[("2", "x")])
    users, items = {"1": [1, 0], "2": [0, 1], "3": [1, 1]}, {"x": [3, 0], "y": [2, 2], "z": [0, 1]}
    return Frozen(data, [users[one] for one in data.user_ids], [items[one] for one in data.item_ids])


def test_lists_leave_out_train_and_valid_and_may_be_short(model):
    assert model.recommend(["1", "2", "3"], k=10) == [["z"], ["y", "x"], ["z"]]
    assert model.recommend("1", k=2, scores=True, exclude_seen=False) == [("x", 3), ("y", 2)]


def test_ids_come_in_any_container(model):
    assert model.recommend("2") == model.recommend(2) == ["y", "x"]
    for users in ([2, "1"], np.array([2, 1]), torch.tensor([2, 1]), iter(["2", "1"])):
        assert model.recommend(users, k=1) == [["y"], ["z"]]
    assert model.recommend([]) == []


def test_pairs_that_training_held_out_of_a_log_still_count_as_seen():
    log = Dataset.from_pairs([(user, item) for user in range(9) for item in range(9) if user != item])
    model = MF(log.hold_out(0.2, 0.2), dim=2)
    assert model.recommend(range(9)) == [[str(user)] for user in range(9)]


def test_similar_items_go_by_cosine(model):
    assert model.similar_items("x", scores=True) == [("y", pytest.approx(0.5**0.5)), ("z", 0)]


def test_a_new_user_is_the_mean_of_their_distinct_items(model):
    assert model.fold_in(["x", "z", "z"], scores=True) == [("y", 4)]
    assert model.fold_in("z", exclude_seen=False) == ["y", "z", "x"]


def test_rows_match_the_lists(model):
    assert model.recommendations(["2"]).read_all().to_pylist() == [
        {"user": "2", "rank": 1, "item": "y", "score": 2},
        {"user": "2", "rank": 2, "item": "x", "score": 0},
    ]
    assert model.fold_in_rows(["x"]).read_all()["item"].to_pylist() == model.fold_in(["x"])


def test_bad_requests_are_named(model):
    with pytest.raises(KeyError, match="unknown user id 'nobody'"):
        model.recommend(["1", "nobody"])
    for ask in (model.similar_items, model.fold_in):
        with pytest.raises(KeyError, match="unknown item id 'w'"):
            ask(["x", "w"])
    with pytest.raises(ValueError, match="k is 0"):
        model.recommend("1", k=0)
    with pytest.raises(ValueError, match="empty"):
        model.fold_in([])


def test_embeddings_of_the_wrong_shape_never_reach_a_kernel():
    class Short(MF):
        def embed(self):
            return super().embed()[:-1]

    with pytest.raises(ValueError, match=r"embed\(\) has shape \[39, 4\]"):
        Short(Dataset.generate(20, 20), dim=4).recommend("u0")


def test_lists_follow_a_change_of_weights():
    model = MF(Dataset.generate(20, 20), dim=4)
    lists, near = model.recommend("u0", k=99), model.similar_items("i0")
    with torch.no_grad():
        model.table[0] *= -1
        model.table[20] *= -1
    assert [item for item in model.recommend("u0", k=99) if item != "i0"] == [i for i in lists if i != "i0"][::-1]
    assert model.similar_items("i0") != near
