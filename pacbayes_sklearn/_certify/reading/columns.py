"""The columns that a user handed over, in any container, as integer codes or as numbers."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from ..._data.cells import for_numpy, is_missing
from ...metrics._sample import Array, Coded, Mask

_WIDEST_LOOKUP = 1 << 16  # whole numbers within this range are coded without sorting
_HASH_BITS, _BLOCK_ROWS = 18, 1 << 13  # for fixed-width text; a block stays in the cache


class Columns:
    """Columns of one length, by the name of the argument that held each.

    A message calls a column what `names` does, and a row what `place` does. `by` has the columns
    of subgroups, and `X` the table that a model answered. Only `rows` are read, once they are set.
    """

    def __init__(
        self,
        given: Mapping[str, Any],
        by: Mapping[Any, Any] | None = None,
        *,
        X: Any = None,
        names: Mapping[str, str] | None = None,
        place: Callable[[int], str] = "position {:,}".format,
    ) -> None:
        self.given = {name: values for name, values in given.items() if values is not None}
        self.by, self._names, self._place = dict(by or {}), names or {}, place
        self.rows: Array | None = None
        self.answered: set[str] = set()  # the columns that cover only `rows`
        every = [(self.name(key), values) for key, values in {"X": X, **self.given}.items()]
        every = [pair for pair in every if pair[1] is not None]
        every += [("by", values) for values in self.by.values()]
        lengths = {(name, length(values, name)): None for name, values in every}
        if len({n for _, n in lengths}) > 1:
            raise ValueError(
                f"Found inconsistent numbers of samples: the lengths are {dict([*lengths])}."
            )
        self._n_given = max((n for _, n in lengths), default=0)
        if not self._n_given:
            raise ValueError("There are no rows. Pass at least one.")
        every += [(name, own) for name, d in every if isinstance(d, Mapping) for own in d.values()]
        indexed = [pair for pair in every if _has_index(pair[1])]
        for name, values in indexed[1:]:
            _require_same_index(name, values, *indexed[0])

    def __len__(self) -> int:
        return self._n_given if self.rows is None else len(self.rows)

    def __contains__(self, key: str) -> bool:
        return key in self.given

    def add_answers(self, key: str, answers: Any, X: Any) -> None:
        """Add what a model answered when it was asked about `rows`, which `X` holds."""
        if (n_answers := length(answers, self.name(key))) != len(self):
            raise ValueError(f"The model gave {n_answers:,} answers for {len(self):,} rows.")
        is_labelled = _has_index(answers) and list(answers.index) != list(range(n_answers))
        if is_labelled and _has_index(X):
            _require_same_index("the model's answer", answers, "X", X)
        self.given[key] = answers
        self.answered.add(key)

    def rename(self, key: str, new_key: str) -> None:
        self.given[new_key] = self.given.pop(key)
        self._names = {**self._names, new_key: self.name(key)}
        self.answered |= {new_key} if key in self.answered else set()

    def name(self, key: str) -> str:
        return self._names.get(key, key)

    def first(self, rows: Mask) -> str:
        """Words such as "position 12" for the first of these rows."""
        row = int(rows.argmax())
        return self._place(row if self.rows is None else int(self.rows[row]))

    def holds(self, key: str, column: Coded | Array, rows: Mask) -> str:
        """Words that lead a reader to the value in the first of these rows."""
        row = int(rows.argmax())
        if isinstance(column, Coded):
            value = [*column.values, None][column.codes[row]]
        else:
            value = column[row].item()
        what = "a missing value" if is_missing(value) else f"{value!r:.80}"
        return f"{self.name(key)} holds {what} in {self.first(rows)}"

    def kept(self, column: Any, key: str = "") -> Any:
        return column if self.rows is None or key in self.answered else column[self.rows]

    def coded(self, key: str) -> Coded:
        if key not in self:
            return Coded([], np.full(len(self), -1, dtype=np.int8))
        return self.kept(coded(self.given[key], self.name(key)), key)

    def holds_text(self, key: str) -> bool:
        if key not in self:
            return False
        values = self.given[key]
        cells = values.values if isinstance(values, Coded) else as_array(values, self.name(key))
        kind = getattr(cells, "dtype", np.dtype(object)).kind
        return kind in "SUT" or (kind == "O" and any(isinstance(cell, str) for cell in cells))

    def numbers(self, key: str, *, keeps_type: bool = False, is_table: bool = False) -> Array:
        """With NaN where a value is missing. If it `keeps_type`, whole numbers stay whole."""
        values, name = self.given[key], self.name(key)
        array = as_array(values, name, is_table)
        if array.dtype.kind in "mM":
            raise ValueError(
                f"{name} holds times, but a certificate needs a unit. Turn them into numbers, as "
                "y / pandas.Timedelta(days=1) does for durations."
            )
        try:
            if array.dtype == object:
                cells = [np.nan if cell is None else cell for cell in map(_plain, array.flat)]
                has_text = any(isinstance(cell, str) for cell in cells)
                array = np.array(cells, dtype=float if has_text else None).reshape(array.shape)
            if not (keeps_type and array.dtype.kind in "bi"):
                array = array.astype(np.float64, copy=False)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must hold a number for every row: {error!s:.200}") from None
        return self.kept(array, key)


def length(values: Any, name: str) -> int:
    if isinstance(values, Mapping) and name.endswith("scores") and values:
        values = next(iter(values.values()))  # a column for each class
    shape = getattr(values, "shape", None)
    if shape is None and hasattr(values, "__len__") and not isinstance(values, str | set):
        shape = [len(values)] if name == "X" or not isinstance(values, Mapping) else None
    if not shape:
        raise ValueError(f"{name} must hold one value for each row, in a list or an array.")
    return int(shape[0])


def _has_index(values: Any) -> bool:
    return hasattr(values, "iloc")


def _require_same_index(name: str, values: Any, other_name: str, other: Any) -> None:
    if not values.index.equals(other.index):
        raise ValueError(
            f"{name} has another index than {other_name}, so it is unclear which rows belong "
            f"together. Pass {name}.loc[{other_name}.index] to pair them by index, or "
            f"{name}.to_numpy() if they are in the same order."
        )


def as_array(values: Any, name: str, is_table: bool = False) -> Array:
    """One entry for each row. Text in a list stays as objects, which take no padding."""
    if hasattr(values, "tocsr"):
        raise TypeError(f"{name} is sparse. Pass one value for each row, as a dense 1-D array.")
    values = for_numpy(values)
    if isinstance(values, list | tuple):
        first = values[0]
        if isinstance(first[0] if isinstance(first, list) and first else first, Mapping):
            raise ValueError(
                f"{name} holds dicts, as a Hugging Face pipeline returns. Take the entry that you "
                'mean from each, as in [answer["label"] for answer in answers]. Its "score" is '
                "the confidence in that label, and not the score for the positive class."
            )
        if hasattr(first, "detach"):
            values = [cell.tolist() if hasattr(cell, "detach") else cell for cell in values]
        values = np.array(values, dtype=object)
    if np.ma.is_masked(values):
        values = np.where(values.mask, None, values.data.astype(object))
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim > 1 + is_table:
        cure = "" if is_table else " Predictions are what predict gives, not predict_proba."
        raise ValueError(f"{name} must hold one value for each row; got shape {array.shape}.{cure}")
    return array


def coded(values: Any, name: str) -> Coded:
    """A column's distinct values, in order, and each row's index among them."""
    if isinstance(values, Coded):
        distinct, codes = list(values.values), values.codes
    else:
        try:
            distinct, codes = _factorized(values, name)
        except TypeError as error:
            if hasattr(values, "tocsr"):
                raise
            raise ValueError(
                f"{name} must hold one label for each row, such as a word or a number ({error})."
            ) from None
    distinct = [*map(_plain, distinct)]
    if (codes < 0).any() or None in distinct:  # only the missing values made them floats
        is_whole = all(isinstance(v, float) and v.is_integer() for v in distinct if v is not None)
        distinct = [int(v) if is_whole and v is not None else v for v in distinct]
    ordered = in_order({value for value in distinct if value is not None})
    position = {value: i for i, value in enumerate(ordered)}
    return Coded(ordered, recoded(codes, [position.get(value, -1) for value in distinct]))


def _factorized(values: Any, name: str) -> tuple[list[Any], Array]:
    if hasattr(values, "factorize"):  # pandas
        codes, distinct = values.factorize()
        return distinct.tolist(), codes
    if isinstance(values, list | tuple) and isinstance(values[0], str):
        return _by_dict(values)
    array = as_array(values, name)
    if array.dtype.kind in "biu" and int(array.max()) - int(array.min()) < _WIDEST_LOOKUP:
        offsets = array.astype(np.int64) - int(array.min())
        used = np.bincount(offsets) > 0
        distinct = (np.flatnonzero(used) + int(array.min())).astype(array.dtype)
        return distinct.tolist(), (np.cumsum(used) - 1)[offsets]
    if array.dtype.kind in "biufmM":
        distinct, codes = np.unique(array, return_inverse=True)
        if array.dtype.kind in "mM" and np.datetime_data(array.dtype)[0] == "ns":
            distinct = distinct.astype(f"{array.dtype.kind}8[us]")  # or they would list as numbers
        return distinct.tolist(), codes
    is_fixed_width = array.dtype.kind in "SU" and array.itemsize
    return (is_fixed_width and _by_hash(array)) or _by_dict(array.tolist())


def _by_dict(cells: Sequence[Any]) -> tuple[list[Any], Array]:
    index = defaultdict[Any, int](count().__next__)
    codes = np.fromiter(map(index.__getitem__, cells), np.int32, len(cells))
    return list(index), codes


def _by_hash(text: Array) -> tuple[list[Any], Array] | None:
    """Code fixed-width text without a Python object for each row. None if two hashes collide."""
    words = np.ascontiguousarray(text).view(f"u{math.gcd(text.itemsize, 8)}").reshape(len(text), -1)
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64) | 1
    code_of_hash, codes = np.full(1 << _HASH_BITS, -1, np.int32), np.empty(len(text), np.int32)
    examples = np.empty(0, np.intp)  # a row for each code
    for start in range(0, len(text), _BLOCK_ROWS):
        block = words[start : start + _BLOCK_ROWS]
        hashes = (np.einsum("ij,j->i", block, factors) >> 64 - _HASH_BITS).view(np.int64)
        if len(rows := np.flatnonzero((own := code_of_hash.take(hashes)) < 0)):
            new, first = np.unique(hashes[rows], return_index=True)
            code_of_hash[new] = len(examples) + np.arange(len(new))
            examples, own = np.r_[examples, start + rows[first]], code_of_hash.take(hashes)
        codes[start : start + len(block)] = own
        if not np.array_equal(words[examples].take(own, axis=0), block):
            return None
    return text[examples].tolist(), codes


def _plain(value: Any) -> Any:
    """A Python value in place of a NumPy scalar or a tensor; None if it is missing."""
    if type(value) in (str, int, bool):
        return value
    if isinstance(value, np.generic) or hasattr(value, "detach"):
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if is_missing(value) else value


def in_order(values: Any) -> list[Any]:
    try:
        return sorted(values)
    except TypeError:  # text beside numbers
        return sorted(values, key=str)


def recoded(codes: Array, new_codes: list[int]) -> Array:
    """Each row's entry in `new_codes`. A row without a value stays at -1."""
    if new_codes == list(range(len(new_codes))):
        return codes.astype(np.int32, copy=False)
    return np.array([*new_codes, -1], dtype=np.int32).take(codes)
