"""The inputs of an exported file, and the check that it answers as the model does.

A model keeps no rows to check with, so they are made up from what it knows of each column.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import is_regressor

from .._data import tables
from .._data.cells import as_category
from .._data.copies import fitted_model, is_certified, parts
from .._data.encoder import NativeCategories, TableEncoder
from .._estimators.base import CertifiedEstimator
from .._fit.boosters import library_of
from .._guards.changed_columns import Categories
from .._guards.changed_model import learnt_numbers
from ..bounds._numerics import Floats
from .graph import Features, NotExportable, Values, load, refused_on_failure

_METHODS = "predict", "predict_proba", "decides"  # in the order of the file's outputs
_PROBABILITY_TOLERANCE = 1e-3  # the default network can magnify float32's rounding to about 1e-5
_NUMBER_TOLERANCE = 1e-5  # relative, for a regressor that computes in float32
_BATCH_ROWS = 4096  # of X, checked at a time
_MOST_ROWS, _LEAST_ROWS, _CELLS = 400, 32, 2**16  # in each made-up table
_ODD_SHARE = 0.2  # of the cells of a made-up table that are missing or respelt
_CURE = "Use parts that export faithfully, which the manual's page on deploying lists."


def _first_reader(model: CertifiedEstimator) -> CertifiedEstimator:
    """The estimator that reads the raw columns: this one, or one of ours that it wraps."""
    inner: Any = getattr(model, "estimator_", None)
    if is_certified(inner) and not fitted_model(model).preprocessing.steps:
        return _first_reader(inner)
    return model


def _own_encoder(model: CertifiedEstimator) -> TableEncoder | None:
    """The encoder that reads the raw rows, if it is this package's."""
    first = next(iter(fitted_model(model).preprocessing.steps), None)
    first = first.reader_ if isinstance(first, NativeCategories) else first
    return first if isinstance(first, TableEncoder) else None


def inputs_of(model: CertifiedEstimator, X: Any) -> Features:
    """The file's inputs: one for each column, of doubles or of strings."""
    labels, shape = fitted_model(model).columns, fitted_model(model).row_shape
    if not shape:
        raise NotExportable("a model of documents, whose words ONNX would split differently")
    if len(shape) > 1:
        return [Values("X", shape)]
    names = [str(label) for label in labels] if labels else [f"x{j}" for j in range(shape[0])]
    if "" in names or len(set(names)) < len(names):
        raise NotExportable("empty or repeated column names", "Rename the columns before fit.")
    reader = _first_reader(model)
    text, profile = _text_columns(reader, X), fitted_model(reader).profile
    is_sparse = bool(profile and profile.pooled)
    return [Values(name, is_text=j in text, is_sparse=is_sparse) for j, name in enumerate(names)]


def _text_columns(model: CertifiedEstimator, X: Any) -> set[int]:
    if encoder := _own_encoder(model):
        return set(encoder.text_)
    if fitted_model(model).profile:
        levels = _common_cells(model).items()
        return {j for j, cells in levels if not any(isinstance(cell, float) for cell in cells)}
    examples = [] if X is None or sparse.issparse(X) else tables.examples(X)
    return {j for j, value in enumerate(examples) if isinstance(value, str)}


def _common_cells(model: CertifiedEstimator) -> dict[int, list[Any]]:
    """The levels of each column of categories, without the rare ones and the missing value."""
    if encoder := _own_encoder(model):
        levels = fitted_model(model).preprocessing.steps[0].levels_.items()
        kinds = {j: str if j in encoder.text_ else float for j, _ in levels}
        return {j: [kinds[j](name) for name in one.names if name] for j, one in levels}
    readers = enumerate(fitted_model(model).profile.readers if fitted_model(model).profile else ())
    found = {j: reader.spelt for j, reader in readers if isinstance(reader, Categories)}
    return {j: sorted(set(cells or ()) - {None}, key=str) for j, cells in found.items()}


def _feed(inputs: Features, X: Any) -> dict[str, NDArray[Any]]:
    """Turn rows for `predict` into inputs for the file."""
    X = X.toarray() if sparse.issparse(X) else X
    if len(inputs[0].shape) > 1:
        return {inputs[0].name: np.asarray(X, dtype=np.float64)}
    return {
        values.name: _cells(values, column)[:, None]
        for values, column in zip(inputs, tables.columns(X), strict=True)
    }


def _cells(values: Values, column: tables.Column) -> NDArray[Any]:
    if values.is_text:
        column = tables.CellColumn.of(column)
        spelt = zip(column.spellings, column.cells, strict=True)
        text = [given if isinstance(given, str) else as_category(cell) for given, cell in spelt]
        return np.array(text, dtype=object)[column.codes]
    if not isinstance(column, tables.CellColumn):
        return column
    if words := [cell for cell in column.cells if isinstance(cell, str)]:
        raise ValueError(
            f"X has text such as {words[0][:40]!r} in column {values.name!r}, which the file takes "
            "as numbers. Convert that column of X to numbers, with NaN for its blank cells."
        )
    return column.map(lambda cell: np.nan if cell is None else cell)


def compare(exported: onnx.ModelProto, model: CertifiedEstimator, inputs: Features, X: Any) -> None:
    """Raise unless the graph answers as the model does, on made-up rows and on X."""
    inner = list(parts(getattr(model, "estimator_", model), inside_frozen=True))
    name = f"this {type(inner[-1]).__name__}"
    methods = [method for method in _METHODS if hasattr(model, method)]
    with refused_on_failure(f"{name}: onnxruntime refuses it", _CURE):
        run = load(exported)

    def check(rows: Any, expected: list[NDArray[Any]], what: str) -> None:
        feed = _feed(inputs, rows)
        with refused_on_failure(f"{name}: the file fails on {what}", _CURE):
            outputs = run(feed)
        for method, theirs, ours in zip(methods, expected, outputs, strict=True):
            if n_wrong := np.sum(~_agree(theirs, ours, is_regressor(model))):
                where = f"{n_wrong} of {len(theirs)} {what}"
                raise NotExportable(f"{name}: the file and {method} differ on {where}", _CURE)

    n_checked, refusal = 0, None
    with warnings.catch_warnings(action="ignore"):  # the rows are unusual on purpose
        for kind, rows in _trial_batches(model, inputs):
            try:
                expected = [getattr(model, method)(rows) for method in methods]
            except (ValueError, TypeError, IndexError, RuntimeError) as error:
                refusal = error
                continue
            check(rows, expected, f"made-up rows with {kind}")
            n_checked += 1
    if X is None and not n_checked:
        raise ValueError(
            f"The export cannot be checked, since predict refuses made-up rows ({refusal}). Pass "
            "some real ones as X=."
        ) from refusal
    for start in range(0, 0 if X is None else X.shape[0], _BATCH_ROWS):
        rows = tables.take(X, slice(start, start + _BATCH_ROWS))
        expected = [getattr(model, method)(rows) for method in methods]
        check(rows, expected, f"rows of X, from row {start} on")


def _agree(expected: NDArray[Any], got: NDArray[Any], is_regression: bool) -> NDArray[np.bool_]:
    if expected.shape != got.shape:
        return np.zeros(len(expected), dtype=bool)
    if expected.ndim == 2:
        return (np.abs(expected - got) <= _PROBABILITY_TOLERANCE).all(axis=1)
    if not is_regression:
        return expected == got
    return abs(expected - got) <= _NUMBER_TOLERANCE * (abs(expected) + np.median(abs(expected)))


def _trial_batches(model: CertifiedEstimator, inputs: Features) -> Iterator[tuple[str, Any]]:
    """Made-up tables, each with its description. `predict` may refuse some."""
    reader, width = _first_reader(model), sum(values.width for values in inputs)
    random = np.random.default_rng(0)
    size = int(np.clip(_CELLS // width, _LEAST_ROWS, _MOST_ROWS)), width
    low, middle, high = _ranges(reader, width)
    levels = _common_cells(reader)
    inside = parts(getattr(reader, "estimator_", None), inside_frozen=True)
    boosters = set() if _own_encoder(reader) else set(map(library_of, inside)) - {None}

    def draw(lowest: float = -1.0, highest: float = 1.0) -> Floats:
        shares = random.uniform(lowest, highest, size) ** 3
        return middle + shares * np.where(shares < 0, middle - low, high - middle)

    def table(numbers: Floats, respell: Callable[[object], object] | None = None) -> Any:
        if len(inputs[0].shape) > 1:
            return numbers.reshape(-1, *inputs[0].shape)
        is_text = [values.is_text for values in inputs]
        cells = numbers.astype(object if any(is_text) else float)
        for j in np.flatnonzero(is_text):
            cells[:, j] = [None if np.isnan(x) else repr(x) for x in numbers[:, j].tolist()]
        for column, common in levels.items():
            known = np.array(common or ["unseen" if is_text[column] else 0.0], dtype=object)
            cells[:, column] = random.permutation(np.resize(known, size[0]))
            cells[np.isnan(numbers[:, column]), column] = np.nan
            if respell:
                odd = random.random(size[0]) < _ODD_SHARE
                cells[odd, column] = [respell(cell) for cell in cells[odd, column]]
        labels = fitted_model(model).columns
        if inputs[0].is_sparse and not _own_encoder(reader):
            return sparse.csr_matrix(cells * (random.random(size) < 0.5))
        if not labels:
            return cells
        frame = pd.DataFrame(cells, columns=labels).infer_objects()
        for column in levels if boosters else ():
            # XGBoost refuses floats as categories, even whole ones.
            found = (int(c) if isinstance(c, float) and c % 1 == 0 else c for c in cells[:, column])
            frame.isetitem(column, pd.Categorical(list(found)))
        return frame

    yield "ordinary values", table(draw())
    yield "whole numbers", table(np.rint(draw(0, 0.9)))
    yield "extreme values", table(draw(-1.5, 1.5))
    is_missing = random.random(size) < _ODD_SHARE
    yield "missing values", table(np.where(is_missing, np.nan, draw()))
    if (
        fitted_model(reader).profile
        and (had_missing := fitted_model(reader).profile.has_gaps).any()
    ):
        as_at_fit = np.where(is_missing & had_missing, np.nan, draw())
        yield "missing values where fit saw some", table(as_at_fit)
    if levels and "xgboost" not in boosters:  # it refuses some unseen levels, and misreads others
        yield "unseen levels", table(draw(), lambda c: "unseen" if isinstance(c, str) else -12.75)
        yield "other spellings", table(draw(), _respelt)
    if not _own_encoder(reader):
        # The model's own numbers, and the next float above each, are where rounding matters most.
        learnt = learnt_numbers(
            [fitted_model(reader).preprocessing.steps, fitted_model(reader).predictor]
        )
        pool = np.unique(np.concatenate([[0.0], *learnt], axis=None))
        first, last = np.searchsorted(pool, low), np.searchsorted(pool, high, "right")
        chosen = pool.take(random.integers(first, np.maximum(last, first + 1), size), mode="clip")
        chosen = np.where(random.random(size) < 0.5, chosen, np.nextafter(chosen, np.inf))
        yield "values at the model's thresholds", table(np.where(last > first, chosen, draw()))


def _respelt(cell: object) -> object:
    return f" {cell.upper()}  " if isinstance(cell, str) and cell.isascii() else cell


def _ranges(model: CertifiedEstimator, width: int) -> tuple[Floats, Floats, Floats]:
    """Each column's least, typical and greatest value, roughly."""
    low, middle, high = np.outer([-3.0, 0, 3], np.ones(width))
    encoder, profile = _own_encoder(model), fitted_model(model).profile
    if encoder and encoder.scaler_:
        numeric = [j for j, mark in enumerate(encoder.decimal_marks_) if mark]
        centre, scale, least, most = encoder.scaler_.table_[:4]
        ends = centre + np.clip([least, most], -10, 10) / np.where(scale > 0, scale, 1)
        (low[numeric], high[numeric]), middle[numeric] = ends, centre
    elif profile:
        known = np.minimum(profile.low, 0) if profile.pooled else profile.low, profile.high
        low, high = np.where(np.isfinite([profile.low, profile.high]).all(0), known, [low, high])
        middle = (low + high) / 2
    return low, middle, high
