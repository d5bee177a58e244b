"""An exported file's raw columns: its inputs, their encoding, and the check against the model.

``preprocessor="auto"`` is rounded to float32 wherever `TableEncoder` rounds. A model keeps no rows
to check with, so they are made up from what it knows of each column.
"""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import is_regressor

from .._data import tables
from .._data.cells import MISSING_WORDS, NUMERAL, as_category
from .._data.copies import fitted_model, is_certified, parts
from .._data.encoder import NativeCategories, TableEncoder
from .._data.tables import FLAG_SIZE, ROUNDED_BELOW, Levels
from .._estimators.base import CertifiedEstimator
from .._fit.sklearn_learner import library_of
from .._guards.changed_columns import Categories
from .._guards.changed_model import learnt_numbers
from ..bounds._numerics import Floats
from .graph import Features, Graph, NotExportable, TreeInput, Values, load, refused_on_failure

_METHODS = "predict", "predict_proba", "decides"  # in the order of the file's outputs
_PROBABILITY_TOLERANCE = 1e-3  # the default network can magnify float32's rounding to about 1e-5
_NUMBER_TOLERANCE = 1e-5  # relative, for a regressor that computes in float32
_BATCH_ROWS = 4096  # of X, checked at a time
_MOST_ROWS, _LEAST_ROWS, _CELLS = 400, 32, 2**16  # in each made-up table
_ODD_SHARE = 0.2  # of the cells of a made-up table that are missing or respelt
_CURE = "Use parts that export faithfully, which the manual's page on deploying lists."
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
        rows = rows.toarray() if sparse.issparse(rows) else rows
        if len(inputs[0].shape) > 1:
            feed = {inputs[0].name: np.asarray(rows, dtype=np.float64)}
        else:
            pairs = zip(inputs, tables.columns(rows), strict=True)
            feed = {values.name: _cells(values, column)[:, None] for values, column in pairs}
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
    levels, fitted = _common_cells(reader), fitted_model(reader)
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
    if fitted.profile and fitted.profile.has_gaps.any():
        as_at_fit = np.where(is_missing & fitted.profile.has_gaps, np.nan, draw())
        yield "missing values where fit saw some", table(as_at_fit)
    if levels and "xgboost" not in boosters:  # it refuses some unseen levels, and misreads others
        yield "unseen levels", table(draw(), lambda c: "unseen" if isinstance(c, str) else -12.75)
        yield "other spellings", table(draw(), _respelt)
    if not _own_encoder(reader):
        # The model's own numbers, and the next float above each, are where rounding matters most.
        learnt = learnt_numbers([fitted.preprocessing.steps, fitted.predictor])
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
