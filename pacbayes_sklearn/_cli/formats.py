"""A file of any format as batches of rows, in which no case is dropped and no cell is shifted.

In CSV and its kin, pyarrow splits the cells. Here the header is found, and each line checked.
"""

import csv
import gzip
import hashlib
import io
import json
import lzma
import re
import shutil
import sys
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from .._data.cells import NUMERAL
from .._extras import needs_extra
from . import InputError, table
from .table import Batch, Table, Wanted, as_arrow, as_numpy, as_text, bare, matching, text_array

_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": partial(pa.input_stream, compression="bz2"),
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": partial(pa.input_stream, compression="zstd"),
}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def read_table(path: Path, wanted: Wanted, encoding: str | None, decimal: str) -> tuple[str, Table]:
    """The input's SHA-256, and its rows."""
    try:
        with ExitStack() as files:
            sha256, batches = _open(path, wanted, encoding, decimal, files)
            return sha256, Table(batches, wanted)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text ({error}). Save it as CSV UTF-8, or name "
            "its encoding: --encoding cp1252 suits most files from Windows."
        ) from None
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged, or is no table ({error}).") from None


def _open(
    path: Path, wanted: Wanted, encoding: str | None, decimal: str, files: ExitStack
) -> tuple[str, Iterator[Batch]]:
    if path.is_dir():
        return _folder(path)

    def copied(stream: IO[bytes]) -> IO[bytes]:
        copy = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        return copy

    file: Any = sys.stdin.buffer if str(path) == "-" else files.enter_context(path.open("rb"))
    file = file if path.is_file() and str(path) != "-" else copied(file)
    sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    file.seek(0)
    for signature, unpack in _UNPACKERS.items():
        file = copied(unpack(file)) if file.peek().startswith(signature) else file
    if file.peek().startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(file)
        if "xl/workbook.xml" in archive.namelist():
            return sha256, _workbook(file, wanted, decimal)
        names = [name for name in archive.namelist() if not re.search("^__MACOSX/|/$", name)]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Unpack the one with the cases.")
        file = copied(archive.open(names[0]))
    if file.peek().startswith(b"PAR1"):
        return sha256, _parquet(file, "row {:,}", {})
    text = io.TextIOWrapper(file, encoding or json.detect_encoding(file.peek()))
    is_json = re.match(r'\s*(\[\s*)?\{\s*"', text.read(1000))
    text.seek(0)
    return sha256, _json_lines(text, decimal) if is_json else csv_batches(text, wanted, decimal)


def _parquet(file: Path | IO[bytes], place: str, partition: dict[str, str]) -> Iterator[Batch]:
    """A column is read only when it is asked for. `partition` holds those of a folder's name."""
    from pyarrow import parquet

    source = parquet.ParquetFile(file)
    stored = source.schema_arrow.names
    header = [*stored, *(name for name in partition if name not in stored)]

    def column(group: int, n_rows: int, i: int) -> pa.Array:
        if i >= len(stored):
            return text_array([partition[header[i]]] * n_rows)
        if pa.types.is_nested(source.schema_arrow.types[i]):
            raise InputError(f"Column {header[i]!r} holds lists or objects. Give one value a row.")
        return pa.concat_arrays(source.read_row_group(group, [header[i]]).column(0).chunks)

    first = 1
    for group in range(source.num_row_groups):
        if n_rows := source.metadata.row_group(group).num_rows:
            yield Batch(header, partial(column, group, n_rows), range(first, first + n_rows), place)
        first += n_rows


def _folder(folder: Path) -> tuple[str, Iterator[Batch]]:
    """Its digest is that of a line for each file, as ``sha256sum`` prints it."""
    if (folder / "_delta_log").exists():
        raise InputError(f"{folder} is a Delta table, which keeps deleted rows. Export it first.")
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))
    listing, parts = hashlib.sha256(), []
    for name in names:
        if re.search(r"(^|/)[._][^=/]*(/|$)", name):  # such as _SUCCESS and _temporary/
            continue
        if (folder / name).is_dir():
            if (folder / name).is_symlink():
                raise InputError(f"{folder / name} is a link. Copy its files into the folder.")
            continue
        with (folder / name).open("rb") as file:
            if file.read(4) != b"PAR1":
                raise InputError(f"{folder / name} is not Parquet. A folder must hold only that.")
            file.seek(0)
            listing.update(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {name}\n".encode())
        pairs = re.findall(r"([^/=]+)=([^/]*)/", name.replace("__HIVE_DEFAULT_PARTITION__", ""))
        place = "row {:,} of " + name.replace("{", "{{").replace("}", "}}")
        parts.append(_parquet(folder / name, place, {unquote(k): unquote(v) for k, v in pairs}))
    return listing.hexdigest(), chain(*parts)


def _cell_text(value: object, decimal: str) -> str:
    """A typed cell as text. The number 1.125 gets another zero, so that it is not ambiguous."""
    if isinstance(value, float):
        text = repr(value) + "0" * bool(re.match(table.AMBIGUOUS_NUMBER, repr(value)))
        return "" if value != value else text.replace(".", decimal)
    return "" if value is None else str(value)


def _json_lines(text: IO[str], decimal: str) -> Iterator[Batch]:
    """pyarrow's reader would refuse a key that holds both 4 and "four", as answers often do."""

    def column(rows: list[dict[str, object]], i: int) -> pa.Array:
        return text_array([_cell_text(row.get(header[i]), decimal) for row in rows])

    header, number = list[str](), 0
    while lines := text.readlines(BATCH_SIZE):
        rows: dict[int, Any] = {}
        for line in lines:
            number += 1
            try:
                if line.strip():
                    rows[number] = json.loads(line) | {}
            except (ValueError, TypeError):
                raise InputError(
                    f"Line {number:,} is not one JSON object. JSON Lines has a whole object on "
                    'each line, such as {"label": 1, "prediction": 0}.'
                ) from None
        header = header or list(dict.fromkeys(chain(*rows.values())))
        if rows:
            yield Batch(header, partial(column, list(rows.values())), list(rows), "line {:,}")


def _workbook(file: IO[bytes], wanted: Wanted, decimal: str) -> Iterator[Batch]:
    """The sheet that has the wanted columns, read as CSV with one line for each row."""
    with needs_extra("xlsx"):
        import openpyxl

    sheets, n_found = dict[str, io.StringIO](), {}
    with warnings.catch_warnings(action="ignore"):  # about styles and other decoration
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs record too few rows
            rows, text = list(sheet.values), sheets.setdefault(sheet.title, io.StringIO())
            width = max(map(len, rows), default=0)
            writer = csv.writer(text, delimiter=";", lineterminator="\n")
            for row in rows:
                cells = [" ".join(_cell_text(value, decimal).splitlines()) for value in row]
                writer.writerow(cells + [""] * (width - len(cells)))
            text.seek(0)
            n_found[sheet.title] = find_header(text.readlines(BATCH_SIZE), wanted, ";")[0]
            text.seek(0)
    best = [title for title in sheets if n_found[title] == max(n_found.values())]
    if len(best) > 1 and n_found[best[0]]:
        raise InputError(f"The sheets {best} all have these columns. Put the cases on one sheet.")
    return csv_batches(sheets[best[0]], wanted, ",", "row")


BATCH_SIZE = 2**21  # characters
_SEPARATORS = {".": ",;\t|", ",": ";\t|,"}  # for each decimal mark; the first wins a tie
_QUOTED_NUMBER = r'"-?\d+\.\d{3}"'  # where numbers are quoted, commas may be decimal marks too
_MAX_TITLE_LINES = 100
_MAX_ROW_SIZE = 2**26  # characters in a row of several lines
_MOST_CLASSES = 20  # a column of numbers with more values holds quantities
_ANSWERS = "label", "prediction", "scores", "loss", "decided"


def _row_at(lines: Sequence[str], start: int, separator: str) -> tuple[list[str], int]:
    """The cells of the row that starts at this index, and the index after it."""
    csv.field_size_limit(_MAX_ROW_SIZE)
    reader = csv.reader(lines[start : start + 20], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])], start + reader.line_num


def find_header(lines: Sequence[str], wanted: Wanted, separators: str) -> tuple[int, str, int]:
    """How many wanted columns the best header names, its separator, and its line's index."""
    ranks = {}
    for separator in separators:
        for start in range(min(len(lines), _MAX_TITLE_LINES)):
            cells, end = _row_at(lines, start, separator)
            n_named = sum(bool(table.matches(cells, *pair)) for pair in wanted.items())
            ranks[n_named, separator, start] = n_named, min(sum(map(bool, cells)), 2), -end, start
    return max(ranks, key=ranks.__getitem__, default=(0, ",", 0))


def csv_batches(text: IO[str], wanted: Wanted, decimal: str, unit: str = "line") -> Iterator[Batch]:
    """The rows below the header, less the empty ones."""

    def refuse(numbers: Sequence[int] | NDArray[np.intp], problem: str) -> None:
        if len(numbers):
            raise InputError(f"{unit.capitalize()} {min(numbers):,} {problem}")

    top = [line.lstrip("\ufeff") for line in islice(text, 2 * _MAX_TITLE_LINES)]
    _, separator, start = find_header(top, wanted, _SEPARATORS[decimal])
    header, end = _row_at(top, start, separator)
    while header and not header[-1]:
        header.pop()
    if not header:
        raise InputError("The file is empty.")
    found = table.positions(header, wanted)
    answers = [i for option, i in found.items() if option in _ANSWERS]
    is_single = sum(map(bool, header)) == 1
    # The rows may end in separators that the header lacks, or the other way round.
    first_row = next(filter(any, (_row_at(top, i, separator)[0] for i in range(end, len(top)))), [])
    width = max(len(header), len(first_row))

    # A block ends with a whole line. If that is inside quotes, its row starts the next block.
    block, first, title, is_last = "".join(top[end:]), end + 1, top[:start], False
    while not is_last:
        more = text.read(max(BATCH_SIZE, len(block)))
        block, is_last = block + more + text.readline(), len(more) < BATCH_SIZE
        if not (block := block.removesuffix("\n\n") if is_last and is_single else block):
            return
        rows, numbers, heights, misfits, last = _split(block, first, separator, width)
        refuse(
            [number for number, text in misfits.items() if text.strip(f" \t{separator}")]
            + [*numbers[~_all_match(rows, range(len(header), width), [""])]],
            f"has too few or too many cells for the header's {len(header)}. Name every column, "
            f"give each row a cell for each, and quote the cells that hold {separator!r}.",
        )
        is_empty = _all_match(rows, range(width), [""])
        refuse(
            [*numbers[is_empty], *misfits] if is_single else [],
            "is empty, and in a file of one column that may be a case with no value. Fill it in, "
            "or delete it if it is no case.",
        )
        for row in np.flatnonzero(_all_match(rows, range(len(header)), header) & ~is_empty):
            if {bare(cells[row].as_py()) for cells in rows.columns} >= {*map(bare, header)}:
                cure = "Delete it, and see that the columns below it keep the first one's order."
                refuse([numbers[row]], f"repeats the header. {cure}")
        lines = block.split("\n") if '"' in block else []
        has_commas = separator == "," and not is_single and not re.search(_QUOTED_NUMBER, block)
        block = "\n".join(lines[last - first :])
        is_unclosed = bool(block) and (is_last or len(block) > _MAX_ROW_SIZE)
        refuse([last] * is_unclosed, "is not valid CSV: a quotation mark in it is never closed.")
        if title or (heights > 1).any():
            is_row = _row_test(rows, answers, separator, len(header))
            refuse(
                [i for i, line in enumerate(title, 1) if is_row(line)],
                "looks like a row, but is above the header. Move the header up.",
            )
            spans = zip(numbers[heights > 1] - first, heights[heights > 1], strict=True)
            refuse(
                [
                    first + i
                    for i, n in spans
                    if sum(map(is_row, own := lines[i : i + n])) > 1
                    or (n > 2 and width > 1 and {s.count(separator) for s in own} == {width - 1})
                ],
                "has a quotation mark that opens a cell of what look like other rows. Remove the "
                "stray marks. If it is one cell, save the file as Parquet or JSON Lines.",
            )
        if not is_empty.all():
            rows = rows.take(as_arrow(np.flatnonzero(~is_empty))) if is_empty.any() else rows
            yield Batch(header, rows.column, numbers[~is_empty], unit + " {:,}", has_commas)
        first, title = last, []


def _split(
    block: str, first: int, separator: str, width: int
) -> tuple[pa.RecordBatch, NDArray[np.intp], NDArray[np.intp], dict[int, str], int]:
    """Split text that starts with line `first`, and give the rows that have `width` cells.

    Also give the number of each row's line, how many lines each takes, the text of the other rows
    by their lines, and the line after the last row that is complete.
    """
    misfits: dict[int, str] = {}

    def note(row: arrow_csv.InvalidRow) -> str:
        misfits[row.number - 1] = row.text
        return "skip"

    if ' "' in block:  # pyarrow would take a quotation mark after a space for text
        block = re.sub(f'[{separator}] +(?="(?!"[^{separator}\n]))', separator, block)
    # An empty line comes first, so that there is a row; and last, where an open quote takes it in.
    content, names = f"\n{block.removesuffix(chr(10))}\n\n".encode(), list(map(str, range(width)))
    cells = arrow_csv.read_csv(
        pa.BufferReader(content),
        arrow_csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=note,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    heights = np.ones(len(cells) + len(misfits), dtype=np.intp)
    fits, last = np.delete(np.arange(len(heights)), list(misfits)), len(heights) - 1
    if len(heights) < content.count(b"\n"):
        heights[fits] += sum(as_numpy(pc.count_substring(own, "\n")) for own in cells.columns)
    numbers, fits = first - 1 + np.cumsum(heights) - heights, fits[(fits > 0) & (fits < last)]
    rows = cells.combine_chunks().to_batches()[0].slice(1, len(fits))
    others = {numbers[row]: text for row, text in misfits.items() if row < last}
    return rows, numbers[fits], heights[fits], others, numbers[last]


def _all_match(rows: pa.RecordBatch, columns: range, words: Sequence[str]) -> NDArray[np.bool_]:
    """Which rows hold one of the words in each of these columns."""
    pattern = f'^[\\s\ufeff\xa0"]*({"|".join(map(re.escape, words))})[\\s"]*$'
    found = np.ones(len(rows), dtype=bool)
    for i in columns:
        if found.any():
            found &= matching(rows.column(i), pattern)
    return found


def _row_test(
    rows: pa.RecordBatch, answers: Sequence[int], separator: str, width: int
) -> Callable[[str], bool]:
    """A test of whether a line has cells like those of `rows` in the columns of answers."""
    values = {i: as_text(rows.column(i)).unique().to_pylist() for i in answers}
    known, most_classes = set(chain(*values.values())), np.clip(len(rows) / 2, 2, _MOST_CLASSES)

    def is_like(cell: str, i: int) -> bool:
        is_number = bool(re.fullmatch(NUMERAL, cell.replace(",", ".")))
        return cell in known or (is_number and len(values[i]) > most_classes)

    def is_row(line: str) -> bool:
        cells = [cell.strip().strip('"') for cell in line.split(separator)]
        is_filled = len(cells) >= width and any(cells[i] for i in answers)
        return is_filled and all(is_like(cells[i], i) for i in answers)

    return is_row
