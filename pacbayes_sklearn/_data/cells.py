"""What a single cell means: nothing, a number or a piece of text."""

import datetime as dt
import math
import os
import re
import unicodedata
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

Cell = float | str | None

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
MISSING_WORDS = frozenset(["", "?", "-", ".", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"])
NUMERAL = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"  # as any program reads one
_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|(?a:inf|infinity))", re.IGNORECASE)
_WORDY = re.compile(r"[a-dghj-mo-su-xz_]")  # not in "e" or "infinity"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_SPACED = re.compile(r"[+-]?[1-9]\d{0,2}([ \u00a0\u202f']\d{3})+([.,]\d*)?")
_WITH_UNIT = re.compile(r"[$€£¥<>~]?\s?[+-]?\d[\d.,]*\s?[^\d\s]{0,6}")
_YEAR_FIRST = re.compile(r"(\d{4})[-/](\d\d)(?:[-/](\d\d)(.*))?")
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_TIMELIKE = re.compile(r"\d{4}[-/]\d\d|-?\d+(:| day)|P-?\d+D")
_ISO_DURATION = re.compile(r"P(-?\d+)D(?:T(\d+)H(\d+)M(\d+(?:\.\d+)?)S)?")
_DAYS = re.compile(r"(-?\d+) days?")
_LAST_SECOND = 2.6e11  # just after the year 9999
TIME_UNITS = (1e3, 1e6, 1e9)  # in a second
_SWAP = str.maketrans(",.", ".,")


def is_missing(value: object) -> bool:
    """True for None, NaN, NaT and pandas' NA."""
    return value is None or type(value).__name__ == "NAType" or np.any(value != value) == np.True_


def read_cell(value: Any) -> Cell:
    """Strip text, and turn numbers, booleans, dates and durations (in seconds) into floats."""
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, bytes):
        return read_cell(value.decode(errors="backslashreplace"))
    if isinstance(value, float):  # the common case, and far quicker than what follows
        return None if math.isnan(value) else float(value)
    if isinstance(value, int | np.int64):
        return float(value)
    if is_missing(value):
        return None
    if isinstance(value, np.datetime64):
        value = value - np.datetime64(0, "s")
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    if isinstance(value, Real | Decimal | np.bool_):
        return float(value)
    if isinstance(value, dt.date):
        moment = value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time())
        value = (moment if moment.tzinfo else moment.replace(tzinfo=dt.UTC)) - _EPOCH
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    if isinstance(value, dt.time):
        return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    if type(value).__name__ == "Period":
        return read_cell(value.to_timestamp())
    if type(value).__name__ in ("Interval", "UUID", "Picture") or isinstance(value, os.PathLike):
        return str(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def as_number(cell: Cell, decimal: str = ".") -> float | None:
    """The number or ISO date in a cell: NaN if it is marked missing, None if it is other text."""
    if not isinstance(cell, str):
        return np.nan if cell is None else cell
    if decimal == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    if (word := cell.lower()) in MISSING_WORDS:
        return np.nan
    if word in ("true", "false"):
        return float(word == "true")
    if _ISO_DATE.match(cell):
        try:
            return as_number(read_cell(dt.datetime.fromisoformat(cell)))
        except ValueError:
            return None
    if _WORDY.search(word):  # it has letters that no number has, as an ID does
        return None
    text = cell.replace("\u2212", "-")
    if _SPACED.fullmatch(text):
        text = re.sub(r"[^\d.,+-]", "", text)
    if decimal == ",":
        text = text.translate(_SWAP)
    if _GROUPED.fullmatch(text):
        text = text.replace(",", "")
    return float(text) if _PLAIN.fullmatch(text) else None


def as_quantity(cell: Cell, decimal: str = ".") -> float | None:
    """Like `as_number`, but times, durations, months and dates with slashes count, in seconds."""
    if (number := as_number(cell, decimal)) is not None or not _TIMELIKE.match(text := str(cell)):
        return number
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day, rest = match.groups()
        return as_number(f"{year}-{month}-{day or '01'}{rest or ''}")
    if match := _CLOCK.fullmatch(text) or _ISO_DURATION.fullmatch(text) or _DAYS.fullmatch(text):
        parts = zip(match.groups(), (86400, 3600, 60, 1), strict=False)
        return sum(float(part or 0) * seconds for part, seconds in parts)
    return None


def meaning(cell: Cell) -> Cell:
    """What all spellings of a value share: its number, its plain lower-case text, or None."""
    number = as_quantity(cell)
    if number is not None and math.isnan(number):
        return None
    if number is None or (isinstance(cell, str) and cell.isdigit() and number >= 2**53):
        return " ".join(unicodedata.normalize("NFKC", str(cell)).casefold().split())
    return number


def needs_parsing(cell: Cell) -> bool:
    """Whether a cell is a number that is spelt otherwise than as a `NUMERAL`, true or false."""
    if not isinstance(cell, str) or re.fullmatch(NUMERAL, cell) or cell.isalpha():
        return False
    return (number := as_number(cell)) is not None and not math.isnan(number)


def is_number(value: object) -> bool:
    """Whether a value, as it came in the table, is a number or a boolean of ordinary size."""
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    return isinstance(value, int | float) and abs(value) < 2**63


def is_date(value: object) -> bool:
    """Whether a value, as it came in the table, is a date or is spelt as an ISO date."""
    if isinstance(value, str):
        return _ISO_DATE.match(value.strip()) is not None
    return isinstance(value, dt.date | np.datetime64) or type(value).__name__ == "Period"


def utc_offset(date: object) -> float | None:
    """The seconds by which a date's time zone is ahead of UTC, if it has one."""
    try:
        offset = dt.datetime.fromisoformat(str(date).strip()).utcoffset()
    except ValueError:
        return None
    return None if offset is None else offset.total_seconds()


def is_time(value: object) -> bool:
    """Whether a value is a date, a time of day or a duration."""
    return is_date(value) or isinstance(value, dt.time | dt.timedelta | np.timedelta64)


def epoch_seconds(dates: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert timestamps after 1978 to seconds, from seconds, milli-, micro- or nanoseconds."""
    unit = np.ones_like(dates)
    for finer in TIME_UNITS:
        unit[dates > _LAST_SECOND * finer / 1000] = finer
    return dates / unit


def looks_numeric(cell: Cell) -> bool:
    """Whether a cell is a number, perhaps with a currency or a unit."""
    return _WITH_UNIT.fullmatch(cell) is not None if isinstance(cell, str) else cell is not None


def as_category(cell: Cell) -> str:
    """A cell as a category name. 1, 1.0 and "1" are one category; missing is another."""
    return cell if isinstance(cell, str) else "" if cell is None else repr(cell).removesuffix(".0")


def for_numpy(data: Any) -> Any:
    """The same values, in a form that NumPy reads correctly if they are torch's or pyarrow's."""
    if hasattr(getattr(data, "type", None), "index_type"):  # it would fill in the missing ones
        return data.cast(data.type.value_type)
    if not hasattr(data, "detach"):
        return data
    data = data.detach().cpu().to_dense()
    is_narrow = data.is_floating_point() and data.itemsize < 4  # NumPy lacks most of those types
    return (data.float() if is_narrow else data).numpy()
