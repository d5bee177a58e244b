"""What stored encoders need in order to give the outputs that they gave."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data.levels import Levels


def upgraded_table_encoder(stored: dict[str, Any]) -> dict[str, Any]:
    """The state of a `TableEncoder` of format 1 or 2, in today's format."""
    state = {"text": "auto", **stored}
    if "decimal_marks_" not in state:  # it was never fitted
        return state
    if "one_hot_" in state:  # format 1 kept two of scikit-learn's transformers
        indicator, one_hot = state.pop("indicator_"), state.pop("one_hot_")
        by_number = state.pop("levels_by_number_")
        categorical = [j for j, mark in enumerate(state["decimal_marks_"]) if mark is None]
        state["times_"] = {}
        state["flagged_"] = indicator.features_ if indicator else np.empty(0, dtype=np.intp)
        state["levels_"] = {}
        for i, j in enumerate(categorical):
            rare = one_hot.infrequent_categories_[i]
            pooled = set() if rare is None else set(rare)
            kept = [name for name in one_hot.categories_[i] if name not in pooled]
            state["levels_"][j] = Levels.named(kept, pooled, by_number.get(j, {}))
    text = dict.fromkeys(state["levels_"], "")
    return {"text_": text, "free_text_": {}, "vectors_from_": None, **state}


def eight_bits(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Read an image as format 3 did: as bytes, with floats to 255 if any is above 1."""
    white = 1 if values.dtype.kind in "bf" and values.max() <= 1 else 255
    white = 65535 if values.dtype == np.uint16 else white
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values must lie in 0 to {white}")
    return np.rint(values * (255 / white)).astype(np.uint8)
