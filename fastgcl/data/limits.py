"""How much data fits. Checked before the work starts, so that a refusal is quick."""

import os
from pathlib import Path

# Users and items share one table, whose rows are numbered in 32 bits.
MAX_NODES = 2**31 - 1
MAX_PAIRS = 2**31 - 1
# Measured with bench/loading.py, beyond the text of the ids.
_BYTES_PER_PAIR = 45


def memory() -> int | None:
    """The bytes that this process may use: the machine's memory, or its container's limit where that is lower."""
    if not hasattr(os, "sysconf"):
        return None
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text().strip() if os.access(container, os.R_OK) else ""
    return min(total, int(limit)) if limit.isdigit() else total


def check_counts(nodes: int, pairs: int) -> None:
    for count, what, limit in ((nodes, "users and items", MAX_NODES), (pairs, "pairs", MAX_PAIRS)):
        if count > limit:
            raise ValueError(f"the data has {count:,} {what}, but the limit is {limit:,}; use a part of it")


def check_memory(task: str, needed: float) -> None:
    have = memory()
    if have is not None and needed > have:
        raise ValueError(
            f"{task} needs about {_size(needed)} of memory, but this machine has {_size(have)}; "
            "use a part of the data, or a larger machine"
        )


def check_reading(name: str, pairs: int, text: float) -> None:
    """``text`` is the bytes of ids that are held until they are numbered."""
    check_memory(f"reading {name}, with about {pairs:,} pairs,", _BYTES_PER_PAIR * pairs + text)
    check_counts(0, pairs)


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
