"""The report that a validator files: one HTML page, for a reader with no statistics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..metrics._derived import innermost
from . import one_or_many
from .core import Certificate
from .html import render


def report(certificates: Sequence[Certificate], verdict: Any = None, file: Any = None) -> str:
    """The report of a `verdict`, or else of `certificates`. `file` is a `VerifiedFile`."""
    template = "certificate.html" if verdict is None else "verdict.html"
    helpers = {"one_or_many": one_or_many, "innermost": innermost}
    return render(template, members=certificates, verdict=verdict, file=file, **helpers)
