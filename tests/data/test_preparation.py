"""The rating threshold, the k-core and the splits."""

import random
from collections import Counter

import pandas as pd
import pytest

from fastgcl import Dataset

ROLES = ("train", "valid", "test")


def random_log(seed):
    """A frame with repeated pairs and tied times, and the first time of each pair."""
    draw = random.Random(seed)
    rows = [(f"u{draw.randrange(40)}", f"i{draw.randrange(30)}", draw.randrange(100)) for _ in range(180)]
    first = {(user, item): time for user, item, time in sorted(rows, key=lambda row: -row[2])}
    return pd.DataFrame(rows, columns=["user", "item", "time"]), first


def test_the_threshold_keeps_ratings_at_or_above_it(load, pairs):
    content = "user;item;rating\na;w;3,5\na;x;4\na;y;4,5\na;z;\n"
    data = load(content, min_rating=4)
    assert pairs(data) == {("a", "x"), ("a", "y")}
    assert (data.notes.total("below 4"), data.notes.total("no rating")) == (1, 1)
    assert load("user,item,rating\na,x,0\n", rating_col="none").train.nnz == 1


@pytest.mark.parametrize("seed", range(8))
def test_the_k_core_equals_repeated_pruning(pairs, seed):
    frame, first = random_log(seed)
    core, before = set(first), None
    while core != before:
        before, degrees = core, Counter(one for pair in core for one in pair)
        core = {pair for pair in core if min(degrees[one] for one in pair) >= 3}
    data = Dataset.load(frame, k_core=3)
    assert pairs(data) == core
    assert {*data.user_ids, *data.item_ids} == {one for pair in core for one in pair}
    assert data.notes.total("train pairs, dropped") == len(first) - len(core)


def test_the_k_core_also_prunes_test_and_relations(load_folder, pairs):
    files = {
        "train.txt": "a x\na y\nb x\nb y\nb z\nc x\nd y\nd z\n",
        "test.txt": "a z\nc y\n",
        "trust.txt": "a d\na c\n",
    }
    data = load_folder(files, k_core=2)
    assert (pairs(data, "test"), pairs(data, "social")) == ({("a", "z")}, {("a", "d")})


@pytest.mark.parametrize("split", ["random", "time", "last"])
@pytest.mark.parametrize("seed", range(3))
def test_a_split_is_a_seeded_partition_whatever_the_row_order(pairs, split, seed):
    frame, first = random_log(seed)
    data = Dataset.load(frame, split=split, seed=seed)
    assert sorted(pair for role in ROLES for pair in pairs(data, role)) == sorted(first)
    assert pairs(data, "seen") == set(first)
    assert Dataset.load(frame[::-1], split=split, seed=seed).fingerprint() == data.fingerprint()


@pytest.mark.parametrize("seed", range(3))
def test_a_random_split_has_its_shares_and_leaves_each_user_an_item(seed):
    frame, first = random_log(seed)
    data, other = (Dataset.load(frame, split="random", valid_share=0.2, test_share=0.4, seed=s) for s in (0, 1))
    assert (data.valid.nnz, data.test.nnz) == (round(0.2 * len(first)), round(0.4 * len(first)))
    assert data.train.degrees().min() == 1
    assert data.fingerprint() != other.fingerprint()


@pytest.mark.parametrize("k_core", [0, 3])
@pytest.mark.parametrize("seed", range(3))
def test_splits_by_time_train_on_the_past(pairs, seed, k_core):
    frame, first = random_log(seed)
    data = Dataset.load(frame, split="time", k_core=k_core)
    times = [time for role in ROLES for time in sorted(first[pair] for pair in pairs(data, role))]
    assert times == sorted(times)
    assert data.valid.nnz == data.test.nnz == round(0.1 * len(times))

    data = Dataset.load(frame, split="last", k_core=k_core)
    parts = [pairs(data, role) for role in ROLES]
    for user in data.user_ids:
        train, valid, test = (sorted(first[pair] for pair in part if pair[0] == user) for part in parts)
        times = train + valid + test
        assert times == sorted(times)
        assert (len(valid), len(test)) == (len(times) > 2, len(times) > 1)


@pytest.mark.parametrize(
    ("late", "early", "options"),
    [
        ("1000", "999", {}),
        ("45300.5", "45300.25", {}),
        ("1700000000000000002", "1700000000000000001", {}),
        ("2024-01-02", "2024-01-01T23:00:00", {}),
        ("2024-01-01 09:00:00Z", "2024-01-01 10:00:00+02:00", {}),
        ("01/02/2024", "02/01/2024", {"time_format": "%d/%m/%Y"}),
    ],
)
def test_times_are_compared_by_value(load, pairs, late, early, options):
    for seed in range(4):
        data = load(f"user,item,time\na,x,{late}\na,y,{early}\na,z,\n", split="last", seed=seed, **options)
        assert (pairs(data, "test"), data.notes.total("no time")) == ({("a", "x")}, 1)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("user,item,date\na,x,01/02/2024\n", {"split": "time"}, "row 2.*'01/02/2024'.*--time-format"),
        ("user,item,date\na,x,5\na,y,2024-01-01\n", {"split": "time"}, "row 3.*--time-format"),
        ("user,item\na,x\n", {"split": "last"}, "--time-col"),
        ("user,item\na,x\n", {"min_rating": 3}, "--rating-col"),
        ('user,item,plays\na,x,"1,234"\n', {"min_rating": 3}, "decimals or thousands"),
        ("user,item\na,x\n", {"k_core": 2}, "k_core is 2"),
        ("user,item\na,x\n", {"k_core": -1}, "k_core is -1"),
        ("user,item\na,x\n", {"split": "best"}, "random, time, last"),
        ("user,item\na,x\n", {"test_share": 0.3}, "--split"),
        ("user,item\na,x\n", {"split": "random", "valid_share": 0.5, "test_share": 0.5}, "below 1"),
        ("user,item\na,x\n", {"encoding": "klingon"}, "klingon"),
    ],
)
def test_senseless_preparation_is_refused(load, content, options, cause):
    with pytest.raises(ValueError, match=cause):
        load(content, **options)


def test_an_unknown_option_is_named(load):
    with pytest.raises(TypeError, match=r"'kcore'.*k_core"):
        load("a,x\n", kcore=2)


def test_holding_out_and_merging_back(pairs):
    data = Dataset.generate(50, 40)
    held = data.hold_out(0.2)
    assert (held.valid.nnz, pairs(held, "seen")) == (data.train.nnz // 5, pairs(data))
    assert held.train_on_all().fingerprint() == data.fingerprint()
    with pytest.raises(ValueError, match="comes with a test set"):
        data.hold_out(0.1, 0.1)
