"""Labels that have been through a file, where 1 may have become 1.0, "1" or TRUE."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from .cells import as_number, is_date

_WHOLE = re.compile(r"(-?[1-9][0-9]*|0)(\.0+)?")
_SCIENTIFIC = re.compile(r"-?[0-9](\.[0-9]+)?[eE]\+0[0-9]")  # as numpy.savetxt writes
_SPECIAL = {"true": "1", "false": "0", "-0.0": "0", "-0": "0"}


def value_of(label: Any) -> str:
    """What the spellings of a whole number or truth value share. A code such as 007 is text."""
    text = str(label).strip()
    text = str(float(text)) if _SCIENTIFIC.fullmatch(text) else text
    whole = _WHOLE.fullmatch(text.removeprefix("+"))
    return whole[1] if whole else _SPECIAL.get(text.lower(), text)


def _loosely(label: Any) -> str:
    return value_of(label).casefold().lstrip("0")


def group_key(group: Any) -> Any:
    """What the forms of an ID share, such as 7 and "007", or a date and its text."""
    text = str(group).strip()
    return (is_date(text) and as_number(text)) or _loosely(text)


class Names:
    """Labels as they were recorded, in text."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_value: dict[str, list[str]] = {}
        self._alike: dict[str, str] = {}
        for name in names:
            self._by_value.setdefault(value_of(name), []).append(name)
            self._alike[_loosely(name)] = name

    def match(self, label: Any) -> str | None:
        """The name that spells `label`, or else the only one with its value."""
        same = self._by_value.get(value_of(label), [])
        return str(label) if str(label) in same else same[0] if len(same) == 1 else None

    def lookalike(self, label: Any) -> str | None:
        """A name that has the value of `label` but for letter case or leading zeros."""
        return self._alike.get(_loosely(label))
