"""Recognising tables and rows by their values, whatever their dtype or memory layout."""

import hashlib
import json
import zlib
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from . import tables
from .cells import Cell, as_category, as_number

Hashes = NDArray[np.uint64]


def scramble(z: Hashes) -> Hashes:
    """SplitMix64's output function, in which each bit depends on all the bits of `z`."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def salts(count: int) -> Hashes:
    """Odd multipliers from SplitMix64. Stored models depend on these exact values."""
    states = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return scramble(states) | np.uint64(1)


def fractions(hashes: Hashes) -> NDArray[np.float64]:
    """A number in [0, 1) for each hash, the same in every release of NumPy."""
    return (hashes >> np.uint64(11)) / 2.0**53


def arcsinh(x: NDArray[np.floating]) -> NDArray[np.floating]:
    """`np.arcsinh` up to a tiny absolute error, and several times quicker on most processors."""
    size = np.abs(x)
    result = np.square(np.minimum(size, 1e9))  # beyond which adding 1 changes nothing
    result += 1
    np.maximum(np.sqrt(result, out=result), size, out=result)
    result += size
    return np.copysign(np.log(result, out=result), x, out=result)


def is_among(hashes: Hashes, others: Hashes) -> NDArray[np.bool_]:
    """`np.isin`, which is far slower on many distinct hashes. There must be some `others`."""
    others = np.sort(others)
    return others.take(others.searchsorted(hashes), mode="clip") == hashes


def text_hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="backslashreplace"))


def _canonical(values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """A C-ordered copy in which equal values have equal bits: one zero and one NaN."""
    with np.errstate(over="ignore"):
        copy = np.array(values, dtype=dtype, order="C")
    copy += 0
    copy[np.isnan(copy)] = np.nan
    return copy


def hash_rows(block: Any, dtype: DTypeLike = np.float32) -> Hashes:
    """A 64-bit multilinear hash of each row's values. Dense and sparse rows hash alike."""
    if not sparse.issparse(block):
        return _hash_words(_canonical(block, dtype))
    words = np.dtype(dtype).itemsize // 4
    factors = salts(block.shape[1] * words)
    bits = _canonical(block.data, dtype).view(np.uint32).reshape(-1, words)
    terms = (bits * factors.reshape(-1, words)[block.indices]).sum(axis=1, dtype=np.uint64)
    totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
    return np.diff(totals[block.indptr])


def _hash_words(canonical: NDArray[np.floating]) -> Hashes:
    words = canonical.view(np.uint32)
    return np.einsum("ij,j->i", words, salts(words.shape[1]))


def _stand_in(cell: Cell) -> float:
    """A cell's number, or for other text a number made from its hash."""
    if (number := as_number(cell)) is not None:
        return number
    digest = hashlib.sha256(str(cell).encode(errors="backslashreplace")).digest()
    return float(int.from_bytes(digest[:6], "little"))


@dataclass(frozen=True)
class Identity:
    """The SHA-256 of a table with its labels, and two hashes of each row's features."""

    fingerprint: str
    exact: Hashes
    rounded: Hashes  # still matches after a trip through float32


def identify(X: Any, y: NDArray[Any]) -> Identity:
    numbers, digest = tables.as_numeric(X), hashlib.sha256()
    if numbers is None:
        read = []
        for column in tables.columns(X):
            if isinstance(column, tables.CellColumn):
                # Row hashes read "?" and "NA" alike, but a model may tell them apart.
                if any(isinstance(cell, str) for cell in column.cells):
                    digest.update(json.dumps(column.map(as_category, object).tolist()).encode())
                column = column.map(_stand_in)
            read.append(column)
        numbers = np.column_stack(read)
    digest.update(repr(tuple(map(int, numbers.shape))).encode())
    if sparse.issparse(numbers):
        numbers = numbers.copy()
        numbers.eliminate_zeros()
        digest.update(np.concatenate([numbers.indptr, numbers.indices]).astype("<i8").tobytes())
        digest.update(_canonical(numbers.data, "<f8").tobytes())
        exact, rounded = hash_rows(numbers, np.float64), hash_rows(numbers)
    else:
        exact, rounded = np.empty((2, len(numbers)), dtype=np.uint64)
        for rows in tables.chunks(*numbers.shape):
            block = _canonical(numbers[rows], "<f8")
            digest.update(block.data)
            exact[rows], rounded[rows] = _hash_words(block), hash_rows(block)
    labels, codes = np.unique(y, return_inverse=True)
    names = [float(label) if isinstance(label, Real) else str(label) for label in labels.tolist()]
    digest.update(repr(names).encode())
    digest.update(codes.astype("<i8").tobytes())
    return Identity(digest.hexdigest(), exact, rounded.copy())
