"""The public `Verdict`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from ..._certificate import html, one_or_many, page, sentences, serialization
from ..._certificate.core import Certificate
from ..._certificate.table import CertificateTable
from ..._portable import Portable
from ...exceptions import CertificateVerificationError
from ...metrics._names import as_metric
from .result import FAIL, PASS, UNDECIDED, RequirementResult, shares_of_delta

FORMAT = "pacbayes_sklearn.verdict"


@dataclass(frozen=True, repr=False)
class Verdict(Portable):
    """Whether a model meets its :class:`Requirements`. Only a pass is true in an ``if``.

    If any requirement is unmet, the probability of "pass" is at most `delta`. So is that of
    "fail" if all are met. Printing a verdict gives its outcome and findings, and
    :meth:`summary` adds the assumptions.

    Attributes
    ----------
    outcome : {"pass", "fail", "undecided"}
        "pass" if every line is proved to be met, and "fail" if any is proved not to be. While
        the rows raise a doubt that was not accepted, it is "undecided".
    lines : tuple
        One for each requirement; ``verdict["recall"]`` finds one by name. A line has its own
        ``outcome`` and ``more_rows``, and a ``name``, ``limit``, ``observed`` value, proved
        ``bound``, ``n_samples`` and ``certificate``.
    more_rows : int or None
        If undecided, about how many more rows would settle it, were they to look like those so
        far. None if that cannot be told, or takes over ten million.
    certificates : tuple of Certificate
        Those of the lines. They hold one by one, not together.
    accepted : tuple of str
        The doubts that the requirements accepted beforehand.
    purpose, data : str
        The descriptions that were given with the requirements.
    delta, n_candidates, record, assumptions, caveats, leaked_steps
        As in a :class:`Certificate`. With leaked steps, nothing passes.
    """

    lines: tuple[RequirementResult, ...]
    purpose: str = ""
    data: str = ""

    @classmethod
    def _of(
        cls,
        findings: Sequence[tuple[Certificate, float, int]],
        purpose: str,
        data: str,
        accepted: Sequence[str],
    ) -> Verdict:
        """From each line's certificate, limit and number of rows."""
        lines = (RequirementResult(*own, len(findings), tuple(accepted)) for own in findings)
        return cls(tuple(lines), purpose, data)

    @property
    def outcome(self) -> str:
        if any(line.outcome == FAIL for line in self.lines):
            return FAIL
        return PASS if self.lines and all(self.lines) else UNDECIDED

    def __bool__(self) -> bool:
        return self.outcome == PASS

    __iter__ = None  # or Python would iterate with __getitem__

    def __getitem__(self, name: Any) -> RequirementResult:
        key, lines = getattr(name, "key", name), self.lines
        found = [line for line in lines if line.name == key]
        found = found or [line for line in lines if line.certificate.target == key]
        with suppress(ValueError):  # it may be written as the requirement was
            found = found or [line for line in lines if line.name == as_metric(key).key]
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
    def accepted(self) -> tuple[str, ...]:
        return self.lines[0].accepted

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
        if reason := one_or_many.why_void(self.certificates):
            return f"NOT GUARANTEED, because {reason}, so nothing can pass."
        if doubts := list(dict.fromkeys(name for line in self.lines for name in line._doubts)):
            return (
                "These rows raise a doubt about an assumption, so they prove nothing yet. Remove "
                f"its cause (see the caveats), or if you know it to be harmless, write "
                f"accept={doubts} in the requirements."
            )
        risk = f"at most {Decimal(repr(self.delta)).scaleb(2):f}% of the time"
        if self.outcome == PASS:
            return f"Every requirement is proved. A model that misses any passes {risk}."
        if self.outcome == FAIL:
            return f"A requirement is proved to be missed. A model that meets all fails {risk}."
        return "These rows prove neither that all requirements are met nor that one is not."

    @property
    def notes(self) -> tuple[str, ...]:
        """How to read the lines."""
        confidence = sentences.confidence(self.delta)
        notes = [f"Each proved bound holds by itself, not jointly, with probability {confidence}."]
        if self.certificates[0].method == "sequential":
            notes.append("Each line stopped once it was settled, so only its limit is proved.")
        elif self.outcome == UNDECIDED:
            notes.append(
                "Checking again with rows added makes a false pass likelier. To look more than "
                "once, test in batches with Requirements.start, or fix the number of looks as "
                "n_candidates before the first."
            )
        return tuple(notes)

    def _words(self) -> tuple[str, sentences.Facts]:
        rows = [(line.outcome, f"{line.requirement}. {line._findings()}") for line in self.lines]
        rows += [("Purpose", self.purpose)] * bool(self.purpose)
        rows += [("Accepted", ", ".join(self.accepted))] * bool(self.accepted)
        rows += [("Note", note) for note in self.notes[1:] if self.outcome == UNDECIDED]
        return f"{self.outcome.upper()}. {self.headline}", rows

    def summary(self) -> str:
        """Say in plain text what was required, seen and proved, and on what assumptions."""
        headline, rows = self._words()
        rows += [("Note", note) for note in self.notes if ("Note", note) not in rows]
        rows += [("Data", self.data)] * bool(self.data)
        rows += dict.fromkeys(row for c in self.certificates for row in sentences.remarks(c))
        rows.append(sentences.methods(self.certificates))
        return sentences.as_text(headline, rows, self.caveats, self.assumptions)

    def __repr__(self) -> str:
        return sentences.as_text(*self._words(), self.caveats)

    def _repr_html_(self) -> str:
        lists: Any = {n: self._gathered(n) for n in ("assumptions", "limitations", "leaked_steps")}
        context = replace(self.certificates[0], **lists, baseline_error=None)
        return html.notebook(*self._words(), context)

    def to_html(self) -> str:
        """The report for a validator to sign, and the tables behind it. It needs no other file."""
        return page.report(self.certificates, self)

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
                is_alike = (line.n_lines, line.accepted) == (len(self.lines), self.accepted)
                if not is_alike or line.n_rows < line.n_samples:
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
        stated = {name: getattr(self, name) for name in ("outcome", "purpose", "data", "accepted")}
        return {**stated, "lines": lines}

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
        verdict = cls._of(findings, stored.purpose, stored.data, stored.accepted)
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


def from_any_json(text: str | bytes) -> Certificate | CertificateTable | Verdict:
    """Read and verify whichever of the three `text` holds."""
    is_verdict = serialization.format_of(text) == FORMAT
    return Verdict.from_json(text) if is_verdict else one_or_many.from_json(text)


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
    accepted: tuple[str, ...] = ()
