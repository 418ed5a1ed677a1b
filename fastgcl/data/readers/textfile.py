"""A text file, perhaps compressed, and its first lines."""

import io
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

import pyarrow as pa

from fastgcl.data import limits

_HEAD_CHARACTERS = 2**18
_HEAD_LINES = 200
_COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
# Logs shrink at least this much, so a refusal on these grounds is never too eager.
_LEAST_COMPRESSION = 2


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.name, self.encoding = path, path.name, encoding or "utf-8"
        self.compression = _COMPRESSED.get(path.suffix.lower())
        self.suffix = Path(path.stem if self.compression else path.name).suffix.lower()

    def stream(self) -> pa.NativeFile:
        """The bytes, decompressed."""
        return pa.input_stream(self.path, self.compression)

    def blocks(self, size: int = 2**22) -> Iterator[str]:
        """The text in runs of whole lines, each line ending in one line feed."""
        with io.TextIOWrapper(self.stream(), self.encoding) as text:
            while block := text.read(size) + text.readline():
                # Joined files carry a byte-order mark at each seam.
                yield block.replace("\ufeff", "").removesuffix("\n")

    @cached_property
    def head(self) -> list[str]:
        with io.TextIOWrapper(self.stream(), self.encoding) as text:
            start = text.read(_HEAD_CHARACTERS)
        lines = start.removeprefix("\ufeff").split("\n")
        return (lines[:-1] or lines if len(start) == _HEAD_CHARACTERS else lines)[:_HEAD_LINES]

    def has_text_after(self, lines: int) -> bool:
        with io.TextIOWrapper(self.stream(), self.encoding) as text:
            return any(line.replace("\ufeff", "").strip() for line in islice(text, lines, None))

    def check_size(self, pairs_per_line: float, kept_per_line: float) -> None:
        """Refuse a file that cannot fit, judging by its head. ``kept_per_line`` is the text that the reader holds."""
        size = self.path.stat().st_size * (_LEAST_COMPRESSION if self.compression else 1)
        lines = size * len(self.head) / sum(len(line) + 1 for line in self.head)
        limits.check_reading(self.name, int(lines * pairs_per_line), lines * kept_per_line)
