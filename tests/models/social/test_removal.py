import numpy as np
import pytest

from fastgcl import Graph
from fastgcl.models.social.removal import Removal, by_friends


def with_degrees(*degrees):
    rows = np.repeat(np.arange(len(degrees)), degrees)
    return Graph.from_pairs(rows, np.concatenate([np.arange(n) for n in degrees]), (len(degrees), max(degrees)))


@pytest.mark.parametrize(
    ("rule", "losses"),
    [
        (Removal(0.2), [0, 0, 0, 0, 2, 19, 40, 600]),
        (Removal(0.2, gamma=2), [0, 0, 0, 0, 2, 19, 80, 999]),
        (Removal(0.2, gamma=0), [0, 0, 0, 1, 2, 19, 20, 200]),
        (Removal(0.2, min_friends=100), [0, 0, 0, 0, 0, 0, 40, 600]),
        (Removal(0.29, adaptive=False), [0, 0, 1, 2, 2, 28, 29, 290]),
        (Removal(0.9), [0, 0, 0, 0, 9, 89, 99, 999]),
    ],
)
def test_hand_worked_losses(rule, losses):
    assert rule.losses(np.array([0, 1, 4, 9, 10, 99, 100, 1000])).tolist() == losses


def test_each_user_loses_their_own_lowest():
    scores = np.array([3, 1, 2, 4, -5, -9, 0], np.float32)
    kept = Removal(0.5, adaptive=False).keep(with_degrees(4, 2, 0, 1), scores)
    assert kept.tolist() == [True, False, False, True, True, False, True]


@pytest.mark.parametrize("drop", [0, 0.1, 0.2, 0.4, 0.9])
@pytest.mark.parametrize("adaptive", [True, False])
def test_the_solved_ratio_removes_the_share(drop, adaptive):
    social = with_degrees(*range(150))
    kept = Removal(0, adaptive=adaptive).dropping(drop, social).keep(social, np.zeros(social.nnz))
    assert 1 - kept.mean() == pytest.approx(drop, abs=0.003)


def test_a_share_out_of_reach_says_what_can_be_reached():
    with pytest.raises(ValueError, match=r"cannot reach it.*at most 9 of these 37 relations \(24.3%\).*fewer than 10"):
        Removal(0).dropping(0.3, with_degrees(9, 9, 9, 10))


def test_the_count_by_number_of_friends():
    social = with_degrees(0, 3, 9, 100)
    assert by_friends(social, Removal(0.1).keep(social, np.zeros(112))) == [
        {"friends": "1-9", "users": 2, "relations": 12, "removed": 0},
        {"friends": "100-999", "users": 1, "relations": 100, "removed": 20},
    ]
