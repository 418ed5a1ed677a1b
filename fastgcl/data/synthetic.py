"""Seeded interactions with heavy tails and communities.

Items lie on the unit interval, each as wide as it is popular, and the interval is cut into communities. A user has
two tastes, which are points on it, and draws most items near one of them, wrapping round inside its community.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri

from fastgcl.data.ids import IdMap
from fastgcl.graph import Graph

# (floor as a share of the mean, sigma) of shifted log-normals, fitted to Yelp2018's degree quantiles.
_ACTIVITY = (0.40, 1.25)
_POPULARITY = (0.17, 1.42)
_TEST_PER_TRAIN = 0.25
# Shares of draws near the first taste and near the second; the rest follow popularity alone.
_ITEM_MIX = (0.70, 0.20)
_FRIEND_MIX = (0.80, 0.0)
_REACH = 0.1  # of a community's width
_FRIENDS = 15
_BLOCK = 2**19  # pairs drawn at a time, which bounds the temporary arrays


def numbered(kind: str, count: int) -> IdMap:
    """u0, u1, ... or i0, i1, ..."""
    numbers = pa.array(np.arange(count)).cast(pa.string())
    return IdMap.of_distinct(pc.binary_join_element_wise(kind[0], numbers, ""), kind)


def generate(users: int, items: int, pairs: int, seed: int, social: bool) -> tuple[Graph, Graph, Graph | None]:
    """Train, with exactly ``pairs`` entries, test, and the social graph if it is asked for."""
    random = np.random.default_rng(seed)
    tastes = random.random((2, users))
    communities = max(2, round(items**0.5 / 5))
    most = max(int(0.4 * items), -(-pairs // users))
    kept = _degrees(random, users, pairs, most)
    held = np.minimum(np.ceil(kept * _TEST_PER_TRAIN - 0.4).astype(np.int64), np.maximum(items - 1 - kept, 0))
    names = random.permutation(items).astype(np.int32)
    line = _Line(_heavy_tail(random, items, *_POPULARITY), communities, _ITEM_MIX)
    train, test = [], []
    for rows, places in line.draw(random, tastes, kept + held):
        shuffled = np.argsort(rows + random.random(len(rows), np.float32).astype(np.float64), kind="stable")
        block = np.stack([rows, names[places[shuffled]]])
        is_train = np.arange(len(rows)) - np.searchsorted(rows, rows) < kept[rows]
        train.append(block[:, is_train])
        test.append(block[:, ~is_train])
    friends = _friends(random, tastes, communities) if social else None
    return _graph(train, (users, items)), _graph(test, (users, items)), friends


def _friends(random: np.random.Generator, tastes: np.ndarray, communities: int) -> Graph:
    """People lie on the line in the order of their first taste, so most friends share it."""
    users = tastes.shape[1]
    most = max(1, users // 3)
    people = np.argsort(tastes[0]).astype(np.int32)
    line = _Line(_heavy_tail(random, users, *_ACTIVITY), communities, _FRIEND_MIX)
    homes = np.empty(users)
    homes[people] = line.ends - np.diff(line.ends, prepend=0) / 2
    degrees = _degrees(random, users, users * min(_FRIENDS, max(1, most // 2)), most)
    blocks = [np.stack([rows, people[at]]) for rows, at in line.draw(random, np.stack([homes, homes]), degrees)]
    return _graph([block[:, block[0] != block[1]] for block in blocks], (users, users))


def _graph(blocks: list[np.ndarray], shape: tuple[int, int]) -> Graph:
    rows, columns = np.concatenate(blocks, axis=1)
    return Graph.from_pairs(rows, columns, shape)


def _heavy_tail(random: np.random.Generator, count: int, floor: float, sigma: float) -> np.ndarray:
    """Weights that add up to 1. Even quantiles in a random order give every seed the same skew."""
    tail = np.exp(sigma * ndtri((np.arange(count) + 0.5) / count))
    return random.permutation(floor + (1 - floor) * tail / tail.mean()) / count


def _degrees(random: np.random.Generator, count: int, total: int, most: int) -> np.ndarray:
    """Whole numbers up to ``most`` that add up to ``total``; at least 1 each if the total allows."""
    weights = _heavy_tail(random, count, *_ACTIVITY)
    degrees = np.minimum((weights * total).astype(np.int64), most)
    if degrees.min() == 0 and total >= count:
        degrees = np.minimum(1 + (weights * (total - count)).astype(np.int64), most)
    while missing := total - degrees.sum():
        degrees[np.flatnonzero(degrees < most)[:missing]] += 1
    return degrees


class _Line:
    def __init__(self, weights: np.ndarray, communities: int, mix: tuple[float, float]) -> None:
        self.ends, self.communities, self.mix = np.cumsum(weights), communities, mix

    def draw(self, random: np.random.Generator, tastes: np.ndarray, degrees: np.ndarray) -> Iterator[np.ndarray]:
        """``degrees[u]`` distinct places for each user, as blocks of int32 ``[2, pairs]`` sorted by user."""
        cuts = np.searchsorted(np.cumsum(degrees), np.arange(_BLOCK, degrees.sum(), _BLOCK))
        size = len(self.ends)
        for users in np.split(np.arange(len(degrees)), cuts):
            missing, attempt = degrees[users], 0
            done, partial = [np.zeros(0, np.int64)], np.zeros(0, np.int64)
            while missing.any():
                rows = np.repeat(users, missing)
                drawn = np.sort(np.concatenate([partial, rows * size + self._places(random, tastes, rows, attempt)]))
                drawn = drawn[np.diff(drawn, prepend=-1) > 0]
                owner = drawn // size - users[0]
                missing = np.where(missing > 0, degrees[users] - np.bincount(owner, minlength=len(users)), 0)
                short = missing[owner] > 0
                done.append(drawn[~short])
                partial, attempt = drawn[short], attempt + 1
            yield np.stack(np.divmod(np.sort(np.concatenate(done)), size)).astype(np.int32)

    def _places(self, random: np.random.Generator, tastes: np.ndarray, rows: np.ndarray, attempt: int) -> np.ndarray:
        if attempt >= 12:  # these users have used up their communities
            return random.integers(len(self.ends), size=len(rows))
        choice = random.random(len(rows))
        taste = tastes[(choice >= self.mix[0]).astype(np.intp), rows] * self.communities
        near = (np.floor(taste) + (taste + random.laplace(0, _REACH, len(rows))) % 1) / self.communities
        points = np.where(choice < sum(self.mix), near, random.random(len(rows)))
        return np.searchsorted(self.ends[:-1], points)
