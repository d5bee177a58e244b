"""The two ways to find a threshold. A row is accepted if its score is at least the threshold."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._certificate.sentences import percent
from ..._evidence.base import Evidence
from ..._evidence.caveats import Caveat
from ..._evidence.chosen import OrderStatistic
from ...bounds import binomial_bound, required_sample_size
from ...bounds._numerics import Floats
from .units import Groups, Mask, Rows, binomial_passes

_GRID_POINTS = 100


def _not_reached(why: str) -> Caveat:
    return Caveat("warning", f"The target was not reached. {why}")


def just_below(scores: Floats, by_margin: bool) -> Floats:
    """Thresholds that accept these scores, and their ties, in whatever batch they come.

    Each lies below its score by what rounding could change. In float32, a margin varies with its
    batch in about the sixth digit. A probability, which may be given negated, varies as its logit
    does, and is rounded once more. A "probability" beyond 1 is a margin: see `class_scores`.
    """
    scores = np.minimum(scores, np.finfo(np.float64).max)  # a threshold of +∞ accepts nothing
    size = np.abs(np.nan_to_num(scores, neginf=0))
    with np.errstate(over="ignore"):
        if by_margin:
            return scores - 2e-5 * (1 + size)
        spread = 2e-5 * np.minimum(size, 1) * np.abs(1 - size) + 5e-7 * size
        return scores - spread - np.finfo(np.float32).tiny


@dataclass(frozen=True)
class ClassThreshold:
    """The highest threshold that is sure to reject few enough rows of one class."""

    value: float
    row: int | None  # the certification row whose score set it, if the class has any
    evidence: Callable[[Mask], Evidence]  # from the rows that the final rule fails
    shortfall: tuple[int, float, float] | None = None  # the rows, limit and level that fell short

    def caveats(self, what: str, n_rows: int) -> tuple[Caveat, ...]:
        """A caveat if the class's rows were too few. `what` names them; the table has `n_rows`."""
        if self.shortfall is None:
            return ()
        n, limit, level = self.shortfall
        reachable = binomial_bound(0, n_samples=n, delta=level) if n else 1.0
        needed = required_sample_size(limit, delta=level)
        caveat = _not_reached(
            f"The {n:,} certification {what} can show only that at most {percent(reachable)} of "
            f"such rows are missed, and the certificate claims only that. {limit:.2%} needs "
            f"at least {needed:,} of them: a table of about {n_rows * needed // max(n, 1):,} rows."
        )
        return (caveat,)


def class_threshold(
    units: Rows, scores: Floats, in_class: Mask, limit: float, level: float, by_margin: bool
) -> ClassThreshold:
    """The highest threshold that rejects at most `limit` of the rows `in_class`.

    If they are too few for that, it is the highest that rejects none of them. That claim needs
    independent rows, so it uses one row of the class from each group.
    """
    thresholds = just_below(scores, by_margin)
    if not isinstance(units, Groups):
        return _order_statistic(thresholds, in_class, limit, level)
    if not units.passes(np.zeros_like(in_class), in_class, limit, level):
        return _order_statistic(thresholds, units.one_of_each(in_class), limit, level)

    def fails(row: int) -> bool:
        return not units.passes(scores < thresholds[row], in_class, limit, level)

    def evidence(failed: Mask) -> Evidence:
        return units.at_target(failed, in_class, limit=limit, level=level, budget=level)

    rows = np.flatnonzero(in_class)[np.argsort(scores[in_class], kind="stable")]
    row = int(rows[bisect.bisect(rows, False, lo=1, key=fails) - 1])  # the first rejects none
    return ClassThreshold(float(thresholds[row]), row, evidence)


def _order_statistic(
    thresholds: Floats, counted: Mask, limit: float, level: float
) -> ClassThreshold:
    rows = np.flatnonzero(counted)
    n = len(rows)
    n_passing = bisect.bisect(
        range(n), False, key=lambda k: not binomial_passes(k, n, limit, level)
    )
    allowed = max(n_passing - 1, 0)

    def evidence(failed: Mask) -> Evidence:
        n_errors = int(failed[rows].sum())
        return OrderStatistic(n_samples=n, n_errors=n_errors, n_allowed=allowed, limit=limit)

    row = int(rows[np.argpartition(thresholds[rows], allowed)[allowed]]) if n else None
    value = -math.inf if row is None else float(thresholds[row])
    return ClassThreshold(value, row, evidence, shortfall=None if n_passing else (n, limit, level))


@dataclass(frozen=True)
class ThresholdSequence:
    """Thresholds from strict to lax, and the share of delta that enters the test at each."""

    thresholds: Floats
    shares: Floats

    @classmethod
    def plan(
        cls, scores: Floats, wrong: Mask, n_bound: int, limit: float, by_margin: bool
    ) -> ThresholdSequence:
        """Choose the thresholds from training rows, each scored by a model that never saw it.

        The strictest thresholds accept too few rows to pass, so half of delta enters where a
        pass looks likeliest, and a quarter on either side in case that is misjudged.
        """
        if not len(scores):
            return cls(np.array([-math.inf]), np.ones(1))
        ordered = np.sort(scores)[::-1]
        ranks = np.r_[
            np.geomspace(1, len(scores), _GRID_POINTS), np.linspace(1, len(scores), _GRID_POINTS)
        ]
        thresholds = np.unique(
            np.r_[just_below(ordered[ranks.astype(int) - 1], by_margin), -math.inf]
        )[::-1]
        accepted, errors = _count_accepted(scores, wrong, thresholds)
        expected = accepted * n_bound / len(scores)
        # Roughly, how many standard errors each threshold's rate lies below the limit.
        headroom = (limit - (errors + limit) / (accepted + 1)) * np.sqrt(expected)
        # Even with no errors a test needs about 3/limit rows.
        best = int(np.argmax(np.where(expected >= min(4 / limit, expected[-1]), headroom, -np.inf)))
        stricter = min(int(np.searchsorted(expected, max(expected[best] / 2, 5 / limit))), best)
        laxer = (best + np.flatnonzero(headroom >= min(headroom[best], 0))[-1]) // 2
        return cls(
            thresholds, np.bincount([stricter, best, best, laxer], minlength=len(thresholds)) / 4
        )

    @property
    def n_choices(self) -> int:
        """The thresholds that `test` can return."""
        return len(self.thresholds) + 1

    def test(
        self, units: Rows, scores: Floats, wrong: Mask, limit: float, budget: float
    ) -> tuple[float, float]:
        """The laxest threshold whose accepted rows pass as wrong at most `limit` of the time.

        This is fixed-sequence testing: a threshold that passes hands its delta on to the next,
        and one that fails loses it. If none passes, the threshold is infinite and accepts nothing.
        The second result is the delta at which the chosen threshold was tested.
        """
        chosen, share = (math.inf, budget), 0.0
        for threshold, entering in zip(self.thresholds, self.shares, strict=True):
            share += entering
            if share and units.passes(wrong, scores >= threshold, limit, share * budget):
                chosen = float(threshold), float(share * budget)
            else:
                share = 0.0
        return chosen

    def shortfall(
        self, units: Rows, scores: Floats, wrong: Mask, limit: float, budget: float, n_rows: int
    ) -> Caveat:
        """Why no threshold passed, for a table of `n_rows`. Its figures are only a guide."""
        rows = units.is_representative
        accepted, errors = _count_accepted(scores[rows], wrong[rows], self.thresholds)
        accepted, errors = accepted[accepted > 0], errors[accepted > 0]
        if not len(accepted):
            return _not_reached("No certification row reaches any threshold. Collect more rows.")
        bounds = binomial_bound(errors, n_samples=accepted, delta=budget / 4)
        best = int(np.argmin(bounds))
        n, rate = int(accepted[best]), errors[best] / accepted[best]
        needed = required_sample_size(limit, delta=budget / 4, empirical_risk=rate * (rate < limit))
        size = f"a table of about {n_rows * max(needed, n + 1) // n:,} rows"
        cure = f"At that rate the target needs {size}."
        if rate >= limit:
            cure = f"The target needs a better model and, even with no errors, {size}."
        return _not_reached(
            f"No threshold passed, so none is certified and no row is accepted. The "
            f"best accepts {n:,} certification rows, of which {rate:.2%} are wrong; that could "
            f"support a target of about {percent(bounds[best])} wrong, not {limit:.2%}. {cure}"
        )


def _count_accepted(
    scores: Floats, wrong: Mask, thresholds: Floats
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """At each threshold, the rows accepted and the wrong ones among them."""
    every, bad = (len(s) - np.searchsorted(np.sort(s), thresholds) for s in (scores, scores[wrong]))
    return every, bad
