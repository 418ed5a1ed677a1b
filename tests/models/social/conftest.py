import pytest

from fastgcl import Dataset


@pytest.fixture(scope="package")
def data():
    return Dataset.generate(users=90, items=60, pairs=700, social=True)


@pytest.fixture(scope="package")
def odd():
    """a listens to everyone, c to nobody, and d has no items."""
    train = [("a", "x"), ("a", "y"), ("a", "z"), ("b", "y"), ("b", "w"), ("c", "z"), ("c", "y")]
    return Dataset.from_pairs(train, social=[("a", "b"), ("a", "c"), ("a", "d"), ("b", "d"), ("d", "a")])
