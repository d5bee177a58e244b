"""Reading cells in the graph as `_data.cells` and `_data.levels` read them."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from .._data.cells import MISSING_WORDS, NUMERAL
from .._data.levels import ROUNDED_BELOW, Levels
from .graph import Graph, Values

_SPACE = r"[\t-\r\x1c-\x1f\x85\p{Z}]"  # what `str.strip` removes
# Text that `as_number` may read, though a cast would not: grouped digits, a date, infinity.
_NEEDS_PARSING = (
    rf"(?is)(?:{_SPACE}|[.,'+\-−])*\p{{Nd}}(?:{_SPACE}|[\p{{Nd}}.,'+\-−e])*"
    rf"|{_SPACE}*(?:\d{{4}}-\d\d-\d\d.*|[+-]?inf(?:inity)?{_SPACE}*)"
)
_PRINTED_GAPS = ("None", "nan", "<NA>")  # onnxruntime prints a cell that is not a string


def _literal(text: str) -> str:
    return re.sub(r"[^\w ]", lambda match: rf"\x{{{ord(match[0]):x}}}", text)


def _in_any_case(texts: Iterable[str]) -> str:
    forms = {*texts}
    forms |= {unicodedata.normalize("NFD", text) for text in forms}
    words = (f"{_SPACE}+".join(map(_literal, text.split())) for text in sorted(forms))
    return f"(?i:{'|'.join(words)})"


def _matches(graph: Graph, cells: str, *patterns: str) -> str:
    padded = f"{_SPACE}*(?:{'|'.join(patterns)}){_SPACE}*"
    return graph.op("RegexFullMatch", cells, pattern=padded)


def _parse(graph: Graph, cells: str) -> tuple[str, str]:
    """The numbers that cells spell, else NaN; and which cells are plain numerals."""
    is_numeral = graph.op("RegexFullMatch", cells, pattern=rf"\s*{NUMERAL}\s*")
    numbers = graph.cast(graph.op("Where", is_numeral, cells, ["NaN"]), np.float64)
    for word, value in ("true", 1.0), ("false", 0.0):
        numbers = graph.op("Where", _matches(graph, cells, _in_any_case([word])), value, numbers)
    return numbers, is_numeral


def read_numbers(graph: Graph, column: Values) -> Values:
    """Numerals as numbers, and blanks and words as gaps. Text in need of parsing stops the run."""
    numbers, is_numeral = _parse(graph, column.name)
    may_be_number = graph.op("RegexFullMatch", column.name, pattern=_NEEDS_PARSING)
    is_unread = graph.op("And", may_be_number, graph.op("Not", is_numeral))
    message = f"Write the numbers in {column.name} as plain numerals, such as 1234.5"
    return Values(graph.refusing(numbers, is_unread, message))


def one_hot(graph: Graph, column: Values, levels: Levels) -> str:
    """1.0 in the slot that `Levels.slot` gives, and 0.0 in the others."""
    if not levels.names:  # an ID, say: every cell is one of the rest
        return graph.op("Expand", 1.0, graph.op("Shape", column.name))
    cells, rows = graph.unique(column.name) if column.is_text else (column.name, None)
    slot = (_slot_of_text if column.is_text else _slot_of_number)(graph, cells, levels)
    flags = graph.cast(graph.op("Equal", slot, np.arange(levels.width)), np.float64)
    return graph.op("Gather", flags, rows) if rows else flags


def is_gap(graph: Graph, column: Values) -> str:
    if not column.is_text:
        return graph.op("IsNaN", column.name)
    return graph.op("RegexFullMatch", column.name, pattern="|nan|<NA>")


def _slot_of_text(graph: Graph, cells: str, levels: Levels) -> str:
    spellings = defaultdict(list)
    for name, slot in levels.exact.items():
        if isinstance(name, str) and slot != levels.rest:
            spellings[slot].append(_literal(name))
    if (gap := levels.slot(None)) != levels.rest:
        spellings[gap] += [_literal(word) for word in _PRINTED_GAPS if word not in levels.exact]
    for key, slot in levels.respelt.items():
        if not isinstance(key, float):
            forms = MISSING_WORDS if key is None else [key, levels.names[slot]]
            spellings[slot].append(_in_any_case(forms))
    found = graph.constant(levels.rest)
    if any(isinstance(key, float) for key in levels.respelt):
        found = _by_meaning(graph, _parse(graph, cells)[0], levels, found)
    for slot, patterns in spellings.items():
        found = graph.op("Where", _matches(graph, cells, *patterns), slot, found)
    return found


def _slot_of_number(graph: Graph, numbers: str, levels: Levels) -> str:
    found = _by_meaning(graph, numbers, levels, graph.constant(levels.rest))
    spelt = [float(key) for key in levels.exact if re.fullmatch(NUMERAL, str(key))]
    found = _look_up(graph, numbers, {number: levels.slot(number) for number in spelt}, found)
    return graph.op("Where", graph.op("IsNaN", numbers), levels.slot(None), found)


def _by_meaning(graph: Graph, numbers: str, levels: Levels, otherwise: str) -> str:
    is_small = graph.op("Less", graph.op("Abs", numbers), float(ROUNDED_BELOW))
    rounded = graph.cast(graph.cast(numbers, np.float32), np.float64)
    slots = {key: slot for key, slot in levels.respelt.items() if isinstance(key, float)}
    return _look_up(graph, graph.op("Where", is_small, rounded, numbers), slots, otherwise)


def _look_up(graph: Graph, numbers: str, slots: dict[float, int], otherwise: str) -> str:
    for number, slot in slots.items():
        otherwise = graph.op("Where", graph.op("Equal", numbers, number), slot, otherwise)
    return otherwise
