"""The user's own ids, as text, by position."""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Up to this many ids are looked up one by one; a vectorised look-up first hashes the whole map.
_FEW = 512


class IdMap:
    """Distinct text ids, held as one block of UTF-8 and its offsets: 8 bytes an id beyond its text.

    ``kind`` ("user" or "item") words the errors.
    """

    def __init__(self, ids: Iterable[str | int] | pa.Array, kind: str = "") -> None:
        array = ids if isinstance(ids, pa.Array) else pa.array([as_text(one) for one in ids], pa.large_string())
        self._hold(array.cast(pa.large_string()), kind)
        if array.null_count:
            raise ValueError(f"one of the {self._noun}s is missing")
        if len(pc.unique(array)) != len(array):
            counts = pc.value_counts(array)
            repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))[0].as_py()
            raise ValueError(f"the {self._noun} {repeated!r} is given twice, but ids must be distinct")

    @classmethod
    def of_distinct(cls, array: pa.Array, kind: str = "") -> IdMap:
        """Wrap text that is known to be distinct, with no check."""
        ids = cls.__new__(cls)
        ids._hold(array.cast(pa.large_string()), kind)
        return ids

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], kind: str = "") -> IdMap:
        """The inverse of ``to_arrays``, from NumPy arrays or CPU tensors. Damaged arrays raise ``ValueError``."""
        text, offsets = (np.ascontiguousarray(np.asarray(arrays[name])) for name in ("text", "offsets"))
        if (text.dtype, offsets.dtype, text.ndim, offsets.ndim) != (np.uint8, np.int64, 1, 1) or not len(offsets):
            raise ValueError("the stored ids are damaged: they must be uint8 text and int64 offsets")
        if offsets[0] != 0 or offsets[-1] != len(text) or (np.diff(offsets) < 0).any():
            raise ValueError(f"the stored ids are damaged: their offsets must rise from 0 to {len(text)}")
        array = _wrap(text.tobytes(), offsets.copy())
        try:
            array.validate(full=True)
        except pa.ArrowInvalid as error:
            raise ValueError(f"the stored ids are damaged: {error}") from None
        return cls(array, kind)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """``text``, uint8 ``[bytes]``, and ``offsets``, int64 ``[ids + 1]``: copies, fit for safetensors."""
        return {"text": np.frombuffer(self._text, np.uint8).copy(), "offsets": self._offsets.copy()}

    def to_arrow(self) -> pa.Array:
        """The ids as an Arrow text array, with no copy. Its ``take`` suits millions of positions."""
        return _wrap(self._text, self._offsets)

    def take(self, indices: Any) -> list[str]:
        """The ids at these positions, given as a list, an array or a tensor ``[n]``."""
        positions = indices.tolist() if hasattr(indices, "tolist") else list(indices)
        if positions and not 0 <= min(positions) <= max(positions) < len(self):
            wrong = min(positions) if min(positions) < 0 else max(positions)
            raise IndexError(f"position {wrong} is out of range for {len(self)} {self._noun}s")
        if len(positions) > _FEW:
            return self.to_arrow().take(pa.array(positions, pa.int64())).to_pylist()
        text, offsets = self._text, self._offsets.data
        return [text[offsets[at] : offsets[at + 1]].decode() for at in positions]

    def find(self, ids: Iterable[str | int]) -> np.ndarray:
        """Each id's position, int64 ``[n]``, or -1 where it is unknown. An integer stands for its text."""
        texts = _texts(ids)
        if len(texts) <= _FEW:
            return np.array([self._position(text) for text in texts], dtype=np.int64)
        found = pc.index_in(pa.array(texts, pa.large_string()), value_set=self.to_arrow())
        return found.fill_null(-1).to_numpy().astype(np.int64)

    def index(self, ids: str | int | Iterable[str | int]) -> np.ndarray:
        """As ``find``, but an unknown id raises a ``KeyError`` that names it."""
        texts = _texts(ids)
        found = self.find(texts)
        if len(found) and found.min() < 0:
            unknown = np.flatnonzero(found < 0)
            more = f" (and {len(unknown) - 1:,} more)" if len(unknown) > 1 else ""
            known = f"; known ids look like {self[0]!r}" if len(self) else ""
            raise KeyError(f"unknown {self._noun} {texts[unknown[0]]!r}{more}{known}")
        return found

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, position: int) -> str:
        position = operator.index(position)
        return self.take([position + len(self) if -len(self) <= position < 0 else position])[0]

    def __iter__(self) -> Iterator[str]:
        array = self.to_arrow()
        for start in range(0, len(self), 65536):
            yield from array.slice(start, 65536).to_pylist()

    def __contains__(self, one: object) -> bool:
        return isinstance(one, str | Integral) and self._position(str(one)) >= 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IdMap) and self._text == other._text and np.array_equal(self._offsets, other._offsets)

    def __reduce__(self) -> tuple[Any, ...]:
        return IdMap.from_arrays, (self.to_arrays(), self.kind)

    def __repr__(self) -> str:
        first = ", ".join(map(repr, self.take(range(min(len(self), 3)))))
        return f"IdMap({len(self):,} {self._noun}s: {first}{', ...' if len(self) > 3 else ''})"

    def _hold(self, array: pa.Array, kind: str) -> None:
        self.kind = kind
        self._noun = f"{kind} id".strip()
        self._text, self._offsets = b"", np.zeros(1, np.int64)
        if len(array):
            _, offsets, text = array.buffers()
            ends = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
            self._text, self._offsets = text[int(ends[0]) : int(ends[-1])].to_pybytes(), ends - ends[0]

    @cached_property
    def _sorted(self) -> memoryview:
        return pc.sort_indices(self.to_arrow()).to_numpy().astype(np.int32).data

    def _position(self, one: str) -> int:
        wanted, text, offsets, order = one.encode(errors="surrogatepass"), self._text, self._offsets.data, self._sorted

        def stored(position: int) -> bytes:
            return text[offsets[position] : offsets[position + 1]]

        at = bisect_left(order, wanted, key=stored)
        return order[at] if at < len(order) and stored(order[at]) == wanted else -1


def as_text(one: Any) -> str:
    if isinstance(one, bool) or not isinstance(one, str | Integral):
        raise TypeError(f"the id {one!r} is a {type(one).__name__}, but an id must be text or a whole number")
    return str(one)


def _texts(ids: Any) -> list[str]:
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    return [as_text(one) for one in ([ids] if isinstance(ids, str | Integral) else ids)]


def _wrap(text: bytes, offsets: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(text)])
