"""Named data sets, against a server on loopback."""

import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from fastgcl import Dataset
from fastgcl.data import named

FILES = {"train.txt": "0 0 1 2\n1 1\n", "test.txt": "0 3\n1 0\n"}
# From `git hash-object`.
HASHES = {
    "train.txt": "7def4cf6e2b77c90ed67b007b3223fba4ddeb6fb",
    "test.txt": "67f37c6b4cdb26d740c184c2c5ff6130e7584b73",
}


@pytest.fixture
def server(write, tmp_path, monkeypatch):
    for name, text in FILES.items():
        write(text, f"site/tiny/{name}")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(named, "NAMED", {"tiny": named.Named(HASHES, {"simgcl": {"eps": 0.3}})})
    monkeypatch.setenv("FASTGCL_DATA_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("FASTGCL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    yield server
    stop(server)


def stop(server):
    server.shutdown()
    server.server_close()


def test_a_download_is_cached_and_brings_its_settings(server):
    data = Dataset.load("Tiny")
    assert (data.name, data.train.nnz, data.test.nnz, data.published) == ("tiny", 4, 2, {"simgcl": {"eps": 0.3}})
    stop(server)
    assert Dataset.load("tiny").fingerprint() == data.fingerprint()


def test_a_changed_download_is_not_kept(server, write, tmp_path):
    write(FILES["train.txt"][:-2], "site/tiny/train.txt")
    with pytest.raises(ValueError, match="cut short or changed"):
        Dataset.load("tiny")
    assert not list((tmp_path / "cache" / "tiny").iterdir())


def test_a_changed_cache_is_refused_and_left_alone(server, write):
    path = write("0 1\n", "cache/tiny/train.txt")
    with pytest.raises(ValueError, match="not the published file"):
        Dataset.load("tiny")
    assert path.read_text() == "0 1\n"


def test_a_file_missing_from_the_server(server, tmp_path):
    (tmp_path / "site" / "tiny" / "test.txt").unlink()
    with pytest.raises(OSError, match=r"test\.txt \(HTTP Error 404"):
        Dataset.load("tiny")


def test_offline_it_says_where_to_put_the_files(server, write, tmp_path):
    stop(server)
    with pytest.raises(OSError, match="offline") as caught:
        Dataset.load("tiny")
    assert str(caught.value).endswith(f"put them in {tmp_path / 'cache' / 'tiny'}")
    for name, text in FILES.items():
        write(text, f"cache/tiny/{name}")
    assert Dataset.load("tiny").train.nnz == 4


def test_a_local_folder_wins_over_the_name(server, write):
    write("a x\n", "tiny/train.txt")
    assert list(Dataset.load("tiny").user_ids) == ["a"]
