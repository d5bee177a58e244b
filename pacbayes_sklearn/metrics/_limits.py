"""Noticing a limit that was declared for every row, but read from the rows at hand."""

from __future__ import annotations

import math

import numpy as np

from .._evidence.caveats import Caveat
from ._sample import Array

_MANY_TIES = 5  # so many rows at a limit show that it is a real one
_FEW_VALUES = 12  # as on a rating scale, whose ends are real too


def limit_read_from_rows(name: str, limits: tuple[float, ...], values: Array) -> list[Caveat]:
    """A caveat if a limit is the very extreme of `values`, and neither round nor often reached."""
    if len(np.unique(values)) <= _FEW_VALUES:
        return []
    for limit in limits:
        is_round = limit == float(f"{limit:.1g}")
        is_extreme = any(math.isclose(limit, v, rel_tol=1e-6) for v in (values.min(), values.max()))
        if is_extreme and not is_round and np.isclose(values, limit, 1e-6, 0).sum() < _MANY_TIES:
            caveat = (
                f"The limit {limit:g} in {name} is the most extreme value in these rows, so it was "
                "probably read from them. A later row can pass it, and the certificate is then too "
                "small. Declare limits that no row can ever pass."
            )
            return [Caveat("limit_from_rows", caveat)]
    return []
