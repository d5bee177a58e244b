"""``preprocessor="auto"`` in the graph, rounded to float32 wherever `TableEncoder` rounds."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from .._data.cells import MISSING_WORDS, NUMERAL
from .._data.encoder import NativeCategories, TableEncoder
from .._data.levels import FLAG_SIZE, ROUNDED_BELOW, Levels
from ..bounds._numerics import Floats
from .graph import Features, Graph, NotExportable, TreeInput, Values

_SPACE = r"[\t-\r\x1c-\x1f\x85\p{Z}]"  # what `str.strip` removes
# Text that `as_number` may read, though a cast would not: grouped digits, a date, infinity.
_NEEDS_PARSING = (
    rf"(?is)(?:{_SPACE}|[.,'+\-−])*\p{{Nd}}(?:{_SPACE}|[\p{{Nd}}.,'+\-−e])*"
    rf"|{_SPACE}*(?:\d{{4}}-\d\d-\d\d.*|[+-]?inf(?:inity)?{_SPACE}*)"
)
_PRINTED_AS_MISSING = ("None", "nan", "<NA>")  # onnxruntime calls str() on other cells
# Read as integers, positive floats keep their order, and neighbours differ by 1.
_ONE, _HUGE = np.array([1, 1e30], np.float32).view(np.int32).tolist()
_UNEVEN_STEPS = 8  # floats; over such a short run, numpy's rounded logarithm may decrease


def encode(graph: Graph, encoder: TableEncoder, features: Features) -> Features:
    is_whole = not encoder.levels_ and not any(values.is_text for values in features)
    columns = features if is_whole else graph.columns(features)
    _refuse_parsing(encoder, columns, skipped=())
    numeric = [
        _read_numbers(graph, column) if column.is_text else column
        for j, column in enumerate(columns)
        if j not in encoder.levels_
    ]
    parts, flags = [], []
    if encoder.scaler_:
        numbers = graph.matrix(numeric).name
        numbers = graph.refusing(
            numbers, graph.op("IsInf", numbers), "Replace infinity by a finite number, or by NaN"
        )
        parts.append(_squash(graph, numbers, encoder.scaler_.table_))
        if len(encoder.flagged_):
            flags.append(graph.op("IsNaN", graph.take(numbers, encoder.flagged_)))
    for j, levels in encoder.levels_.items():
        flags.append(graph.op("Equal", _slots(graph, columns[j], levels), np.arange(levels.width)))
    if flags:
        width = len(encoder.flagged_) + sum(levels.width for levels in encoder.levels_.values())
        sized = graph.op("Where", graph.op("Concat", *flags, axis=1), float(FLAG_SIZE), 0.0)
        parts.append(Values(sized, (width,)))
    elif len(shape := features[0].shape) > 1:
        return [Values(graph.op("Reshape", parts[0].name, [0, *shape]), shape)]
    return parts


def keep_categories(graph: Graph, step: NativeCategories, features: Features) -> Features:
    columns = graph.columns(features)
    _refuse_parsing(step.reader_, columns, skipped=step.declared)
    for j, column in enumerate(columns):
        if j in step.levels_:
            slots = graph.cast(_slots(graph, column, step.levels_[j]), np.float64)
            columns[j] = Values(slots, is_numbered=True)
        elif column.is_text:
            columns[j] = _read_numbers(graph, column)
    return columns


def _refuse_parsing(encoder: TableEncoder, columns: Features, skipped: Sequence[int]) -> None:
    """Refuse the columns that only Python can read."""
    for j in encoder.free_text_.keys() - skipped:
        cure = "Drop the column, or give it a categorical dtype."
        raise NotExportable(f"column {columns[j].name!r}: ONNX cannot encode its free text", cure)
    found = {j: f"text such as {cell[:40]!r}" for j, cell in encoder.text_.items() if cell}
    found |= {j: "a decimal comma" for j, mark in enumerate(encoder.decimal_marks_) if mark == ","}
    for j, what in (found | dict.fromkeys(encoder.times_, "dates or times")).items():
        raise NotExportable(
            f"column {columns[j].name!r}: it holds {what}, which ONNX cannot parse",
            "Convert it to plain numbers before fit, and in the same way where the file is run, "
            "as with pandas.read_csv(decimal=',') or (thousands=','), or to days since 1970.",
        )


def _squash(graph: Graph, numbers: str, constants: Floats) -> Values:
    """`Squasher._map`. Only the logarithm may round differently, in its last bits."""
    op, cast, (low, high, gain, offset) = graph.op, graph.cast, constants[2:].astype(np.float32)
    scaled = op("Mul", op("Sub", numbers, constants[0]), constants[1])
    z = op("Min", op("Max", cast(scaled, np.float32), low), high)
    is_missing, one = op("IsNaN", scaled), np.float32(1)
    root = cast(op("Sqrt", cast(op("Add", op("Mul", z, z), one), np.float64)), np.float32)
    size = cast(op("Add", root, op("Abs", z)), np.float64)
    sign = op("Where", op("Less", z, np.float32(0)), -1.0, 1.0)
    asinh = cast(op("Mul", op("Log", size), sign), np.float32)
    squashed = cast(op("Sub", op("Mul", asinh, gain), offset), np.float64)
    before_logarithm = op("Where", is_missing, np.nan, op("Mul", size, sign))
    for_trees = TreeInput(before_logarithm, partial(_before_logarithm, np.array([gain, offset])))
    return Values(op("Where", is_missing, 0.0, squashed), (len(gain),), for_trees=for_trees)


def _before_logarithm(
    constants: NDArray[np.float32], columns: NDArray[np.intp], thresholds: Floats
) -> tuple[Floats, NDArray[np.bool_]]:
    """Turn thresholds on the scaled numbers into thresholds on the logarithm's signed argument.

    A tree may split exactly at a value that many rows have, so that the logarithm's last bit would
    pick the branch. A bisection over all floats finds the greatest argument that goes left.
    """
    gain, offset = constants[:, columns]

    def argument(rank: NDArray[np.int64]) -> NDArray[np.float32]:
        size = (np.abs(rank) + _ONE).astype(np.int32).view(np.float32)
        return np.where(rank < 0, -size, size)

    def is_below(rank: NDArray[np.int64]) -> NDArray[np.bool_]:
        signed = argument(rank)
        return np.copysign(np.log(np.abs(signed)), signed) * gain - offset <= thresholds

    rank = np.full(len(columns), _ONE - _HUGE)
    for step in [*(2**power for power in range(30, -1, -1)), *range(_UNEVEN_STEPS, 0, -1)]:
        further = np.minimum(rank + step, _HUGE - _ONE)
        rank = np.where(is_below(further), further, rank)
    return argument(rank).astype(np.float64), thresholds >= 0


def _in_any_case(texts: Iterable[str]) -> str:
    forms = {*texts}
    forms |= {unicodedata.normalize("NFD", text) for text in forms}
    words = (f"{_SPACE}+".join(map(re.escape, text.split())) for text in sorted(forms))
    return f"(?i:{'|'.join(words)})"


def _matches(graph: Graph, cells: str, *patterns: str) -> str:
    padded = f"{_SPACE}*(?:{'|'.join(patterns)}){_SPACE}*"
    return graph.op("RegexFullMatch", cells, pattern=padded)


def _without_points(graph: Graph, numerals: str) -> str:
    """Rewrite "1.25e3" as "125e1", since onnxruntime expects the decimal mark of the locale."""
    op = graph.op

    def cut(text: str, mark: str) -> tuple[str, str]:
        """What comes before and after the mark. If there is none, "0" comes after."""
        marked = op("StringConcat", text, [f"{mark}0"])
        pieces = graph.node("StringSplit", [marked], 2, delimiter=mark)[0]
        return op("Gather", pieces, 0, axis=2), op("Gather", pieces, 1, axis=2)

    whole, rest = cut(numerals, ".")
    rest, upper = cut(rest, "E")
    fraction, lower = cut(rest, "e")
    for space in " \t\n\f\r":
        fraction = cut(fraction, space)[0]
    # ONNX has no length of a string, so take the logarithm of the number "1" + fraction.
    size = op("Log", graph.cast(op("StringConcat", ["1"], fraction), np.float64))
    length = graph.cast(op("Add", op("Div", size, np.log(10)), 0.3), np.int64)
    power = op("Sub", op("Add", graph.cast(upper, np.int64), graph.cast(lower, np.int64)), length)
    for piece in fraction, ["e"], graph.cast(power, object):
        whole = op("StringConcat", whole, piece)
    return op("Where", op("RegexFullMatch", numerals, pattern=r"(?s).*\..*"), whole, numerals)


def _parse(graph: Graph, cells: str) -> tuple[str, str]:
    """The numbers that cells spell, else NaN; and which cells are plain numerals."""
    is_numeral = graph.op("RegexFullMatch", cells, pattern=rf"\s*{NUMERAL}\s*")
    numerals = _without_points(graph, graph.op("Where", is_numeral, cells, ["NaN"]))
    numbers = graph.cast(numerals, np.float64)
    for word, value in ("true", 1.0), ("false", 0.0):
        numbers = graph.op("Where", _matches(graph, cells, _in_any_case([word])), value, numbers)
    return numbers, is_numeral


def _read_numbers(graph: Graph, column: Values) -> Values:
    """Read numerals. Blanks and words are missing values, and text like "1,200" stops the run."""
    numbers, is_numeral = _parse(graph, column.name)
    may_be_number = graph.op("RegexFullMatch", column.name, pattern=_NEEDS_PARSING)
    is_unread = graph.op("And", may_be_number, graph.op("Not", is_numeral))
    message = f"Write the numbers in {column.name} as plain numerals, such as 1234.5"
    return Values(graph.refusing(numbers, is_unread, message))


def _slots(graph: Graph, column: Values, levels: Levels) -> str:
    """What `Levels.slot` gives for each cell."""
    if not levels.names:  # as in a column of IDs, no level is common
        return graph.look_up(column.name, {}, levels.rest)
    if column.is_text:
        distinct, _, rows = graph.node("Unique", [column.name], 3)
        slots = _slot_of_text(graph, graph.op("Unsqueeze", distinct, [1]), levels)
        return graph.op("Gather", slots, rows)
    numbers = (float(key) for key in map(str, levels.exact) if re.fullmatch(NUMERAL, key))
    exact = {number: levels.slot(number) for number in numbers}
    found = graph.look_up(column.name, exact, _by_meaning(graph, column.name, levels))
    return graph.op("Where", graph.op("IsNaN", column.name), levels.slot(None), found)


def _slot_of_text(graph: Graph, cells: str, levels: Levels) -> str:
    spellings = defaultdict(list)
    for name, slot in levels.exact.items():
        if isinstance(name, str) and slot != levels.rest:
            spellings[slot].append(re.escape(name))
    if (missing := levels.slot(None)) != levels.rest:
        spellings[missing] += [
            re.escape(word) for word in _PRINTED_AS_MISSING if word not in levels.exact
        ]
    for key, slot in levels.respelt.items():
        if not isinstance(key, float):
            forms = MISSING_WORDS if key is None else [key, levels.names[slot]]
            spellings[slot].append(_in_any_case(forms))
    found = _by_meaning(graph, _parse(graph, cells)[0], levels)
    for slot, patterns in spellings.items():
        found = graph.op("Where", _matches(graph, cells, *patterns), slot, found)
    return found


def _by_meaning(graph: Graph, numbers: str, levels: Levels) -> str:
    """The slot of each number, after the rounding that `Levels` allows."""
    if not (slots := {key: slot for key, slot in levels.respelt.items() if isinstance(key, float)}):
        return graph.constant(levels.rest)
    is_small = graph.op("Less", graph.op("Abs", numbers), float(ROUNDED_BELOW))
    rounded = graph.cast(graph.cast(numbers, np.float32), np.float64)
    return graph.look_up(graph.op("Where", is_small, rounded, numbers), slots, levels.rest)
