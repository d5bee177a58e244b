"""Which cells of a file are the same label. What is in doubt is asked, or recorded as a caveat."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data.cells import meaning
from .._data.spellings import Names, value_of
from .._data.validation import MAX_CLASSES
from .sheet import Column

_FRACTION = re.compile(r"[+-]?\d*([.,]\d+|([.,]\d*)?e-\d+)%?", re.IGNORECASE)


def _as_read(cell: str) -> str:
    """A cell without the differences that can have no meaning, as between TRUE and true."""
    return cell.lower() if cell.lower() in ("true", "false") else unicodedata.normalize("NFC", cell)


class Labels:
    """The labels that some columns share, each named as the first of them spells it.

    `spellings` says whether Yes and yes in one column are the "same" label, or "distinct".
    """

    def __init__(self, columns: Sequence[Column], spellings: str | None) -> None:
        self._exact = spellings == "distinct"
        self._names: dict[str, str] = {}
        self.caveats: list[str] = []
        for column in columns:
            own: dict[str, str] = {}
            for cell in dict.fromkeys(column.cells):
                key = self._key(cell)
                other, name = own.setdefault(key, cell), self._names.setdefault(key, cell)
                if spellings is None and _as_read(other) != _as_read(cell):
                    raise ValueError(
                        f"{column.where(cell)}, and also {other!r:.60}. Say whether such pairs "
                        "mean one thing, with --spellings same or --spellings distinct."
                    )
                if value_of(_as_read(name)) != value_of(_as_read(cell)):
                    self.caveats.append(f"{cell!r} in the file was read as {name!r}.")
                elif cell == other == name and meaning(cell) is None:
                    self.caveats.append(f"{cell!r} was read as a value, not as a missing one.")
        self.names = sorted(self._names.values())

    def admit_second(self, positive: str | None) -> None:
        """A file with one label may lack the positive class, which is a class all the same."""
        if positive is None and [value_of(name) for name in self.names] in (["0"], ["-1"]):
            positive = "true" if self.names[0].lower() == "false" else "1"
        if positive and len(self.names) == 1 and self._key(positive) not in self._names:
            self._names[self._key(positive)] = positive
            self.names = sorted(self._names.values())
            self.caveats.append(f"The class {positive!r} is nowhere in the file.")

    def _key(self, cell: str) -> str:
        return cell if self._exact else value_of(_as_read(cell)).casefold()

    def codes(self, column: Column) -> NDArray[np.intp]:
        """Each cell's index among `names`."""
        index = {self._key(name): i for i, name in enumerate(self.names)}
        code_of = {cell: index[self._key(cell)] for cell in set(column.cells)}
        return np.array([code_of[cell] for cell in column.cells])

    def of(self, column: Column) -> NDArray[Any]:
        return np.array(self.names)[self.codes(column)]

    def named(self, text: str, option: str) -> str:
        """The label that an option refers to."""
        if (name := self._names.get(self._key(text.strip()))) is None:
            raise ValueError(f"{option} names {text!r}, but the labels are {self.names!r:.200}.")
        return name

    def check_predictions(self, true: Column, predicted: Column) -> None:
        """Refuse predictions that are evidently not written in the terms of the true labels."""
        real = {self._key(cell): cell for cell in dict.fromkeys(true.cells)}
        answers = {self._key(cell): cell for cell in dict.fromkeys(predicted.cells)}
        strays = [cell for key, cell in answers.items() if key not in real]
        known = Names(real.values())
        for cell in strays:
            if _FRACTION.fullmatch(value_of(cell)):
                raise ValueError(
                    f"{predicted.where(cell)}, which looks like a score or a quantity. Give the "
                    "predicted label, or put each row's loss in a column and pass --loss."
                )
            if not self._exact and (near := known.lookalike(cell)) is not None:
                raise ValueError(
                    f"{predicted.where(cell)}, and column {true.name!r} holds {near!r}. Spell them "
                    "alike if they are one label, or else pass --spellings distinct."
                )
        if len(strays) == len(answers):
            raise ValueError(
                f"{predicted.where(strays[0])}, and no prediction is among the true labels "
                f"{sorted(real.values())!r:.200}. Write both columns in the same terms."
            )
        if len(self.names) > MAX_CLASSES:
            raise ValueError(
                f"There are {len(self.names):,} different labels; the limit is {MAX_CLASSES:,}. "
                "For a quantity, put each row's loss in a column and pass --loss."
            )
        if strays:
            self.caveats.append(f"Some predictions are never a true label: {strays!r:.200}.")
        if unused := [cell for key, cell in real.items() if key not in answers]:
            self.caveats.append(f"Some true labels are never predicted: {unused!r:.200}.")
