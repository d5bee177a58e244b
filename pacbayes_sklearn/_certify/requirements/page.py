"""The report of a verdict: the one page that a validator files."""

from __future__ import annotations

import math
from typing import Any

from ..._certificate import one_or_many, sentences
from ..._certificate.html import render

_REACH = 0.92  # of the way from the limit to the picture's edge, for the furthest value


def verdict_page(verdict: Any, file: Any = None) -> str:
    """`file` is where it was read from, as the command line's `VerifiedFile`."""
    return render(
        "verdict.html",
        verdict=verdict,
        file=file,
        why_void=one_or_many.why_void(verdict.certificates),
        lines=[(line, _places(line)) for line in verdict.lines],
        method=sentences.methods(verdict.certificates)[1],
    )


def _places(line: Any) -> dict[str, float | None]:
    """Where a line's values are drawn, from 0 at the left to 100. The limit is always at 50."""
    no_end = math.inf if line.direction == "at least" else -math.inf
    opposite = no_end if line.opposite is None else line.opposite
    values = {"bound": line.bound, "opposite": opposite, "observed": line.observed}
    offsets = {name: value - line.limit for name, value in values.items() if value is not None}
    furthest = max(map(abs, filter(math.isfinite, offsets.values())), default=0) or 1
    places = {
        name: round(min(max(50 + 50 * _REACH * offset / furthest, 0), 100), 2)
        for name, offset in offsets.items()
    }
    return {"observed": None, **places}
