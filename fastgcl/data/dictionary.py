"""Text ids to codes, and into order, natively. Arrow's own ways take five times as long on millions of ids."""

import numpy as np
import pyarrow as pa

from fastgcl.backends.cpu import native


class Dictionary:
    """Gives each distinct text the next code. One thread may use it at a time."""

    def __init__(self) -> None:
        self._native = native.module.Dictionary()

    def encode(self, cells: pa.Array) -> np.ndarray:
        """The codes of text with no nulls, int32 ``[cells]``."""
        cells, codes = cells.cast(pa.string()), np.empty(len(cells), np.int32)
        if len(cells):
            self._native.encode(*_addresses(cells, 4), len(cells), codes.ctypes.data)
        return codes

    def values(self) -> pa.Array:
        offsets, text = map(pa.py_buffer, self._native.buffers())
        return pa.Array.from_buffers(pa.large_string(), offsets.size // 8 - 1, [None, offsets, text])


def order_of(ids: pa.Array) -> np.ndarray:
    """The positions of text with no nulls, shorter first and then by its bytes: int64 ``[ids]``."""
    ids, order = ids.cast(pa.large_string()), np.empty(len(ids), np.int64)
    if len(ids):
        native.module.order_ids(*_addresses(ids, 8), len(ids), order.ctypes.data, native.threads())
    return order


def _addresses(cells: pa.Array, offset_bytes: int) -> tuple[int, int]:
    _, offsets, text = cells.buffers()
    return offsets.address + offset_bytes * cells.offset, text.address
