"""Time ``Dataset.load`` against ``pandas.read_csv`` on a generated log with text ids, at two sizes.

Each measurement runs in a process of its own, so its peak memory is its own. Imports are not timed.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv


def write_log(path: Path, rows: int, ids_only: bool) -> None:
    """Shuffled rows with a rating and a time, or with neither. There are 7.5 rows a user and 30 an item."""
    from fastgcl import Dataset

    data = Dataset.generate(rows * 2 // 15, rows // 30, rows)
    random = np.random.default_rng(0)
    order = random.permutation(rows)
    columns = {}
    for kind, side, count in zip(("user", "item"), data.train.pairs(), data.train.shape, strict=True):
        numbers = pa.array(10**8 + random.permutation(count) * 37).cast(pa.string())
        columns[f"{kind}_id"] = pc.binary_join_element_wise(kind, numbers, "-").take(side.numpy()[order])
    if not ids_only:
        columns["rating"] = random.integers(1, 6, rows)
        columns["timestamp"] = random.integers(1_600_000_000, 1_700_000_000, rows)
    partial = path.with_suffix(".part")
    pyarrow.csv.write_csv(pa.table(columns), partial, pyarrow.csv.WriteOptions(quoting_style="none"))
    partial.replace(path)


def measure(reader: str, path: Path, rows: int) -> tuple[float, float]:
    """Seconds, and the peak memory of the whole process in GB (on Linux)."""
    if reader == "fastgcl":
        from fastgcl import Dataset

    start = time.perf_counter()
    found = Dataset.load(path).train.nnz if reader == "fastgcl" else len(pd.read_csv(path))
    seconds = time.perf_counter() - start
    if found != rows:
        raise AssertionError(f"{reader} found {found:,} of the {rows:,} rows")
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=15_000_000, help="of the larger log; the smaller has a tenth")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    parser.add_argument("--folder", type=Path, help="keep the logs here, and use them again")
    parser.add_argument("--ids-only", action="store_true", help="leave out the rating and the time")
    args = parser.parse_args()
    ours = []
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        print(f"{'rows':>12}{'fastgcl s':>11}{'GB':>6}{'pandas s':>10}{'GB':>6}{'ratio':>7}")
        for rows in (args.rows // 10, args.rows):
            path = (args.folder or Path(scratch)) / f"{'ids' if args.ids_only else 'log'}-{rows}.csv"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                pool.submit(write_log, path, rows, args.ids_only).result()
            runs = [pool.submit(measure, reader, path, rows) for reader in ("fastgcl", "pandas") * args.repeats]
            (own, own_peak), (rival, rival_peak) = (min(run.result() for run in runs[side::2]) for side in (0, 1))
            print(f"{rows:>12,}{own:>11.2f}{own_peak:>6.2f}{rival:>10.2f}{rival_peak:>6.2f}{own / rival:>7.2f}")
            ours.append(own)
    print(f"Ten times the rows take {ours[1] / ours[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
