"""Which cells of a file are the same label. What is in doubt is asked, or recorded as a caveat."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from .._certify.columns import _is_gap_word
from .._data.cells import meaning
from .._data.spellings import Names, value_of
from .._data.validation import MAX_CLASSES
from .table import Table

_FRACTION = re.compile(r"[+-]?\d*([.,]\d+|([.,]\d*)?e-\d+)%?", re.IGNORECASE)


class Column:
    def __init__(self, table: Table, option: str, decimal: str | None) -> None:
        self._table, self._option, self.name = table, option, table.names[option]
        self.values, self.array = table.codes(option, decimal)

    def where(self, cell: str) -> str:
        return self._table.holds(self._option, cell, self.array == self.values.index(cell))


def _as_read(cell: str) -> str:
    """A cell without the differences that can have no meaning, as between TRUE and true."""
    return cell.lower() if cell.lower() in ("true", "false") else unicodedata.normalize("NFC", cell)


def gaps_in(columns: Iterable[Column]) -> set[str]:
    """The cells that stand for no value: the empty one, and words such as NA."""
    return {cell for column in columns for cell in (*column.values, "") if _is_gap_word(cell)}


class Labels:
    """The labels that some columns share, each named as the first of them spells it.

    `spellings` says whether Yes and yes in one column are the "same" label, or "distinct".
    `gaps` are cells that are no label. The `declared` labels need not occur in the columns.
    """

    def __init__(
        self,
        columns: Iterable[Column],
        spellings: str | None,
        gaps: Collection[str] = (),
        declared: Collection[str] = (),
    ) -> None:
        self._exact, self._gaps = spellings == "distinct", gaps
        self._names: dict[str, str] = {}
        self.caveats: list[str] = []
        for column in columns:
            own: dict[str, str] = {}
            for cell in self._distinct(column):
                key = self._key(cell)
                other, name = own.setdefault(key, cell), self._names.setdefault(key, cell)
                if spellings is None and _as_read(other) != _as_read(cell):
                    raise ValueError(
                        f"{column.where(cell)}, and also {other!r:.60}. Say whether such pairs "
                        "mean one thing, with --spellings same or --spellings distinct."
                    )
                if value_of(_as_read(name)) != value_of(_as_read(cell)):
                    self.caveats.append(f"{cell!r} in the file was read as {name!r}.")
                elif cell == other == name and meaning(cell) is None and cell not in declared:
                    self.caveats.append(f"{cell!r} was read as a value, not as a missing one.")
        for name in declared:
            self._names.setdefault(self._key(name), name)
        self.names = sorted(self._names.values())

    def _distinct(self, column: Column) -> list[str]:
        return [cell for cell in column.values if cell not in self._gaps]

    def _key(self, cell: str) -> str:
        return cell if self._exact else value_of(_as_read(cell)).casefold()

    def of(self, column: Column, blanks_gaps: bool = False) -> Any:
        """Each cell's label. A gap stays as it was written, or becomes None."""
        names = {cell: self._names[self._key(cell)] for cell in self._distinct(column)}
        cells = [names.get(cell, None if blanks_gaps else cell) for cell in (*column.values, "")]
        return np.array(cells, dtype=object)[column.array]

    def named(self, label: Any, by: str) -> str:
        """The label that an option or a metric refers to."""
        if (name := self._names.get(self._key(str(label).strip()))) is None:
            raise ValueError(
                f"{by} names {label!r}, but the labels are {self.names!r:.200}. "
                "If it is a class too, list them all in classes=."
            )
        return name

    def positive(self, given: Any, true: Column | None) -> str | None:
        """The positive class, which is 1 or true unless `given`. A file may lack it."""
        if given is None:
            names = self._distinct(true) if true else []
            names = names or self.names
            values = {value_of(name) for name in names}
            if not values or not (values <= {"0", "1"} or values <= {"-1", "1"}):
                return None
            spelt = (name for name in self.names if value_of(name) == "1")
            given = next(spelt, "true" if names[0].lower() == "false" else "1")
            if len(self._names) > 1 and self._key(given) not in self._names:
                return None
        key = self._key(str(given).strip())
        if len(self._names) < 2 and key not in self._names:
            self._names[key] = str(given)
            self.caveats.append(f"The class {given!r} is nowhere in the file.")
        return self.named(given, "pos_label=")

    def check_predictions(self, true: Column, predicted: Column) -> list[str]:
        """Refuse predictions that are not in the terms of the true labels, or give caveats."""
        real = {self._key(cell): cell for cell in self._distinct(true)}
        answers = {self._key(cell): cell for cell in self._distinct(predicted)}
        strays = [cell for key, cell in answers.items() if key not in real]
        known = Names(real.values())
        for cell in strays:
            if _FRACTION.fullmatch(value_of(cell)):
                raise ValueError(
                    f"{predicted.where(cell)}, which looks like a score or a quantity. Give the "
                    "predicted label, or ask for a metric of scores or quantities, such as "
                    "roc_auc or absolute_error."
                )
            if not self._exact and (near := known.lookalike(cell)) is not None:
                raise ValueError(
                    f"{predicted.where(cell)}, and column {true.name!r} holds {near!r}. Spell them "
                    "alike if they are one label, or else pass --spellings distinct."
                )
        if real and strays and len(strays) == len(answers):
            raise ValueError(
                f"{predicted.where(strays[0])}, and no prediction is among the true labels "
                f"{sorted(real.values())!r:.200}. Write both columns in the same terms."
            )
        if len(self._names) > MAX_CLASSES:
            raise ValueError(
                f"There are {len(self._names):,} different labels; the limit is {MAX_CLASSES:,}. "
                "For a quantity, ask for a metric such as absolute_error."
            )
        unused = [cell for key, cell in real.items() if key not in answers]
        return [f"Some true labels are never predicted: {unused!r:.200}."] if unused else []
