"""The public `Verdict`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from ..._certificate import html, sentences, serialization
from ..._certificate.core import Certificate
from ..._portable import Portable
from ...exceptions import CertificateVerificationError
from .line import FAIL, PASS, UNDECIDED, Line, shares_of_delta
from .page import verdict_page

FORMAT = "pacbayes_sklearn.verdict"


@dataclass(frozen=True, repr=False)
class Verdict(Portable):
    """Whether a model meets its :class:`Requirements`. Only a pass is true in an ``if``.

    If any requirement is unmet, the probability of "pass" is at most `delta`. So is that of
    "fail" if all are met. Printing a verdict gives its :meth:`summary`.

    Attributes
    ----------
    outcome : {"pass", "fail", "undecided"}
        "pass" if every line is proved to be met, and "fail" if any is proved not to be.
    lines : tuple
        One for each requirement; ``verdict["recall"]`` finds one by name. A line has its own
        ``outcome`` and ``more_rows``, and a ``name``, ``limit``, ``observed`` value, proved
        ``bound``, ``n_samples`` and ``certificate``.
    more_rows : int or None
        If undecided, about how many more rows would settle it, were they to look like those so
        far. None if that cannot be told, or takes over ten million.
    certificates : tuple of Certificate
        Those of the lines. They hold one by one, not together.
    purpose, data : str
        The descriptions that were given with the requirements.
    delta, n_candidates, record, assumptions, caveats, leaked_steps
        As in a :class:`Certificate`. With leaked steps, nothing passes.
    """

    lines: tuple[Line, ...]
    purpose: str = ""
    data: str = ""

    @classmethod
    def _of(
        cls, findings: Sequence[tuple[Certificate, float, int]], purpose: str, data: str
    ) -> Verdict:
        """From each line's certificate, limit and number of rows."""
        return cls(tuple(Line(*own, n_lines=len(findings)) for own in findings), purpose, data)

    @property
    def outcome(self) -> str:
        if any(line.outcome == FAIL for line in self.lines):
            return FAIL
        return PASS if self.lines and all(self.lines) else UNDECIDED

    def __bool__(self) -> bool:
        return self.outcome == PASS

    __iter__ = None  # or Python would iterate with __getitem__

    def __getitem__(self, name: Any) -> Line:
        key, lines = getattr(name, "key", name), self.lines
        found = [line for line in lines if line.name == key]
        found = found or [line for line in lines if line.certificate.target == key]
        if len(found) != 1:
            raise KeyError(
                f"{key!r} must name exactly one of {[line.name for line in lines]}. Or pick from "
                "verdict.lines."
            )
        return found[0]

    @property
    def more_rows(self) -> int | None:
        if self.outcome != UNDECIDED:
            return None
        to_fail = [line.more_rows for line in self.lines if line._looks_unmet]
        if to_fail:
            return min(filter(None, to_fail), default=None)
        to_pass = [line.more_rows for line in self.lines if not line]
        return max(filter(None, to_pass)) if all(to_pass) else None

    @property
    def certificates(self) -> tuple[Certificate, ...]:
        return tuple(line.certificate for line in self.lines)

    @property
    def delta(self) -> float:
        return self.certificates[0].delta

    @property
    def n_candidates(self) -> int:
        return self.certificates[0].n_candidates

    @property
    def record(self) -> Mapping[str, Any]:
        return self.certificates[0].record

    def _gathered(self, name: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item for c in self.certificates for item in getattr(c, name)))

    @property
    def assumptions(self) -> tuple[str, ...]:
        return self._gathered("assumptions")

    @property
    def caveats(self) -> tuple[str, ...]:
        return self._gathered("caveats")

    @property
    def _limitations(self) -> tuple[Any, ...]:
        return self._gathered("limitations")

    @property
    def leaked_steps(self) -> tuple[str, ...]:
        return self._gathered("leaked_steps")

    @property
    def headline(self) -> str:
        """What the outcome means."""
        if steps := ", ".join(map(repr, self.leaked_steps)):
            return f"NOT GUARANTEED, because {steps} saw the test rows, so nothing can pass."
        risk = f"at most {Decimal(repr(self.delta)).scaleb(2):f}% of the time"
        if self.outcome == PASS:
            return f"Every requirement is proved. A model that misses any passes {risk}."
        if self.outcome == FAIL:
            return f"A requirement is proved to be missed. A model that meets all fails {risk}."
        more = f" About {self.more_rows:,} more rows may settle it." if self.more_rows else ""
        return f"These rows prove neither that all requirements are met nor that one is not.{more}"

    @property
    def notes(self) -> tuple[str, ...]:
        """How to read the lines."""
        confidence = ((1 - Decimal(repr(self.delta))) * 100).normalize()
        notes = [
            f"Each proved bound holds by itself, not jointly, with probability {confidence:f}%."
        ]
        if self.certificates[0].method == "sequential":
            notes.append("Each line stopped once it was settled, so only its limit is proved.")
        elif self.outcome == UNDECIDED:
            notes.append("A second check is a second try, to be counted in n_candidates.")
        return tuple(notes)

    def _words(self) -> tuple[str, sentences.Facts, Any]:
        rows = [(line.outcome, f"{line.requirement}. {line._findings()}") for line in self.lines]
        rows += [row for row in (("Purpose", self.purpose), ("Data", self.data)) if row[1]]
        lists: Any = {n: self._gathered(n) for n in ("assumptions", "limitations", "leaked_steps")}
        context = replace(self.certificates[0], **lists, baseline_error=None)
        headline = f"{self.outcome.upper()}. {self.headline}"
        return headline, [*rows, ("Note", " ".join(self.notes))], context

    def summary(self) -> str:
        """Say in plain text what was required, seen and proved."""
        return sentences.as_text(*self._words())

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return html.notebook(*self._words())

    def to_html(self) -> str:
        """The report for a validator to sign: one page, which needs no other file."""
        return verdict_page(self)

    def verify(self) -> bool:
        """Verify each certificate, and that they fit their limits and each other."""
        terms = {(c.delta, c.n_candidates, c.unit) for c in self.certificates if c.verify()}
        try:
            is_stochastic = any(c.predictor == "stochastic" for c in self.certificates)
            shares = shares_of_delta([line._metric for line in self.lines], is_stochastic)
            for line, share in zip(self.lines, shares, strict=True):
                if line.certificate.statement_share > share:
                    raise ValueError(f"the line on {line.name!r} spends too much of delta.")
                tested = getattr(line.certificate.evidence, "risk_limit", line._risk_limit)
                if tested != line._risk_limit or line.certificate.subgroup is not None:
                    raise ValueError(f"the evidence on {line.name!r} is for another requirement.")
                if line.n_lines != len(self.lines) or line.n_rows < line.n_samples:
                    raise ValueError(f"the line on {line.name!r} is from another test.")
            if len(terms) != 1:
                raise ValueError("it needs certificates, all issued on the same terms.")
        except ValueError as error:
            raise CertificateVerificationError(f"The verdict is unusable: {error}") from error
        return True

    def _body(self) -> dict[str, Any]:
        first = self.certificates[0]
        lines = [
            {"outcome": line.outcome, "direction": line.direction, "limit": line.limit}
            | {"n_rows": line.n_rows}
            | {"certificate": serialization.write(line.certificate, first if i else None)}
            for i, line in enumerate(self.lines)
        ]
        return {"outcome": self.outcome, "purpose": self.purpose, "data": self.data, "lines": lines}

    def to_json(self) -> str:
        """Write the verdict and its evidence as JSON, with a format version and a checksum."""
        return serialization.dumps(FORMAT, self._body())

    @classmethod
    def from_json(cls, text: str | bytes) -> Verdict:
        """Read a verdict written by :meth:`to_json`, and work its outcome out again.

        Raises
        ------
        ValueError
            If the text is malformed or in a newer format; its subclass
            `CertificateVerificationError` if it was edited.
        """
        with serialization.loads(text, FORMAT) as (body, version):
            stored = serialization.from_plain(_Stored, body, "verdict")
            findings: list[tuple[Certificate, float, int]] = []
            for i, line in enumerate(stored.lines):
                outer = findings[0][0] if findings else None
                read = serialization.read(
                    Certificate, line.certificate, version, outer, f"line {i}"
                )
                findings.append((read, line.limit, line.n_rows))
        verdict = cls._of(findings, stored.purpose, stored.data)
        verdict.verify()
        stated, found = (
            [own.outcome, *((line.direction, line.outcome) for line in own.lines)]
            for own in (stored, verdict)
        )
        if stated != found:
            raise CertificateVerificationError(
                f"The verdict states {stated}, but its evidence gives {found}. Get a fresh copy."
            )
        return verdict


@dataclass(frozen=True)
class _StoredLine:
    outcome: str
    direction: str
    limit: float
    n_rows: int
    certificate: Any


@dataclass(frozen=True)
class _Stored:
    outcome: str
    purpose: str
    data: str
    lines: tuple[_StoredLine, ...]
