import random

import pyarrow as pa
import pytest

from fastgcl.data.dictionary import Dictionary, ranks_of


def texts(seed, count):
    """Many repeats and long shared beginnings, with empty text, NUL and bytes above 127."""
    draw = random.Random(seed)
    starts = ["", "u", "user-000", "user-0000000000-", "é" * 9]
    return [draw.choice(starts) + "".join(draw.choices("01\0é", k=draw.randrange(9))) for _ in range(count)]


@pytest.mark.parametrize("count", [0, 1, 127, 129, 30_000])
def test_codes_follow_first_appearance_across_slices(count):
    cells, dictionary = texts(count, count), Dictionary()
    array = pa.array(cells, pa.string())
    codes = [code for at in range(0, count + 1, 1000) for code in dictionary.encode(array[at : at + 1000])]
    values = dictionary.values().to_pylist()
    assert values == list(dict.fromkeys(cells))
    assert [values[code] for code in codes] == cells


@pytest.mark.parametrize("shared", [0, 5, 53, 56, 200])
def test_ids_that_differ_only_at_the_end_stay_apart(shared):
    cells, dictionary = pa.array(["x" * shared + str(number) for number in range(20_000)]), Dictionary()
    for _ in range(2):
        assert dictionary.encode(cells).tolist() == list(range(len(cells)))


def test_codes_last_when_longer_ids_follow():
    cells, dictionary = [], Dictionary()
    for length in range(70):
        cells += ["a" * length + end for end in ("b", "c\0", "")]
        codes = dictionary.encode(pa.array(cells))
        assert dictionary.values().take(codes).to_pylist() == cells
        assert len(dictionary.values()) == len(set(cells))


def test_a_column_of_empty_cells_has_one_value():
    dictionary = Dictionary()
    assert dictionary.encode(pa.array(["", ""])).tolist() == [0, 0]
    assert dictionary.values().to_pylist() == [""]


@pytest.mark.parametrize("count", [0, 1, 50, 30_000])
def test_order_is_by_length_and_then_by_bytes(count):
    ids = pa.array(["skipped", *texts(count, count)], pa.large_string())[1:]
    wanted = sorted(set(ids.to_pylist()), key=lambda one: (len(one.encode()), one.encode()))
    ranks, holders = ranks_of(ids)
    assert ids.take(holders).to_pylist() == wanted
    assert [wanted[rank] for rank in ranks] == ids.to_pylist()
