"""How tests in batches and monitors of format 3 remembered a batch, and weighted a group."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray


def format_3_digest(columns: list[NDArray[Any]]) -> str:
    text = repr([column.tolist() for column in columns if column.ndim == 1])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def shares_of_groups(rows: Any, counted: Any) -> NDArray[np.float64]:
    """Each group's weight in a bound of format 3: the share of its `rows` that are `counted`."""
    sizes = np.bincount(counted.groups)
    return sizes[sizes > 0] / np.bincount(rows.groups)[np.flatnonzero(sizes)]
