"""The columns of a file: found by name, and turned into codes or numbers with no loop over rows.

pyarrow imports pandas, which takes longer than reading a million rows, as soon as it converts a
Python value or is asked for a NumPy array. So arrays cross as raw buffers, or by DLPack.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._data.cells import MISSING_WORDS, NUMERAL
from .._guards.sampling import could_matter, holds_dates
from . import InputError

AMBIGUOUS_NUMBER = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"  # 1.200 is 1200 in a German export
# A spreadsheet's failed formula, a database's null, or the rule under a Markdown table's header.
_NO_VALUE = re.compile(r"#(REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|N/A)|\\N|:?-{3,}:?")
_TOTAL = re.compile(r"(grand )?totals?:?|sum|average|mean", re.IGNORECASE)
_SAMPLE_SIZE = 4000  # rows from which to judge what an unused column holds
_USUAL_NAMES = {
    "label": "label labels y ytrue ytest true truth actual target truelabel groundtruth observed "
    "trueclass actuallabel actualclass",
    "prediction": "prediction predictions predicted pred preds ypred yhat predictedlabel "
    "predictedclass predlabel",
    "scores": "score scores yscore probability proba prob yproba yprob",
    "incumbent": "incumbent incumbentprediction",
    "incumbent_scores": "incumbentscore incumbentscores",
    "decided": "decided",
    "loss": "loss",
}

Wanted = Mapping[str, str | None]  # from an option to the column that it names, or None if unset


class Batch(NamedTuple):
    """Some rows of a file."""

    header: Sequence[str]
    column: Callable[[int], pa.Array]  # raises ValueError if a cell holds several values
    numbers: Sequence[int] | NDArray[np.intp]  # of the rows' lines
    place: str  # words for such a number, as in "line {:,}"
    is_comma_separated: bool = False


def flag(option: str) -> str:
    """An option as it is typed. A second column of one option is numbered, as in "by 2"."""
    return "--" + option.split()[0].replace("_", "-")


def bare(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def matches(header: Sequence[str], option: str, name: str | None) -> list[int]:
    """The positions of the columns that `option` could mean."""
    if name and name in header:
        return [i for i, cell in enumerate(header) if cell == name]
    names = _USUAL_NAMES[option].split() if name is None else [bare(name)]
    return [i for i, cell in enumerate(header) if bare(cell) and bare(cell) in names]


def positions(header: Sequence[str], wanted: Wanted) -> dict[str, int]:
    """The position of the one column for each option."""
    found = {}
    for option, name in wanted.items():
        candidates = matches(header, option, name)
        if len(candidates) > 1:
            raise InputError(
                f"The columns {[header[i] for i in candidates]} could each be the {option}. Name "
                f"one with {flag(option)}, and rename any that share a name."
            )
        if not candidates:
            lack = f"is evidently the {option}" if name is None else f"is named {name!r}"
            raise InputError(
                f"No column {lack}: the header reads {list(header)!r:.300}. Name one with "
                f"{flag(option)}. A CSV file needs a header, with commas, semicolons, tabs or | "
                "between the names."
            )
        found[option] = candidates[0]
    for option in found.keys() & {"prediction", "scores", "judge"}:
        if found[option] == found.get("label"):
            raise InputError(f"--label and {flag(option)} name one column. They must be two.")
    return found


def text_array(cells: Sequence[str]) -> pa.Array:
    encoded = [cell.encode(errors="backslashreplace") for cell in cells]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(cells), *map(pa.py_buffer, (offsets, b"".join(encoded))))


def as_text(cells: pa.Array) -> pa.Array:
    """Without surrounding spaces, and empty in place of a null."""
    if isinstance(cells.type, pa.BaseExtensionType | pa.FixedSizeBinaryType):  # such as a UUID
        cells = text_array(["" if cell is None else str(cell) for cell in cells.to_pylist()])
    return pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null(text_array([""])[0])


def as_numpy(cells: pa.Array | pa.ChunkedArray) -> NDArray:
    if pa.types.is_boolean(cells.type):
        return as_numpy(cells.cast(pa.uint8())).view(bool)
    parts = getattr(cells, "chunks", [cells]) or [pa.nulls(0, cells.type)]
    return np.concatenate([np.from_dlpack(part) for part in parts])


def as_arrow(numbers: NDArray) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)


def matching(cells: pa.Array | pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    return as_numpy(pc.match_substring_regex(cells, pattern, ignore_case=True))


class Table:
    """The `wanted` columns of some batches, and what the checks on the cases need of the others."""

    def __init__(self, batches: Iterable[Batch], wanted: Wanted) -> None:
        self._cells: dict[str, list[pa.Array]] = {option: [] for option in wanted}
        self._places: list[tuple[int, str, Sequence[int] | NDArray[np.intp]]] = []
        self.dates: dict[int, list[pa.Array]] = {}  # these three by a column's position
        self.hashes: dict[int, list[NDArray[np.int64]]] = {}  # of possible IDs; 0 if empty
        self.samples: dict[int, list[str]] = {}  # the first and last cells of unused columns
        self.n_rows = 0
        batches = iter(batches)
        head = [*_enough_for_a_sample(batches)]
        for batch in chain(head, batches):
            self._places.append((self.n_rows, batch.place, batch.numbers))
            if not self.n_rows:
                self.header, found = batch.header, positions(batch.header, wanted)
                answers = {i for option, i in found.items() if flag(option) != "--by"}
                for i, cells in _samples(head, answers, slice(_SAMPLE_SIZE)).items():
                    self.samples[i] = cells
                    if holds_dates(self.header[i], cells):
                        self.dates[i] = []
                    elif could_matter(self.header[i], cells):
                        self.hashes[i] = []
            elif batch.header != self.header:
                raise InputError(f"The columns change in {self.place(self.n_rows)}.")
            for option, i in found.items():
                self._cells[option].append(batch.column(i))
            for i, dates in self.dates.items():
                dates.append(as_text(batch.column(i)))
            for i, hashes in self.hashes.items():
                encoded = as_text(batch.column(i)).dictionary_encode()
                distinct = np.fromiter(map(hash, encoded.dictionary.to_pylist()), np.int64)
                hashes.append(distinct[as_numpy(encoded.indices)])
            self.n_rows += len(batch.numbers)
        if not self.n_rows:
            raise InputError("The file has no rows.")
        for i, cells in _samples([batch], set(), slice(-_SAMPLE_SIZE, None)).items():
            self.samples.get(i, []).extend(cells)
            could_be_one = i not in answers or "total" in cells[-1].lower()  # "mean" may be a class
            if could_be_one and _TOTAL.fullmatch(cells[-1]) and cells[-1] not in cells[:-1]:
                last = self.place(self.n_rows - 1)
                raise InputError(f"Delete {last}, which looks like a total, or move it further up.")
        self.names = {option: self.header[i] for option, i in found.items()}
        self._is_comma_separated = batch.is_comma_separated

    def place(self, row: int) -> str:
        """Words such as "line 12" for the row at this position."""
        first, words, numbers = next(own for own in reversed(self._places) if own[0] <= row)
        return words.format(numbers[row - first])

    def holds(self, option: str, cell: object, rows: NDArray[np.bool_]) -> str:
        """Words that lead a reader to the first of these rows."""
        place = self.place(int(rows.argmax()))
        return f"Column {self.names[option]!r} holds {cell!r:.60} in {place}"

    def _take(self, option: str) -> pa.ChunkedArray:
        """A column's text, which the table then forgets. Only true labels may be empty."""
        cells = pa.chunked_array(map(as_text, self._cells.pop(option)), pa.string())
        if option != "label" and not (sizes := as_numpy(pc.binary_length(cells))).all():
            cure = ", with NA where there was no answer" if option == "prediction" else ""
            raise InputError(
                f"Column {self.names[option]!r} is empty in {(sizes == 0).sum():,} row(s), first "
                f"in {self.place(int(sizes.argmin()))}. Fill them in{cure}, and delete any notes "
                "or totals. Leaving out hard cases would flatter the model."
            )
        return cells

    def codes(self, option: str, decimal: str | None) -> tuple[list[str], NDArray[np.int32]]:
        """A column's distinct cells, and each row's index among them, or -1 if it is empty."""
        parts = self._cells[option] if flag(option) == "--by" else ()  # which may declare subgroups
        declared = [as_text(own.dictionary) for own in parts if pa.types.is_dictionary(own.type)]
        encoded = self._take(option).dictionary_encode().combine_chunks()
        values = pa.concat_arrays([encoded.dictionary, *declared]).to_pylist()
        codes = as_numpy(encoded.indices)
        if cell := next(filter(_NO_VALUE.fullmatch, values), None):
            raise InputError(
                f"{self.holds(option, cell, codes == values.index(cell))}, which stands for no "
                "value. Put the real one there, or delete the line if it is no case."
            )
        if decimal == ",":  # whole numbers beside missing values are often saved as 1,0
            values = [re.sub(r"^(-?\d+),(0+)$", r"\1.\2", value) for value in values]
        index = {"": -1}
        renumbered = [index.setdefault(value, len(index) - 1) for value in values]
        return list(index)[1:], np.array(renumbered, dtype=np.int32)[codes]

    def numbers(self, option: str, decimal: str | None, may_lack: bool) -> NDArray[np.float64]:
        """A column's numbers. If it `may_lack` some, words such as NA become NaN."""
        kind = self._cells[option][0].type
        decimal = "." if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) else decimal
        cells, mark = self._take(option), decimal or "."
        for word, digit in (("true", "1"), ("false", "0")) * (option == "loss"):
            cells = pc.replace_substring_regex(cells, f"(?i)^{word}$", digit)
        pattern = NUMERAL.replace(r"\.", re.escape(mark))
        is_number = pc.match_substring_regex(cells, f"(?i)^({pattern}|[+-]?inf(inity)?)$")
        if (is_odd := ~as_numpy(is_number)).any() and may_lack:
            is_odd &= ~matching(cells, f"^({'|'.join(map(re.escape, MISSING_WORDS))})$")
        if is_odd.any():
            raise InputError(
                f"{self.holds(option, cells[int(is_odd.argmax())].as_py(), is_odd)}, which is not "
                f"a plain number with {mark!r} as its decimal mark. Remove units and thousands "
                "separators, or set --decimal."
            )
        if decimal is None:
            self._refuse_ambiguous_points(option, cells)
        points = cells if mark == "." else pc.replace_substring(cells, ",", ".")
        return as_numpy(pc.if_else(is_number, points, text_array(["nan"])[0]).cast(pa.float64()))

    def _refuse_ambiguous_points(self, option: str, cells: pa.ChunkedArray) -> None:
        """A cell such as 0.5 explains the point, and so do commas between fixed-point numbers."""
        for part in cells.chunks:
            if (matching(part, r"\.\d") & ~matching(part, AMBIGUOUS_NUMBER)).any():
                return
        rows = matching(cells, AMBIGUOUS_NUMBER)
        if rows.any() and (not self._is_comma_separated or matching(cells, r"^-?\d+$").any()):
            raise InputError(
                f"{self.holds(option, cells[int(rows.argmax())].as_py(), rows)}, whose point may "
                "separate thousands. If it does, remove such points from the file. If it is a "
                "decimal point, pass --decimal ."
            )


def _enough_for_a_sample(batches: Iterator[Batch]) -> Iterator[Batch]:
    n_rows = 0
    while n_rows < _SAMPLE_SIZE and (batch := next(batches, None)):
        n_rows += len(batch.numbers)
        yield batch


def _samples(batches: list[Batch], skipped: set[int], rows: slice) -> dict[int, list[str]]:
    samples, batches = {}, [own for own in batches if own.header == batches[0].header]
    for i in sorted(set(range(len(batches[0].header))) - skipped):
        with suppress(ValueError, pa.ArrowException):  # lists and images are no IDs and no dates
            samples[i] = [c for own in batches for c in as_text(own.column(i)[rows]).to_pylist()]
    return samples
