"""From whatever ``Dataset.load`` is given to the files it stands for, and from those to a data set."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from fastgcl.data import named
from fastgcl.data.assembly import assemble
from fastgcl.data.dataset import Dataset
from fastgcl.data.log import Log
from fastgcl.data.options import Options
from fastgcl.data.readers import RELATIONS, read

# A folder's files by role. Later patterns, which are RecBole's and MovieLens's, count only if earlier ones find none.
_FILES = {
    "train": (r"train\..+", r".+\.train\.inter", r".+\.inter", r"ratings\..+|u\.data"),
    "valid": (r"(valid|val|validation|dev)\..+", r".+\.valid\.inter"),
    "test": (r"test\..+", r".+\.test\.inter"),
    "trust": (r"trusts?\..+", r".+\.net"),
}
_LEFTOVER = re.compile(r"\..*|.*(~|\.(bak|orig|tmp|swp|md5|sha256|crc|py|sh|log|md|ipynb))")


@dataclass(frozen=True)
class Reading:
    """A source as it was understood, before its files are put together."""

    name: str
    logs: Mapping[str, Log]
    published: Mapping[str, Mapping[str, Any]]

    def dataset(self, options: Options) -> Dataset:
        data = replace(assemble(self.name, self.logs, options), published=self.published)
        pa.default_memory_pool().release_unused()
        return data


def load(source: Any, options: Options) -> Dataset:
    return read_source(source, options).dataset(options)


def source_files(source: Any, trust: Any = None) -> list[Path]:
    """The files that ``load`` would read, so that a command can refuse to write over them."""
    sources = [*_locate(source)[1].values(), trust]
    return [Path(one).expanduser() for one in sources if isinstance(one, str | os.PathLike)]


def read_source(source: Any, options: Options) -> Reading:
    name, sources, published = _locate(source)
    trust = sources.pop("trust", None)
    if options.trust is not None:
        trust = options.trust
    logs: dict[str, Log] = {}
    for role, one in sources.items():
        logs[role] = read(one, options, like=logs.get("train"))
        _check_columns(logs["train"], options)
    if trust is not None:
        logs["trust"] = read(trust, Options(encoding=options.encoding), RELATIONS)
    for role, log in logs.items():
        if not len(log):
            causes = "".join(f"\n  {note}" for note in log.notes)
            raise ValueError(f"{log.name} holds no {'relations' if role == 'trust' else 'interactions'}{causes}")
    pa.default_memory_pool().release_unused()
    return Reading(name or logs["train"].format, logs, published)


def _check_columns(log: Log, options: Options) -> None:
    if options.min_rating is not None and "rating" not in log.columns:
        raise ValueError(f"--min-rating is given, but found no rating column in {log.name}; give --rating-col")
    if options.needs_time and log.times is None:
        raise ValueError(
            f"--split {options.split} needs times, but found no time column in {log.name}; "
            "give --time-col, or use --split random"
        )


def _locate(source: Any) -> tuple[str | None, dict[str, Any], Mapping[str, Mapping[str, Any]]]:
    """The data's name, its sources by role, and its published settings. A path that exists wins over a name."""
    if not isinstance(source, str | os.PathLike):
        return None, {"train": source}, {}
    if source == "":
        raise ValueError("the data's path is empty; give a file, a folder or a data set's name")
    path = Path(source).expanduser()
    if path.is_dir() and path.suffix.lower() != ".parquet":
        return path.resolve().name, _folder(path), {}
    if path.exists():
        return path.name, {"train": path}, {}
    if isinstance(source, str) and (name := source.lower()) in named.NAMED:
        return name, named.fetch(name), named.NAMED[name].published
    raise FileNotFoundError(f"there is no file or folder {path}, and the named data sets are {', '.join(named.NAMED)}")


def _folder(folder: Path) -> dict[str, Path]:
    files = sorted(path for path in folder.iterdir() if not _LEFTOVER.fullmatch(path.name))
    found = {}
    for role, patterns in _FILES.items():
        matches = ([path for path in files if re.fullmatch(pattern, path.name.lower())] for pattern in patterns)
        best = next(filter(None, matches), [])
        if len(best) > 1:
            raise ValueError(f"{folder} holds {' and '.join(path.name for path in best)}; keep one {role} file in it")
        if best:
            found[role] = best[0]
    if "train" not in found:
        holds = ", ".join(path.name for path in files[:10]) or "nothing"
        raise FileNotFoundError(f"{folder} has no train.* file (it holds {holds}); name one so, or give a file's path")
    return found
