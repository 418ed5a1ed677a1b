import pytest

from fastgcl import Dataset


@pytest.fixture
def write(tmp_path):
    """Write text or bytes exactly as given, and give the path."""

    def write(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def load(write):
    return lambda content, name="log.csv", **options: Dataset.load(write(content, name), **options)


@pytest.fixture
def load_folder(write, tmp_path):
    """Each of ``files`` maps a name to its text."""

    def load_folder(files, **options):
        for name, content in files.items():
            write(content, f"folder/{name}")
        return Dataset.load(tmp_path / "folder", **options)

    return load_folder


@pytest.fixture(scope="session")
def pairs():
    """One of a data set's graphs as a set of pairs of ids."""

    def pairs(data, role="train"):
        rows, columns = getattr(data, role).pairs()
        others = data.user_ids if role == "social" else data.item_ids
        return set(zip(data.user_ids.take(rows), others.take(columns), strict=True))

    return pairs
