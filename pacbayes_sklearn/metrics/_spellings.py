"""When two labels are the same one, though a file or a person spelt them differently."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

_WHOLE = re.compile(r"(-?[1-9][0-9]*|0)(\.0+)?")
_SCIENTIFIC = re.compile(r"-?[0-9](\.[0-9]+)?[eE]\+0[0-9]")  # as numpy.savetxt writes
_SPECIAL = {"true": "1", "false": "0", "-0.0": "0", "-0": "0"}
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))


def tidy(label: Any) -> Any:
    """A label without the differences that nobody can see, such as stray or no-break spaces."""
    if not isinstance(label, str):
        return label
    return " ".join(unicodedata.normalize("NFC", label.translate(_INVISIBLE)).split())


def value_of(label: Any) -> str:
    """What the spellings of a whole number or truth value share. A code such as 007 is text."""
    text = str(label).strip()
    text = str(float(text)) if _SCIENTIFIC.fullmatch(text) else text
    whole = _WHOLE.fullmatch(text.removeprefix("+"))
    return whole[1] if whole else _SPECIAL.get(text.lower(), text)


def meaning(label: Any) -> str:
    """What all spellings of a label share: 1, 1.0, "1" and "TRUE" have one, as do Yes and yes."""
    return value_of(tidy(label)).casefold()


def spelling(label: Any) -> str:
    """What tells two spellings apart, such as Yes from yes, or "1" from "1.0"."""
    if not isinstance(label, str):
        return value_of(label)
    text = tidy(label)
    return text.lower() if text.lower() in ("true", "false") else text


class Names:
    """Finds a label in a list: by its spelling or, failing that, by its meaning."""

    def __init__(self, names: Iterable[Any] = (), *, exact: bool = False) -> None:
        self.names: list[Any] = []
        self._exact = exact
        self._by_text: dict[str, int] = {}
        self._by_meaning: dict[str, int | None] = {}
        for name in names:
            self.append(name)

    def append(self, name: Any) -> int:
        position, key = len(self.names), meaning(name)
        self.names.append(name)
        self._by_text.setdefault(spelling(name), position)
        self._by_text[str(name)] = position
        self._by_meaning[key] = None if key in self._by_meaning else position
        return position

    def find(self, label: Any) -> int | None:
        """Its position; None if it is not there, or could be either of two."""
        position = self._by_text.get(str(label), self._by_text.get(spelling(label)))
        if position is not None or self._exact:
            return position
        return self._by_meaning.get(meaning(label))

    def include(self, label: Any) -> int:
        """Its position, after adding it if it is new."""
        position = self.find(label)
        return self.append(tidy(label)) if position is None else position
