"""Fitting a preprocessor on the training rows alone, and applying it in bounded memory."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import get_tags

from . import tables
from .copies import seeded_copy
from .documents import FrozenEncoder
from .encoder import NativeCategories, TableEncoder
from .tables import OneHotRows
from .validation import check_table

# Squares of larger inputs, summed over a layer, leave float32's range.
MAX_INPUT = 1e15
_MIN_CHUNK_ROWS = 128
_MIN_FRAME_ROWS = 8192  # reading a DataFrame costs time for each column, whatever its length
_WIDE = 2**12  # columns
_MOST_KEPT, _MOST_SHARED = 2**14, 2**12  # outputs for single columns, and for merged ones


def learns_from_rows(step: Any) -> bool:
    """Whether fitting this transformer or sampler makes anything depend on the rows."""
    if step is None or isinstance(step, str | FrozenEstimator):
        return False
    if isinstance(step, Pipeline | FeatureUnion):
        named = step.steps if isinstance(step, Pipeline) else step.transformer_list
        return any(learns_from_rows(inner) for _, inner in named)
    if isinstance(step, ColumnTransformer):
        inner = [step.remainder, *(transformer for _, transformer, _ in step.transformers)]
        # A function that picks the columns is shown the rows; scikit-learn's reads only types.
        picks = any(
            callable(columns) and not isinstance(columns, make_column_selector)
            for _, _, columns in step.transformers
        )
        return picks or any(map(learns_from_rows, inner))
    # A class that fits in a way of its own, and only inherits its tags, may have outgrown them.
    defined = ({"fit", "fit_transform", "__sklearn_tags__"} & {*vars(k)} for k in type(step).mro())
    has_tags = "__sklearn_tags__" in next(filter(None, defined), ())
    return hasattr(step, "fit_resample") or not has_tags or bool(get_tags(step).requires_fit)


def transformed(steps: Sequence[tuple[str, Any]], X: Any) -> Any:
    """X after a Pipeline's named steps, as ``predict`` runs them: without samplers."""
    X = copy.deepcopy(X) if steps else X  # a step may work in place
    for _, step in steps:
        X = step.transform(X) if hasattr(step, "transform") else X
    return X


def _flatten(step: Any) -> Iterator[Any]:
    if isinstance(step, Pipeline):
        for _, inner in step.steps:
            yield from _flatten(inner)
    elif step is not None and not isinstance(step, str):
        yield step


@dataclass(frozen=True)
class ColumnMerge:
    """Narrow a wide sparse table: column `columns[i]` times `gains[i]` is added to `outputs[i]`."""

    columns: NDArray[np.int32]  # sorted
    outputs: NDArray[np.int32]
    gains: NDArray[np.float32]
    width: int

    @classmethod
    def learn(cls, rows: Any, n_fixed: int = 0) -> "ColumnMerge | None":
        """Plan the merge from the training rows, keeping the first `n_fixed` columns as they are.

        A column that occurs in at most one row is dropped, so that a stored model does not show
        that row's words. If too many remain, the rarest share outputs. None if the table is narrow.
        """
        if not sparse.issparse(rows) or rows.shape[1] <= (_WIDE if rows.shape[0] else _MOST_KEPT):
            return None
        if not rows.shape[0]:  # with nothing to learn from, outputs and signs are random
            source, columns = np.random.default_rng(0), np.arange(rows.shape[1], dtype=np.int32)
            outputs = source.integers(_MOST_SHARED, size=len(columns), dtype=np.int32)
            signs = source.choice(np.array([-1, 1], dtype=np.float32), len(columns))
            return cls(columns, outputs, signs, _MOST_SHARED)
        entries = sparse.coo_array(rows, copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        found = np.r_[entries.col, np.arange(n_fixed)]
        columns, counts = np.unique(found, return_counts=True)
        counts[:n_fixed] = len(found) + 1
        columns, counts = columns[counts > 1], counts[counts > 1]
        kept = np.sort(np.argsort(-counts, kind="stable")[: n_fixed + _MOST_KEPT])
        shared = np.setdiff1d(np.arange(len(columns)), kept)
        outputs, gains = np.empty(len(columns), np.int32), np.ones(len(columns), np.float32)
        outputs[kept] = np.arange(len(kept))
        places = np.random.default_rng(0).permutation(len(shared))
        outputs[shared] = len(kept) + places % _MOST_SHARED
        width = len(kept) + min(len(shared), _MOST_SHARED)
        return cls(columns.astype(np.int32), outputs, gains, width) if width else None

    def __call__(self, rows: Any) -> sparse.csr_matrix:
        rows = sparse.csr_matrix(rows)
        wanted = rows.indices.astype(self.columns.dtype, copy=False)
        at = np.searchsorted(self.columns, wanted).clip(max=len(self.columns) - 1)
        values = np.where(self.columns[at] == wanted, rows.data.astype(float) * self.gains[at], 0)
        shape = rows.shape[0], self.width
        merged = sparse.csr_matrix((values, self.outputs[at], rows.indptr.copy()), shape=shape)
        merged.eliminate_zeros()
        merged.sum_duplicates()
        return merged.astype(np.float32)


@dataclass(frozen=True)
class Preprocessing:
    """A fitted preprocessor, and those of its steps that apply to new rows: no samplers."""

    fitted: Any
    steps: tuple[Any, ...]
    output: str = "default"  # scikit-learn's transform_output at fit, which the steps may rely on
    for_network: bool = True  # so its output is made finite float32; else it is left as it is
    merge: ColumnMerge | None = None  # narrows the steps' output

    @property
    def vectors_from(self) -> int | None:
        """The first output that is part of an embedding or of a text's TF-IDF, if any is."""
        last = self.steps[-1] if self.steps else None
        return 0 if isinstance(last, FrozenEncoder) else getattr(last, "vectors_from_", None)

    @property
    def may_mix_rows(self) -> bool:
        """Whether a step is the user's code, and so must be checked for depending on its batch."""
        if all(isinstance(step, TableEncoder) for step in self.steps):
            return any(not isinstance(step.text, str | FrozenEncoder | None) for step in self.steps)
        return self.for_network

    def blocks(self, X: Any) -> Iterator[Any]:
        """The model's inputs for X, a block of rows at a time."""
        for block in self._compact_blocks(X):
            yield from block.dense_blocks() if isinstance(block, OneHotRows) else [block]

    def _compact_blocks(self, X: Any) -> Iterator[Any]:
        if tables.column_labels(X) and isinstance(self.fitted, TableEncoder):
            numbers = tables.as_numeric(X)
            if numbers is not None and not np.isinf(numbers.sum(dtype=np.float64)):
                X = numbers  # cheaper to slice; an error about infinity needs the names
        least = _MIN_CHUNK_ROWS if tables.column_labels(X) is None else _MIN_FRAME_ROWS
        for rows in tables.chunks(X.shape[0], int(np.prod(X.shape[1:])), least):
            yield self._transform(X if X.shape[0] <= least else tables.take(X, rows))

    def transform(self, X: Any) -> Any:
        """All of `blocks` as one table. A network may get `OneHotRows` for a large array."""
        if not self.for_network and not isinstance(self.fitted, TableEncoder):
            return self._transform(X)
        blocks = self._compact_blocks(X)
        first = next(blocks)
        if isinstance(first, OneHotRows):
            compact = OneHotRows.stack([first, *blocks])
            return compact.dense_if_cheap() if self.for_network else compact.toarray()
        if sparse.issparse(first):
            return sparse.vstack([first, *blocks], format="csr")
        inputs = np.empty((X.shape[0], *first.shape[1:]), dtype=np.float32)
        start = 0
        for block in chain([first], blocks):
            inputs[start : start + len(block)] = block
            start += len(block)
        return inputs

    def _transform(self, X: Any) -> Any:
        n_rows, merge = X.shape[0], self.merge or (lambda inputs: inputs)
        if len(self.steps) == 1 and isinstance(self.steps[0], TableEncoder):
            return merge(self.steps[0].encode(X))
        if self.steps or not self.for_network:
            X = copy.deepcopy(X)  # a user's step or estimator may work in place
        with config_context(transform_output=self.output):
            for step in self.steps:
                is_ours = isinstance(step, TableEncoder | FrozenEncoder)
                X = step.transform(X if is_ours else _widened(X))
        bounded = bool(self.steps) and isinstance(self.steps[-1], TableEncoder)
        inputs = X if bounded or not self.for_network else _as_inputs(X)
        if inputs.shape[0] != n_rows:
            raise ValueError(
                f"The preprocessor turned {n_rows} rows into {inputs.shape[0]}. Its transform "
                "must keep every row; to resample, use an imbalanced-learn sampler. A vectoriser "
                "takes a list of texts, or one column of a frame, as in "
                'make_column_transformer((TfidfVectorizer(), "text")).'
            )
        return merge(inputs)


def fit_preprocessor(
    preprocessor: Any,
    X: Any,
    y: NDArray[Any],
    seed: int,
    for_network: bool,
    descriptions: tuple[str, ...] = (),
    earlier: Sequence[Any] = (),
    groups: NDArray[Any] | None = None,
) -> tuple[Preprocessing, Any, NDArray[Any]]:
    """Fit a copy on these rows. Return it, with the (resampled) inputs and labels to train on.

    The rows came out of the `earlier` steps of a Pipeline.
    """
    fitted = seeded_copy(preprocessor, seed)
    every_step = list(_flatten(fitted))
    if every_step and all(hasattr(step, "fit_resample") for step in every_step):
        every_step.append(TableEncoder())  # samplers alone leave a table as messy as it came
    kept = tuple(step for step in every_step if not hasattr(step, "fit_resample"))
    automatic = all(isinstance(step, TableEncoder) for step in kept)
    output = "default" if automatic else get_config()["transform_output"]
    result = Preprocessing(fitted, kept, output, for_network)
    inputs, labels = X, y
    try:
        with config_context(transform_output=result.output):
            for i, step in enumerate(every_step):
                if descriptions and isinstance(step, TableEncoder):
                    step._descriptions = descriptions
                if hasattr(step, "fit_resample"):
                    inputs, labels = step.fit_resample(_widened(inputs), labels)
                elif isinstance(step, TableEncoder | NativeCategories):
                    fit_encoder(step, inputs, labels, [*earlier, *every_step[:i]], groups)
                    inputs = inputs if automatic else step.transform(_widened(inputs))
                elif isinstance(step, FrozenEncoder):
                    inputs = step.fit_transform(inputs)
                elif hasattr(step, "fit_transform"):  # a target encoder cross-fits here
                    inputs = step.fit_transform(_widened(inputs), labels)
                else:
                    inputs = step.fit(_widened(inputs), labels).transform(_widened(inputs))
    except ValueError as error:
        error.add_note(
            f"The preprocessor is fitted on the training rows only: {len(y)} rows here, with "
            f"{np.unique(y, return_counts=True)[1].min()} in the smallest class present."
        )
        raise
    if automatic:
        return result, result.transform(inputs), np.asarray(labels)
    return result, _as_inputs(inputs) if for_network else inputs, np.asarray(labels)


def fit_encoder(encoder: Any, X: Any, y: Any, ahead: list[Any], groups: Any) -> Any:
    """A name must not become a stored level because a sampler copied it, or one group has it."""
    if samplers := [step for step in ahead if hasattr(step, "fit_resample")]:
        drawn = np.arange(len(y))
        traceable = [*takewhile(lambda own: hasattr(own, "sample_indices_"), samplers[::-1])]
        for sampler in traceable:
            drawn = sampler.sample_indices_[drawn]
        once = np.sort(np.unique(drawn, return_index=True)[1])
        X, y = tables.take(X, once), np.asarray(y)[once]
        groups = None if groups is None or traceable != samplers[::-1] else groups[drawn[once]]
    return encoder._fit(X, y, groups)


def _widened(X: Any) -> Any:
    """float32 as float64. In float32, a transformer's rounding would vary with the batch."""
    return X.astype(np.float64) if getattr(X, "dtype", None) == np.float32 else X


def _as_inputs(X: Any) -> Any:
    X = check_table(X, allow_nd=True)
    numbers = tables.as_numeric(X)
    cure = 'preprocessor="auto" encodes text, fills in missing values and clips outliers.'
    if numbers is None:
        try:
            numbers = np.asarray(X, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The network's input is not numeric ({error}). {cure}") from None
    values = numbers.data if sparse.issparse(numbers) else numbers
    if values.size and not -MAX_INPUT <= float(values.min()) <= float(values.max()) <= MAX_INPUT:
        worst = float(values.flat[np.argmax(~(np.abs(values) <= MAX_INPUT))])
        what = "NaN" if np.isnan(worst) else "infinity" if np.isinf(worst) else f"{worst:g}"
        raise ValueError(
            f"The network's input contains {what}; it takes finite numbers no larger than "
            f"{MAX_INPUT:g}. Correct the cell. {cure}"
        )
    if sparse.issparse(numbers):
        return numbers.astype(np.float32)
    return numbers.astype(np.float32, order="C").reshape(X.shape)
