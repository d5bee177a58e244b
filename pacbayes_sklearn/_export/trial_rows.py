"""Rows to try an export on, made up from what a model remembers. It keeps no real ones."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._data.copies import parts
from .._fit.boosters import library_of
from .._guards.changed_columns import Categories
from .._guards.changed_model import learnt_numbers
from ..bounds._numerics import Floats
from .graph import Features
from .inputs import first_reader, own_encoder

_MOST_ROWS, _LEAST_ROWS, _CELLS = 400, 32, 2**16  # in each batch
_ODD_SHARE = 0.2  # of the cells, in a batch with oddities


def trial_batches(model: Any, inputs: Features) -> Iterator[tuple[str, Any]]:
    """Tables of synthetic rows, each named for what is odd in it. `predict` may refuse some."""
    reader, width = first_reader(model), sum(values.width for values in inputs)
    random = np.random.default_rng(0)
    size = int(np.clip(_CELLS // width, _LEAST_ROWS, _MOST_ROWS)), width
    low, middle, high = _ranges(reader, width)
    levels = _levels(reader, inputs)
    inside = parts(getattr(reader, "estimator_", None), inside_frozen=True)
    boosters = set() if own_encoder(reader) else set(map(library_of, inside)) - {None}

    def draw(lowest: float = -1.0, highest: float = 1.0) -> Floats:
        shares = random.uniform(lowest, highest, size) ** 3
        return middle + shares * np.where(shares < 0, middle - low, high - middle)

    def table(numbers: Floats, respell: Any = None) -> Any:
        if len(inputs[0].shape) > 1:
            return numbers.reshape(-1, *inputs[0].shape)
        is_text = [values.is_text for values in inputs]
        cells = numbers.astype(object if any(is_text) else float)
        for j in np.flatnonzero(is_text):
            cells[:, j] = [None if np.isnan(x) else repr(x) for x in numbers[:, j].tolist()]
        for column, known in levels.items():
            cells[:, column] = random.permutation(np.resize(known, size[0]))
            cells[np.isnan(numbers[:, column]), column] = np.nan
            for i in np.flatnonzero(random.random(size[0]) < _ODD_SHARE) if respell else ():
                cells[i, column] = respell(cells[i, column])
        labels = model._fitted_.columns
        if inputs[0].is_sparse and not own_encoder(reader):
            return sparse.csr_matrix(cells * (random.random(size) < 0.5))
        if not labels:
            return cells
        frame = pd.DataFrame(cells, columns=labels).infer_objects()
        for column in levels if boosters else ():
            frame.isetitem(column, pd.Categorical(list(map(_as_category, cells[:, column]))))
        return frame

    yield "ordinary values", table(draw())
    yield "whole numbers", table(np.rint(draw(0, 0.9)))
    yield "extreme values", table(draw(-1.5, 1.5))
    is_gap = random.random(size) < _ODD_SHARE
    yield "gaps", table(np.where(is_gap, np.nan, draw()))
    if reader._fitted_.profile and (had_gaps := reader._fitted_.profile.has_gaps).any():
        yield "gaps where fit saw some", table(np.where(is_gap & had_gaps, np.nan, draw()))
    if levels and "xgboost" not in boosters:  # it refuses some unseen levels, and misreads others
        yield "unseen levels", table(draw(), lambda c: "unseen" if isinstance(c, str) else -12.75)
        yield "other spellings", table(draw(), _respelt)
    if not own_encoder(reader):
        yield (
            "values at the model's thresholds",
            table(_at_learnt_numbers(reader, low, high, draw(), random)),
        )


def _as_category(cell: Any) -> Any:
    """XGBoost refuses floats as categories, even whole ones."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _respelt(cell: Any) -> Any:
    return f" {cell.upper()}  " if isinstance(cell, str) and cell.isascii() else cell


def _ranges(model: Any, width: int) -> tuple[Floats, Floats, Floats]:
    """Each column's least, typical and greatest value, roughly."""
    low, high = np.full(width, -3.0), np.full(width, 3.0)
    encoder, profile = own_encoder(model), model._fitted_.profile
    middle = np.zeros(width)
    if encoder and encoder.scaler_:
        numeric = [j for j, mark in enumerate(encoder.decimal_marks_) if mark]
        centre, scale, least, most = encoder.scaler_.table_[:4]
        ends = centre + np.clip([least, most], -10, 10) / np.where(scale > 0, scale, 1)
        (low[numeric], high[numeric]), middle[numeric] = ends, centre
    elif profile:
        is_known = np.isfinite(profile.low) & np.isfinite(profile.high)
        high = np.where(is_known, profile.high, high)
        low = np.where(is_known, np.minimum(profile.low, 0) if profile.pooled else profile.low, low)
        middle = (low + high) / 2
    return low, middle, high


def _levels(model: Any, inputs: Features) -> dict[int, NDArray[Any]]:
    """The common cells of each column of categories."""
    found: dict[int, list[Any]] = {}
    if own_encoder(model):
        for j, levels in model._fitted_.preprocessing.steps[0].levels_.items():
            as_cell = str if inputs[j].is_text else float
            found[j] = [as_cell(name) for name in levels.names if name]
    elif model._fitted_.profile:
        for j, reader in enumerate(model._fitted_.profile.readers):
            if isinstance(reader, Categories):
                found[j] = sorted((reader.spelt or set()) - {None}, key=str)
    return {
        j: np.array(cells or ["unseen" if inputs[j].is_text else 0.0], dtype=object)
        for j, cells in found.items()
    }


def _at_learnt_numbers(model: Any, low: Floats, high: Floats, rows: Floats, random: Any) -> Floats:
    """`rows` with numbers that the model holds, or the next above: rounding matters most there."""
    held = [
        a.ravel()
        for a in learnt_numbers([model._fitted_.preprocessing.steps, model._fitted_.predictor])
    ]
    pool = np.unique(np.concatenate([[0.0], *held]))
    first, last = np.searchsorted(pool, low), np.searchsorted(pool, high, "right")
    chosen = pool[
        np.minimum(random.integers(first, np.maximum(last, first + 1), rows.shape), len(pool) - 1)
    ]
    chosen = np.where(random.random(rows.shape) < 0.5, chosen, np.nextafter(chosen, np.inf))
    return np.where(last > first, chosen, rows)
