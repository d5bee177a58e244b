"""A certificate or a table of them, for the tools that take both."""

from __future__ import annotations

from collections.abc import Iterable

from . import sentences, serialization
from .core import Certificate
from .statement import Statement
from .table import CertificateTable

Certified = Certificate | CertificateTable


def from_json(text: str | bytes) -> Certified:
    """Read and verify whichever of the two `text` holds."""
    is_table = serialization.format_of(text) == serialization.TABLE
    return CertificateTable.from_json(text) if is_table else Certificate.from_json(text)


def members(certified: Certified) -> list[Certificate]:
    return list(certified.values()) if isinstance(certified, CertificateTable) else [certified]


def full_claim(c: Statement) -> str:
    return f"{sentences.subject(c)} is {sentences.limit(c)}"


def is_trivial(c: Statement) -> bool:
    """Whether the bound is the worst that the metric can be, and so true of any model."""
    return c.risk_bound >= c._metric.loss_range[1]


def why_void(certificates: Iterable[Statement]) -> str | None:
    """Why nothing is guaranteed, if that is so of any of them."""
    return next((sentences.why_void(c) for c in certificates if c._is_void), None)
