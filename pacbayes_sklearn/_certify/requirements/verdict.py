"""The public `Verdict`, and what it says about each requirement."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from functools import cached_property
from operator import attrgetter
from typing import Any

from scipy import special

from ..._certificate import display, sentences, serialization
from ..._certificate.core import Certificate
from ..._certificate.table import CertificateTable, read_certified
from ..._evidence.base import HoldOut
from ..._evidence.bounded_mean import Sequential
from ..._evidence.caveats import DOUBT
from ..._portable import Portable
from ...bounds import _planning
from ...bounds._numerics import first
from ...exceptions import CertificateVerificationError
from ...metrics._base import Metric
from ...metrics._derived import innermost
from ...metrics._names import as_metric
from ...metrics._scores import Calibration, TopPrecision

PASS, FAIL, UNDECIDED = "pass", "fail", "undecided"
FORMAT = "pacbayes_sklearn.verdict"
Finding = tuple[Certificate, float, int]


def risk_limit(metric: Metric, limit: float) -> float:
    """The largest mean loss at which `metric` meets `limit`."""
    met, unmet = metric.loss_range
    best, worst = metric.from_risk(met), metric.from_risk(unmet)
    if not min(best, worst) < limit < max(best, worst):
        hint = " Write 90% as 0.9." if metric.is_rate and limit > 1 else ""
        raise ValueError(
            f"The limit on {metric.key!r} must lie strictly between {min(best, worst):g} and "
            f"{max(best, worst):g}; got {limit:g}.{hint} No test can prove perfection, and every "
            "model meets the other extreme."
        )
    if metric.from_risk(limit) == limit and not metric.higher_is_better:
        return limit
    sign = -1 if metric.higher_is_better else 1
    while met < (middle := (met + unmet) / 2) < unmet:
        is_met = sign * metric.from_risk(middle) <= sign * limit
        met, unmet = (middle, unmet) if is_met else (met, middle)
    return met


def shares_of_delta(metrics: Sequence[Metric], is_stochastic: bool) -> list[float]:
    """The share of delta at which each line must be proved.

    A line that is unmet whatever the rows passes by its own bound's failure alone, so it needs no
    split. Lines whose truth depends on the rows, through a posterior or the scores, share one.
    """
    on_rows = Calibration | TopPrecision
    depends = [is_stochastic or isinstance(innermost(m), on_rows) for m in metrics]
    return [1 / sum(depends) if own else 1.0 for own in depends]


@dataclass(frozen=True, repr=False)
class RequirementResult:
    """One requirement of a :class:`Verdict`, which describes its attributes."""

    certificate: Certificate
    limit: float
    n_rows: int  # that were tested, whether or not they count for this metric
    n_lines: int  # that share delta when one of them is declared to fail
    accepted: tuple[str, ...] = ()  # the doubts that the requirements accepted beforehand

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # nothing cached

    @cached_property
    def outcome(self) -> str:
        if self._doubts:
            return UNDECIDED
        if self.certificate.risk_bound <= self._risk_limit:
            return UNDECIDED if self.certificate._is_void or self._without_rows else PASS
        return FAIL if self._floor > self._risk_limit else UNDECIDED

    @property
    def _doubts(self) -> list[str]:
        """The names of those that were raised, and not accepted."""
        raised = (c.name for c in self.certificate.limitations if c.kind == DOUBT)
        return [name for name in dict.fromkeys(raised) if name not in self.accepted]

    @property
    def _without_rows(self) -> list[str]:
        return self._metric._without_rows(self.certificate.evidence)

    def __bool__(self) -> bool:
        return self.outcome == PASS

    name = property(attrgetter("_metric.key"))
    bound = property(attrgetter("certificate.bound"))
    observed = property(attrgetter("certificate.observed"))
    n_samples = property(attrgetter("certificate.n_samples"))

    @property
    def direction(self) -> str:
        return sentences.direction(self._metric)

    @property
    def opposite(self) -> float | None:
        """The best that the metric can truly be. These hold together for all lines."""
        return self._metric.from_risk(self._floor) if math.isfinite(self._floor) else None

    @cached_property
    def _metric(self) -> Metric:
        return self.certificate._metric

    @cached_property
    def _risk_limit(self) -> float:
        return risk_limit(self._metric, self.limit)

    @property
    def _delta_to_fail(self) -> float:
        return self.certificate.delta / self.certificate.n_candidates / self.n_lines

    @cached_property
    def _floor(self) -> float:
        return self.certificate._floor(self._delta_to_fail)

    @property
    def _looks_unmet(self) -> bool:
        seen = self.certificate.empirical_risk
        return seen is not None and seen > self._risk_limit

    @cached_property
    def more_rows(self) -> int | None:
        c = self.certificate
        is_blocked = c._is_void or self._doubts or self._without_rows
        if self.outcome != UNDECIDED or is_blocked or c.empirical_risk is None:
            return None
        total = first(lambda n: self._is_settled(n / self.n_rows), _planning.MOST_ROWS, self.n_rows)
        if total is None:
            return None
        more = total - self.n_rows
        step = 10 ** max(len(str(more)) - 2, 0)  # two significant digits
        return -(-more // step) * step

    def _is_settled(self, scale: float) -> bool:
        """Whether `scale` times the rows would settle it, if they looked like those so far."""
        c, limit, looks_unmet = self.certificate, self._risk_limit, self._looks_unmet
        evidence, seen = c.evidence, c.empirical_risk or 0.0
        delta = self._delta_to_fail if looks_unmet else c.delta / c.n_candidates * c.statement_share
        if isinstance(evidence, Sequential):
            growth = evidence.growth(is_met=not looks_unmet)
            return _planning.is_proved(scale * growth, math.log(delta))
        if isinstance(evidence, HoldOut) and evidence.method == "binomial":
            rate, limit = (1 - seen, 1 - limit) if looks_unmet else (seen, limit)
            n = scale * c.n_samples
            tail = special.betaincc(rate * n + 1, (1 - rate) * n, limit)
            return bool(tail <= math.exp(evidence.log_level(delta)))
        margin = (self._floor if looks_unmet else c.risk_bound) - seen
        return abs(margin) / math.sqrt(scale) <= abs(limit - seen)

    # Its wording, which the report shares.

    @property
    def limit_text(self) -> str:
        return f"{100 * self.limit:.12g}%" if self._metric.is_rate else f"{self.limit:,.12g}"

    @property
    def requirement(self) -> str:
        return f"{sentences.described(self.certificate)} {self.direction} {self.limit_text}"

    @property
    def bound_text(self) -> str:
        """What is proved. For a failure, that is the limit from the other side."""
        if self.outcome == FAIL and isinstance(self.certificate.evidence, Sequential):
            return f"{'below' if self._metric.higher_is_better else 'above'} {self.limit_text}"
        if self.outcome == FAIL and (opposite := self.opposite) is not None:
            if self._metric.higher_is_better:
                return f"at most {sentences.shown(self._metric, opposite, ROUND_CEILING)}"
            return f"at least {sentences.shown(self._metric, opposite, ROUND_FLOOR)}"
        is_trivial = sentences.is_trivial(self.certificate)
        return "nothing" if is_trivial else sentences.limit(self.certificate)

    @property
    def remark(self) -> str:
        if self.outcome != UNDECIDED:
            side = "below" if self._metric.higher_is_better else "above"
            return f"It is proved to be {side} the limit." if self.outcome == FAIL else ""
        if self.certificate._is_void:
            return "These rows cannot prove it. Test on rows that the model has not seen."
        if self._doubts:
            return "That rests on an assumption that is in doubt."
        if lacking := self._without_rows:
            more = f" and {len(lacking) - 3:,} more" if lacking[3:] else ""
            return f"No row counts for {', '.join(lacking[:3])}{more}, so it cannot pass."
        if self.observed is None:
            return "Too few rows count for it so far."
        if self.more_rows is None:
            return "These rows cannot tell how many more would settle it."
        result = "fail" if self._looks_unmet else "pass"
        return f"If it stays as seen, it takes about {self.more_rows:,} more rows to {result}."

    @property
    def observed_text(self) -> str:
        return sentences.observed(self.certificate)

    def _findings(self) -> str:
        return f"Seen: {self.observed_text}. Proved: {self.bound_text}. {self.remark}".rstrip()

    def __repr__(self) -> str:
        return f"{self.outcome}: {self.requirement}. {self._findings()}"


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
    def _of(cls, findings: Sequence[Finding], terms: Any) -> "Verdict":
        """From each line's certificate, limit and number of rows, and the requirements' words."""
        lines = (RequirementResult(*own, len(findings), tuple(terms.accept)) for own in findings)
        return cls(tuple(lines), terms.purpose, terms.data)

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
    def _context(self) -> Certificate:
        """The first certificate, with what any of them assumes or warns of."""
        every, names = self.certificates, ("assumptions", "limitations", "leaked_steps")
        lists: Any = {n: [*dict.fromkeys(x for c in every for x in getattr(c, n))] for n in names}
        return replace(every[0], **lists, baseline_error=None)

    delta = property(attrgetter("_context.delta"))
    n_candidates = property(attrgetter("_context.n_candidates"))
    record = property(attrgetter("_context.record"))
    assumptions = property(attrgetter("_context.assumptions"))
    caveats = property(attrgetter("_context.caveats"))
    leaked_steps = property(attrgetter("_context.leaked_steps"))
    _limitations = property(attrgetter("_context.limitations"))

    @property
    def headline(self) -> str:
        """What the outcome means."""
        if reason := sentences.why_void(self.certificates):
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
        return display.notebook(*self._words(), self._context)

    def to_html(self) -> str:
        """The report for a validator to sign, and the tables behind it. It needs no other file."""
        return display.report(self.certificates, self)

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

    def to_json(self) -> str:
        """Write the verdict and its evidence as JSON, with a format version and a checksum."""
        first = self.certificates[0]
        lines = [
            {"outcome": line.outcome, "direction": line.direction, "limit": line.limit}
            | {"n_rows": line.n_rows}
            | {"certificate": serialization.write(line.certificate, first if i else None)}
            for i, line in enumerate(self.lines)
        ]
        stated = {name: getattr(self, name) for name in ("outcome", "purpose", "data")}
        return serialization.dumps(FORMAT, {**stated, "accept": self.accepted, "lines": lines})

    @classmethod
    def from_json(cls, text: str | bytes) -> "Verdict":
        """Read a verdict written by :meth:`to_json`, and work its outcome out again.

        It raises the same errors as :meth:`Certificate.from_json`.
        """
        with serialization.loads(text, FORMAT) as (body, version):
            stored = serialization.from_plain(_Stored, body, "verdict")
            bodies = [line.certificate for line in stored.lines]
            read = serialization.read_all(Certificate, bodies, version, "line")
        pairs = zip(read, stored.lines, strict=True)
        verdict = cls._of([(own, line.limit, line.n_rows) for own, line in pairs], stored)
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
    return Verdict.from_json(text) if is_verdict else read_certified(text)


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
    accept: tuple[str, ...] = ()
