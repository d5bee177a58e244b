"""Certificates that share one delta, and so hold together."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from numbers import Real
from typing import Any

from .._evidence.base import HoldOut
from .._evidence.frozen import FrozenMap
from .._extras import needs_extra
from ..exceptions import CertificateVerificationError
from ..metrics._names import as_metric
from . import sentences, serialization
from .core import Certificate
from .display import MetricsDisplay, notebook, plot_table


class CertificateTable(FrozenMap):
    """Certificates by metric and subgroup. With probability 1 - delta, all of them are true.

    If they were issued with ``joint=False``, that holds for each by itself.

    ``table["recall"]`` is a :class:`Certificate`, and so is ``table["recall", "Female"]`` for a
    subgroup. Printing the table gives its claims, and :meth:`summary` adds their assumptions.

    Parameters
    ----------
    certificates : sequence of Certificate
        Those of one call to :func:`certify_metrics`, or of one fit.
    """

    def __init__(self, certificates: Sequence[Certificate]) -> None:
        keys = (
            c._metric.key if c.subgroup is None else (c._metric.key, c.subgroup)
            for c in certificates
        )
        super().__init__(dict(zip(keys, certificates, strict=True)))
        if len(self) < max(len(certificates), 1):
            raise ValueError("A table needs certificates, each with a name of its own.")

    def __getitem__(self, key: Any) -> Certificate:
        if isinstance(key, tuple) and len(key) > 1:
            name, *values = key
            values = list(values[0]) if isinstance(values[0], tuple) else values
            subgroups = [", ".join(texts) for texts in product(*map(_spellings, values))]
            keys: list[Any] = [(own, text) for own in self._keys_for(name) for text in subgroups]
        else:
            keys = self._keys_for(key)
        for own in keys:
            if own in self._items:
                return self._items[own]
        raise KeyError(f"{key!r} is not among this table's certificates: {list(self)[:20]}.")

    def _keys_for(self, metric: Any) -> list[Any]:
        """A metric's key. "gap" stands for "gap(recall)" if the table has no other gap."""
        name = getattr(metric, "key", metric)
        names = {key[0] if isinstance(key, tuple) else key: c for key, c in self._items.items()}
        others = [own for own, c in names.items() if own.startswith(f"{name}(") or c.target == name]
        with suppress(ValueError):  # it may be written as the metric was asked for
            others = others or [as_metric(name).key]
        return [name, *others] if len(others) == 1 else [name]

    @property
    def _first(self) -> Certificate:
        return next(iter(self.values()))

    def verify(self) -> bool:
        """Verify each certificate, and that their shares add up to at most one delta."""
        terms = {(c.delta, c.n_candidates, c.unit, c.joint) for c in self.values() if c.verify()}
        if len(terms) > 1 or sum(c.statement_share * c.joint for c in self.values()) > 1 + 1e-9:
            raise CertificateVerificationError(
                "These certificates were not issued together, so they do not share one delta."
            )
        return True

    def _words(self) -> tuple[str, sentences.Facts]:
        first = next((c for c in self.values() if c._is_void), self._first)
        if len(self) == 1:
            rows = [("Observed", sentences.observed(first)), *sentences.remarks(first)]
            return sentences.sentence(first), rows
        what = "all these statements about the model hold together"
        if not first.joint:
            what = "each of these statements about the model holds by itself, not jointly,"
        rows = [
            (sentences.subject(c), f"{sentences.limit(c)} (observed {sentences.observed(c)})")
            for c in self.values()
        ]
        rows += dict.fromkeys(row for c in self.values() for row in sentences.remarks(c))
        return sentences.guarantee(first, f"{what} on {sentences.cases(first)}"), rows

    def summary(self) -> str:
        """Say in plain text what is guaranteed, on what evidence and assumptions."""
        (headline, rows), first = self._words(), self._first
        rows.append(sentences.methods(self.values()))
        return sentences.as_text(headline, rows, first.caveats, first.assumptions)

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each certificate.

        ``lower`` and ``upper`` are the ends of its interval. ``n_samples`` rows or groups count for
        it, and for a plain rate, ``count`` of them have what it measures.
        """
        with needs_extra("examples"):
            import pandas as pd
        return pd.DataFrame(
            {
                "metric": key[0] if isinstance(key, tuple) else key,
                "subgroup": key[1] if isinstance(key, tuple) else None,
                "direction": "between" if c.two_sided else sentences.direction(c._metric),
                "bound": c.bound,
                "observed": c.observed,
                "lower": c.interval[0],
                "upper": c.interval[1],
                "count": _count(c),
                "n_samples": c.n_samples,
                **({"clipped_at": clip} if (clip := sentences.clipped_at(c)) else {}),
            }
            for key, c in self.items()
        ).astype({"count": "Int64"})

    def plot(self, ax: Any = None) -> MetricsDisplay:
        """Draw a forest plot of the limits, or a calibration's bins, on `ax` if given."""
        return plot_table(list(self.values()), ax)

    def to_json(self) -> str:
        """Write the table as JSON, with a format version and a checksum."""
        first, *others = self.values()
        bodies = [serialization.write(first), *(serialization.write(c, first) for c in others)]
        return serialization.dumps(serialization.TABLE, {"certificates": bodies})

    @classmethod
    def from_json(cls, text: str | bytes) -> "CertificateTable":
        """Read and verify a table written by :meth:`to_json`, as ``Certificate.from_json`` does."""
        with serialization.loads(text, serialization.TABLE) as (body, version):
            if list(body) != ["certificates"] or not isinstance(body["certificates"], list):
                raise ValueError('Malformed table: it must hold one list, "certificates".')
            read = serialization.read_all(Certificate, body["certificates"], version, "certificate")
        for certificate in read:  # first, since a key is read from a certificate's metric
            certificate.verify()
        table = cls(read)
        table.verify()
        return table

    def __repr__(self) -> str:
        return sentences.as_text(*self._words(), self._first.caveats)

    def _repr_html_(self) -> str:
        return notebook(*self._words(), self._first)


def _count(c: Certificate) -> int | None:
    """The numerator of a plain rate: the errors for an error rate, and the hits for a recall."""
    if not isinstance(c.evidence, HoldOut) or c.target == "f1" or not c._metric.is_rate:
        return None
    return c.n_samples - c.evidence.n_errors if c._metric.higher_is_better else c.evidence.n_errors


def _spellings(subgroup: Any) -> list[str]:
    """The texts under which a subgroup may be kept."""
    if isinstance(subgroup, Real) and float(subgroup).is_integer():
        return [str(value) for value in (subgroup, int(float(subgroup)), float(subgroup))]
    return [str(subgroup), f"{subgroup} 00:00:00"]


Certified = Certificate | CertificateTable


def read_certified(text: str | bytes) -> Certified:
    """Read and verify whichever of the two `text` holds."""
    is_table = serialization.format_of(text) == serialization.TABLE
    return CertificateTable.from_json(text) if is_table else Certificate.from_json(text)


def members_of(certified: Certified) -> list[Certificate]:
    return list(certified.values()) if isinstance(certified, CertificateTable) else [certified]
