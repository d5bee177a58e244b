"""A file of any format as batches of rows, in which no case is dropped and no cell is shifted."""

from __future__ import annotations

import bz2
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
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from .._extras import needs_extra
from . import InputError
from .delimited import BATCH_SIZE, csv_batches, find_header
from .table import AMBIGUOUS_NUMBER, Batch, Table, Wanted, text_array

_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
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
        if (folder / name).is_dir() or re.search(r"(^|/)[._][^=]*$", name):  # such as _SUCCESS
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
        text = repr(value) + "0" * bool(re.match(AMBIGUOUS_NUMBER, repr(value)))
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
