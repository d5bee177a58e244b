"""Read-only copies of JSON-like values."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .._portable import Portable


class FrozenMap(Portable, Mapping[Any, Any]):
    """A hashable, picklable mapping that cannot be changed."""

    def __init__(self, items: Mapping[Any, Any] | None = None) -> None:
        self._items = {key: freeze(value) for key, value in (items or {}).items()}

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


def freeze(value: Any) -> Any:
    if isinstance(value, float | int | str | np.generic):  # first, as a tally holds thousands
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, Mapping):
        return value if isinstance(value, FrozenMap) else FrozenMap(value)
    if isinstance(value, list | tuple):
        return tuple(freeze(item) for item in value)
    return value


def freeze_fields(record: Any) -> None:
    """Replace each field of a frozen dataclass by its read-only copy."""
    for name, value in vars(record).items():
        object.__setattr__(record, name, freeze(value))
