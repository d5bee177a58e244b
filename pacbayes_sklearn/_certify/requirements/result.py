"""One requirement, and what a certificate says about it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR
from functools import cached_property
from typing import Any

from scipy import special

from ..._certificate import one_or_many, sentences
from ..._certificate.core import Certificate
from ..._evidence.bounded_mean import Sequential
from ..._evidence.caveats import DOUBT
from ..._evidence.holdout import HoldOut
from ...bounds import _planning, _sequential
from ...bounds._numerics import first
from ...metrics._base import Metric
from ...metrics._derived import innermost
from ...metrics._scores import Calibration, TopPrecision

PASS, FAIL, UNDECIDED = "pass", "fail", "undecided"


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
    depends = [
        is_stochastic or isinstance(innermost(m), Calibration | TopPrecision) for m in metrics
    ]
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

    @property
    def name(self) -> Any:
        return self._metric.key

    @property
    def direction(self) -> str:
        return sentences.direction(self._metric)

    @property
    def bound(self) -> float:
        return self.certificate.bound

    @property
    def observed(self) -> float | None:
        return self.certificate.observed

    @property
    def opposite(self) -> float | None:
        """The best that the metric can truly be. These hold together for all lines."""
        return self._metric.from_risk(self._floor) if math.isfinite(self._floor) else None

    @property
    def n_samples(self) -> int:
        return self.certificate.n_samples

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
            return _sequential.is_proved(scale * growth, math.log(delta))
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
        is_trivial = one_or_many.is_trivial(self.certificate)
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
