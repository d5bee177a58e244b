"""How an encoder that was stored in format 3 read images, so that it keeps its vectors."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def eight_bits(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Floats ran to 255 in an image that had one above 1, and every image became bytes."""
    white = 1 if values.dtype.kind in "bf" and values.max() <= 1 else 255
    white = 65535 if values.dtype == np.uint16 else white
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values must lie in 0 to {white}")
    return np.rint(values * (255 / white)).astype(np.uint8)
