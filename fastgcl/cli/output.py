"""What the commands print on stdout."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

# The control characters, the line separators and the overrides of writing direction.
_CODES = (*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))
_CONTROLS = {code: repr(chr(code))[1:-1] for code in _CODES}
_PLACES_AT_ONCE = 1 << 18


def printable(text: str) -> str:
    """Users' text must not steer the terminal, or break a row in two."""
    return text.translate(_CONTROLS)


def print_metrics(title: str, runs: Sequence[Mapping[str, float]]) -> None:
    """A row for each metric and a column for each k. Several runs give the mean ± the standard deviation."""
    from fastgcl.training.spread import mean_and_spread, worded

    means, deviations = mean_and_spread(runs)
    ranked = [name.split("@") for name in means if "@" in name]
    ks = sorted({int(k) for _, k in ranked})
    rows = [["", *(f"@{k}" for k in ks)]]
    rows += [[name, *(worded(f"{name}@{k}", means, deviations) for k in ks)] for name in dict(ranked)]
    rows += [[name, worded(name, means, deviations)] for name in ("alignment", "uniformity")]
    left, width = max(len(row[0]) for row in rows), max(len(cell) for row in rows for cell in row[1:]) + 2
    print(f"{title}, {means['users']:,.0f} users")
    for name, *cells in rows:
        print(f"{name:<{left}}{''.join(cell.rjust(width) for cell in cells)}".rstrip())


def add_list_flags(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a saved model")
    parser.add_argument("-k", type=int, default=10, metavar="K", help="the length of each list (default: 10)")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--out", metavar="FILE", help="write a .csv, .tsv or .parquet file")
    where.add_argument("--json", action="store_true", help="print one JSON object of lists, by id")
    parser.add_argument("--scores", action="store_true", help="with --json, give each item as {item, score}")


def give_rows(args: Namespace, rows: pa.RecordBatchReader) -> None:
    """To the file ``--out``, or else to stdout with tabs between the cells."""
    if args.out is not None:
        from fastgcl.serving import tables

        tables.write(args.out, rows)
        print(f"wrote {args.out}", file=sys.stderr)
        return
    print(*rows.schema.names, sep="\t")
    for batch in rows:
        sys.stdout.writelines(
            f"{printable(owner)}\t{rank}\t{printable(item)}\t{score:.6g}\n"
            for owner, rank, item, score in zip(*batch.to_pydict().values(), strict=True)
        )


def print_json_lists(args: Namespace, owners: Sequence[str], lists: Callable[[Sequence[str]], list[Any]]) -> None:
    """``lists`` gives ``(item, score)`` pairs for some of ``owners``. Millions of lists are never held at once."""
    step = max(1, _PLACES_AT_ONCE // max(args.k, 1))

    def members() -> Iterator[str]:
        for start in range(0, len(owners), step):
            part = owners[start : start + step]
            for owner, pairs in zip(part, lists(part), strict=True):
                items = [{"item": item, "score": score} if args.scores else item for item, score in pairs]
                yield f"{json.dumps(owner)}: {json.dumps(items)}"

    sys.stdout.writelines(f"{', ' if at else '{'}{member}" for at, member in enumerate(members()))
    print("}")
