"""Certificates that share one delta, and so hold together."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from numbers import Real
from typing import Any

from .._evidence.frozen import FrozenMap
from ..exceptions import CertificateVerificationError
from . import sentences, serialization
from .core import Certificate
from .html import notebook
from .table_display import MetricsDisplay, plot_table


class CertificateTable(FrozenMap):
    """Certificates by metric and subgroup. With probability 1 - delta, all of them are true.

    ``table["recall"]`` is a :class:`Certificate`, and so is ``table["recall", "Female"]`` for a
    subgroup. Printing the table gives its :meth:`summary`.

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
        names = {key[0] if isinstance(key, tuple) else key for key in self}
        longer = [own for own in names if own.startswith(f"{name}(")]
        return [name, *longer] if len(longer) == 1 else [name]

    @property
    def _first(self) -> Certificate:
        return next(iter(self.values()))

    def verify(self) -> bool:
        """Verify each certificate, and that their shares add up to at most one delta."""
        terms = {(c.delta, c.n_candidates, c.unit) for c in self.values() if c.verify()}
        if len(terms) > 1 or sum(c.statement_share for c in self.values()) > 1 + 1e-9:
            raise CertificateVerificationError(
                "These certificates were not issued together, so they do not share one delta."
            )
        return True

    def _words(self) -> tuple[str, sentences.Facts, Certificate]:
        first = next((c for c in self.values() if c.leaked_steps), self._first)
        what = f"all these statements about the model hold together on {sentences.cases(first)}"
        rows = [
            (
                sentences.subject(c),
                f"{sentences.limit(c)} (observed {sentences.observed(c)})",
            )
            for c in self.values()
        ]
        rows += dict.fromkeys(row for c in self.values() for row in sentences.remarks(c))
        return sentences.guarantee(first, what), [*rows, sentences.methods(self.values())], first

    def summary(self) -> str:
        """Say in plain text what is guaranteed, on what evidence and assumptions."""
        return sentences.as_text(*self._words())

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each certificate."""
        try:
            import pandas as pd
        except ImportError as error:
            raise ImportError('to_frame needs pandas, from the "examples" extra.') from error
        return pd.DataFrame(
            {
                "metric": key[0] if isinstance(key, tuple) else key,
                "subgroup": key[1] if isinstance(key, tuple) else None,
                "direction": "at least" if c._metric.higher_is_better else "at most",
                "bound": c.bound,
                "observed": c.observed,
                "n_samples": c.n_samples,
                **({"clipped_at": clip} if (clip := sentences.clipped_at(c)) else {}),
            }
            for key, c in self.items()
        )

    def plot(self, ax: Any = None) -> MetricsDisplay:
        """Draw each bound beside the observed value, or a calibration's bins, on `ax` if given."""
        return plot_table(list(self.values()), ax)

    def to_json(self) -> str:
        """Write the table as JSON, with a format version and a checksum."""
        first, *others = self.values()
        bodies = [serialization.write(first), *(serialization.write(c, first) for c in others)]
        return serialization.dumps(serialization.TABLE, {"certificates": bodies})

    @classmethod
    def from_json(cls, text: str | bytes) -> CertificateTable:
        """Read and verify a table written by :meth:`to_json`, as ``Certificate.from_json`` does."""
        read: list[Certificate] = []
        with serialization.loads(text, serialization.TABLE) as (body, version):
            if list(body) != ["certificates"] or not isinstance(body["certificates"], list):
                raise ValueError('Malformed table: it must hold one list, "certificates".')
            for i, item in enumerate(body["certificates"]):
                outer = read[0] if read else None
                read.append(
                    serialization.read(Certificate, item, version, outer, f"certificate {i}")
                )
        for certificate in read:  # first, since a key is read from a certificate's metric
            certificate.verify()
        table = cls(read)
        table.verify()
        return table

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return notebook(*self._words())


def _spellings(subgroup: Any) -> list[str]:
    """The texts under which a subgroup may be kept."""
    if isinstance(subgroup, Real) and float(subgroup).is_integer():
        return [str(value) for value in (subgroup, int(float(subgroup)), float(subgroup))]
    return [str(subgroup), f"{subgroup} 00:00:00"]
