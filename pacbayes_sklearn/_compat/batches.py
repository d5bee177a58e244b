"""How tests in batches and monitors of format 3 remembered a batch."""

import hashlib
from typing import Any

from numpy.typing import NDArray


def format_3_digest(columns: list[NDArray[Any]]) -> str:
    text = repr([column.tolist() for column in columns if column.ndim == 1])
    return hashlib.sha256(text.encode()).hexdigest()[:16]
