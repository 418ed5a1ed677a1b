"""How to read and prepare data: the keywords of ``Dataset.load``. docs/data.md explains each."""

from __future__ import annotations

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from fastgcl import checks
from fastgcl.data.splits import check_shares

FORMATS = ("csv", "tsv", "parquet", "movielens", "pairs", "lists")
SPLITS = ("random", "time", "last")


@dataclass(frozen=True)
class Options:
    format: str | None = None
    separator: str | None = None  # one character, or "tab"
    encoding: str | None = None  # UTF-8 unless given
    header: bool | None = None  # told from the usual column names unless given
    user_col: str | int | None = None  # a name, or a number from 1
    item_col: str | int | None = None
    rating_col: str | int | None = None  # "none" ignores the ratings
    time_col: str | int | None = None
    time_format: str | None = None  # as for strptime; numbers and ISO 8601 need none
    min_rating: float | None = None  # any rating above 0 counts unless given
    k_core: int = 0
    split: str | None = None
    valid_share: float = 0.1
    test_share: float = 0.1
    seed: int = 0
    trust: Any = None  # a file, a DataFrame or a matrix; it replaces the folder's trust.*
    mutual: bool = False

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Options:
        for name in given:
            if name not in cls.names():
                raise TypeError(f"there is no option {name!r}; the options are {', '.join(cls.names())}")
        return cls(**given)

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @property
    def needs_time(self) -> bool:
        return self.split in ("time", "last")

    def __post_init__(self) -> None:
        if self.format is not None:
            checks.one_of("format", self.format, FORMATS)
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and not (len(self.separator) == 1 and self.separator.isascii()):
            raise ValueError(f"separator is {self.separator!r}, but it must be one ASCII character, or 'tab'")
        if self.split is not None:
            checks.one_of("split", self.split, SPLITS)
        if self.min_rating is not None:
            checks.finite("min_rating", self.min_rating)
        checks.whole("k_core", self.k_core)
        checks.seed(self.seed)
        check_shares(self.valid_share, self.test_share)
        if self.split is None and (self.valid_share, self.test_share) != (Options.valid_share, Options.test_share):
            raise ValueError(f"a valid or test share is given, but no split; add --split {'|'.join(SPLITS)}")
        if self.encoding is not None:
            try:
                codecs.lookup(self.encoding)
            except LookupError:
                raise ValueError(f"encoding is {self.encoding!r}; use a name such as cp1252 or utf-16") from None
