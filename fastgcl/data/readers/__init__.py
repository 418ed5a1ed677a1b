"""Any one source to a ``Log``. The readers get cells out; ``columns`` and ``cells`` say what they mean."""

import os
import sys
from pathlib import Path
from typing import Any

import scipy.sparse as sp
from torch import Tensor

from fastgcl.data.log import Log
from fastgcl.data.options import Options
from fastgcl.data.readers.columns import INTERACTIONS, RELATIONS, Schema
from fastgcl.data.readers.text import read_text
from fastgcl.data.readers.typed import read_frame, read_matrix, read_parquet
from fastgcl.graph import Graph

__all__ = ["INTERACTIONS", "RELATIONS", "read"]


def read(source: Any, options: Options, schema: Schema = INTERACTIONS, like: Log | None = None) -> Log:
    """Read a file, a DataFrame or a sparse matrix. A file that could be lists or pairs follows ``like``."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.exists():
            raise FileNotFoundError(f"there is no file {path}")
        if options.format == "parquet" or (options.format is None and path.suffix.lower() in (".parquet", ".pq")):
            return read_parquet(path, options, schema)
        return read_text(path, options, schema, like)
    if sp.issparse(source) or isinstance(source, Graph | Tensor):
        return read_matrix(source, options, schema)
    if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
        return read_frame(source, options, schema)
    raise TypeError(
        f"cannot load a {type(source).__name__}; give a path, a data set's name, a pandas DataFrame or a sparse "
        "matrix, or use Dataset.from_pairs"
    )
