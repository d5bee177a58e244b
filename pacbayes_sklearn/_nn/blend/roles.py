"""Which columns a blend reads one by one, as a table's, and which together, as a vector."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._data import tables
from ..._fit.protocol import TrainingRows

MAX_MOSTLY_EMPTY = 1_000  # table columns, where they come as `OneHotRows` or CSR
_LEAST_FILLED = 0.05  # share of the rows, for a sparse column to be read as a table's
_MANY_EMBEDDINGS = 3_000  # rows, beyond which the perceptrons can learn what a kernel misses
_LEAST_WIDTH, _INSPECTED_ROWS = 128, 500


class Roles(NamedTuple):
    """A column may have both, and then out-of-fold scores decide between them."""

    table: NDArray[np.intp]  # positions
    in_vector: NDArray[np.bool_]  # for each column


def roles_of(rows: TrainingRows) -> Roles:
    every, start = np.arange(rows.inputs.shape[1]), rows.vectors_from
    if sparse.issparse(rows.inputs):
        used = rows.inputs.indices[rows.inputs.data != 0]
        filled = np.bincount(used, minlength=len(every)) / len(rows)
        fullest = np.sort(np.argsort(-filled[:start], kind="stable")[:MAX_MOSTLY_EMPTY])
        if start is None:
            return Roles(fullest[filled[fullest] >= _LEAST_FILLED], filled <= 0.5)
        return Roles(fullest, every >= start)
    if start is None:
        start = 0 if _look_like_embeddings(rows) else len(every)
    return Roles(every if len(rows) > _MANY_EMBEDDINGS else every[:start], every >= start)


def _look_like_embeddings(rows: TrainingRows) -> bool:
    """Many symmetric columns that are mildly correlated, of which none alone tells the class."""
    if not isinstance(rows.inputs, np.ndarray) or rows.inputs.shape[1] < _LEAST_WIDTH:
        return False
    inspected = tables.thin(np.arange(len(rows)), _INSPECTED_ROWS)
    x, members = (
        rows.inputs[inspected].astype(float),
        np.eye(len(rows.classes))[rows.codes[inspected]],
    )
    (n_rows, width), z = x.shape, (x - x.mean(0)) / (x.std(0) + 1e-30)
    if np.median(np.abs((z * z * z).mean(0))) > 0.3:
        return False
    # A column's squared correlations with all the others, added up, beyond what chance gives.
    overlap = np.square(z @ z.T / n_rows).sum() / width - 1 - width / n_rows
    explained = 1 / members.sum(0).clip(min=1) @ np.square(members.T @ z)
    return bool(1.5 < overlap < width / 10 and explained.max() < 18 * explained.mean())
