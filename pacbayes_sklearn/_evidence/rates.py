"""Bounds from several independent samples, such as classes, subgroups, bins or strata."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..bounds import _means, _rates
from ..bounds import _numerics as num
from .base import FixedModel
from .bounded_mean import BoundedMean, tallied


class Rates(FixedModel):
    """For each rate, `failures` of `sizes` rows had what it counts."""

    bounds_a_mean = False

    failures: tuple[int, ...]
    sizes: tuple[int, ...]

    @classmethod
    def of(cls, counts: Sequence[tuple[int, int]], **terms: Any) -> Self:
        failures, sizes = zip(*counts, strict=True)
        return cls(n_samples=sum(sizes), failures=failures, sizes=sizes, **terms)

    def _counts(self) -> tuple[num.Floats, num.Floats]:
        k, n = (num.count(name, getattr(self, name), least=0) for name in ("failures", "sizes"))
        if k.shape != n.shape or (k > n).any() or n.sum() != self.n_samples:
            raise ValueError(f"{self.failures} of {self.sizes} rows, {self.n_samples} in all?")
        return k, n

    def observed(self) -> float | None:
        k, n = self._counts()
        return self._value(k / n) if n.all() else None

    def _value(self, rates: num.Floats) -> float | None:
        raise NotImplementedError


class WeightedRates(Rates):
    """The largest of `sums`. Each is a constant, followed by a weight for each rate.

    Which is truly the largest does not depend on the rows, so each is bounded at the full delta.
    """

    methods = "weighted_rates", "pooled_rates"

    method: str = "weighted_rates"
    sums: tuple[tuple[float, ...], ...]

    @classmethod
    def of(cls, counts: Sequence[tuple[int, int]], **terms: Any) -> Self:
        if all(_rates.can_pool([n for _, n in counts], own[1:]) for own in terms["sums"]):
            terms["method"] = "pooled_rates"
        return super().of(counts, **terms)

    def _value(self, rates: num.Floats) -> float:
        return float(np.max(np.array(self.sums) @ np.r_[1, rates]))

    def _at_most(self, constant_and_weights: num.Floats, log_delta: float) -> float:
        (k, n), weights = self._counts(), constant_and_weights[1:]
        flipped = np.where(weights < 0, n - k, k)  # since -p = (1 - p) - 1
        pooled = self.method == "pooled_rates"
        bound = _rates.weighted_mean_bound(flipped, n, np.abs(weights), log_delta, pooled)
        return float(constant_and_weights[0] + weights[weights < 0].sum() + bound)

    def bound_at(self, log_delta: float) -> float:
        return max(self._at_most(own, log_delta) for own in np.array(self.sums))

    def floor_at(self, log_delta: float) -> float:
        log_each = log_delta - math.log(len(self.sums))
        return max(-self._at_most(-own, log_each) for own in np.array(self.sums))


class OddsOfRates(Rates):
    """x/(1 + x), where x is `odds` times the first rate over the second."""

    method: str = "ratio_of_rates"
    odds: float

    def _value(self, rates: num.Floats) -> float | None:
        first, second = self.odds * rates[0], rates[1]
        return float(first / (first + second)) if first + second else None

    def bound_at(self, log_delta: float) -> float:
        x = self.odds * _rates.ratio_bound(*self._counts(), log_delta)
        return 1.0 if x == math.inf else num.round_up(np.array(x / (1 + x)))

    def floor_at(self, log_delta: float) -> float:
        k, n = self._counts()
        return self.odds / (self.odds + _rates.ratio_bound(k[::-1], n[::-1], log_delta))


class Disparity(Rates):
    """The "gap" from the least rate to the largest, or 1 minus the "ratio" of the two."""

    methods = "gap", "ratio"

    names: tuple[str, ...]  # of the subgroups

    def _value(self, rates: num.Floats) -> float | None:
        if len(rates) < 2 or (self.method == "ratio" and not rates.any()):
            return None
        return float(np.ptp(rates) / (1 if self.method == "gap" else rates.max()))

    def bound_at(self, log_delta: float) -> float:
        if self.method == "gap":
            return _rates.largest_gap_bound(*self._counts(), log_delta)
        return 1 - 1 / _rates.largest_ratio_bound(*self._counts(), log_delta)

    def floor_at(self, log_delta: float) -> float:
        """The pair that looks furthest apart was picked from all, so that is paid for."""
        k, n = self._counts()
        if len(n) < 2:
            return 0.0
        log_each = log_delta - math.log(len(n) * (len(n) - 1))
        pair = [
            np.argmin(num.upper_limit(k, n, log_each)),
            np.argmax(num.lower_limit(k, n, log_each)),
        ]
        if pair[0] == pair[1]:
            return 0.0
        if self.method == "gap":
            return max(-_rates.sum_bound(k[pair], n[pair], (1, -1), log_each), 0.0)
        return max(1 - _rates.ratio_bound(k[pair], n[pair], log_each), 0.0)


class Binned:
    def _furthest(self: Any, low: num.Floats, high: num.Floats) -> float:
        """How far a bin's rate can be above its mean score if it is `high`, or below if `low`."""
        scores = num.rate("mean_scores", self.mean_scores)
        return float(np.maximum(high - scores, scores - low)[np.array(self.sizes) > 0].max())


class Bins(Binned, Rates):
    """The furthest that a bin's rate can lie from its mean score. The intervals hold together."""

    method: str = "binned"
    mean_scores: tuple[float, ...]  # a bin without rows has its middle here, and is left out

    def intervals(self, log_delta: float) -> tuple[num.Floats, num.Floats]:
        k, n = self._counts()
        log_each = log_delta - math.log(2 * max(int(np.count_nonzero(n)), 1))
        return num.lower_limit(k, n, log_each), num.upper_limit(k, n, log_each)

    def observed(self) -> float:
        k, n = self._counts()
        return self._furthest(k / np.maximum(n, 1), k / np.maximum(n, 1))

    def bound_at(self, log_delta: float) -> float:
        return self._furthest(*self.intervals(log_delta))

    def floor_at(self, log_delta: float) -> float:
        return max(self._furthest(*self.intervals(log_delta)[::-1]), 0.0)


class Judged(Rates):
    """A judge called `n_accused` of `n_judged` rows failures, and a random few have true labels.

    The two rates are the true ones among the accused rows and among the others.
    """

    bounds_a_mean = True

    method: str = "judged"
    n_judged: int
    n_accused: int

    def observed(self) -> float:
        k, n = self._counts()
        shares = np.array([self.n_accused, self.n_judged - self.n_accused])
        if n.shape != (2,) or (n > shares).any():
            raise ValueError("more rows are labelled than were judged.")
        return float(np.average(k / n, weights=shares) if n.all() else k.sum() / n.sum())

    def _at_most(self, failures: Any, log_delta: float) -> float:
        return _rates.judged_bound(self.n_accused, self.n_judged, failures, self.sizes, log_delta)

    def bound_at(self, log_delta: float) -> float:
        self.observed()
        return self._at_most(self.failures, log_delta)

    def floor_at(self, log_delta: float) -> float:
        return 1 - self._at_most(np.subtract(self.sizes, self.failures).tolist(), log_delta)


class Stratified(BoundedMean):
    """`sizes` rows were drawn from strata that make up these `shares` of the population.

    With "stratified_rates", the evidence is each stratum's `failures`. With "gaffke_strata", the
    units that `values` describes are blocks of rows, and with "betting_strata" they are rows.
    """

    methods = "stratified_rates", "gaffke_strata", "betting_strata"

    sizes: tuple[int, ...]
    shares: tuple[float, ...]
    estimate: float | None = None  # there is none if a stratum has no rows
    failures: tuple[int, ...] = ()
    n_blocks: int | None = None

    @classmethod
    def of(  # type: ignore[override]
        cls,
        losses: ArrayLike,
        strata: ArrayLike,
        sizes: ArrayLike,
        shares: ArrayLike,
        lower: float,
        upper: float,
        *,
        counts_every_row: bool,
        is_binary: bool,
        method: str = "gaffke",
        **terms: Any,
    ) -> Self:
        """`losses` and the codes in `strata` have an entry for each row that counts.

        The proof is chosen from the sizes alone. "chernoff_mean" as `method` rules out Gaffke's.
        """
        all_sizes, all_shares = _checked(sizes, shares)
        losses, codes = np.asarray(losses, dtype=float), np.asarray(strata, dtype=np.intp)
        n_counted = np.bincount(codes, minlength=all_sizes.size)
        if (n_counted < all_sizes * counts_every_row).any() or (n_counted > all_sizes).any():
            raise ValueError(f"{n_counted} rows cannot count in strata of {all_sizes} rows.")
        seen = np.flatnonzero(all_sizes * all_shares)
        n, w = all_sizes[seen], all_shares[seen]
        weights = (all_shares / np.maximum(all_sizes, 1))[codes]
        losses, codes, weights = losses[weights > 0], codes[weights > 0], weights[weights > 0]
        if losses.size and seen.size == np.count_nonzero(all_shares):
            terms["estimate"] = float(np.average(losses, weights=weights))

        n_blocks = _means.best_n_blocks(n, w) if method == "gaffke" and seen.size else 0
        rates_are_tighter = seen.size <= 2 or not n_blocks or _rates.can_pool(n, w)
        if not seen.size or (is_binary and counts_every_row and rates_are_tighter):
            failures = np.bincount(codes[losses > lower], minlength=all_sizes.size)
            terms |= {"method": "stratified_rates", "failures": failures.tolist()}
        elif n_blocks:
            by_stratum = np.split(losses[np.argsort(codes)], np.cumsum(n_counted[seen])[:-1])
            means, masses = _means.blocks(by_stratum, n, w, n_blocks)
            terms |= tallied(np.clip(means, lower, upper), masses)
            terms |= {"method": "gaffke_strata", "n_blocks": n_blocks}
        else:
            terms |= tallied(losses, weights / np.max(w / n)) | {"method": "betting_strata"}
        terms |= {"sizes": all_sizes.astype(int).tolist(), "shares": all_shares.tolist()}
        return cls(n_samples=losses.size, lower=lower, upper=upper, **terms)

    def _can_have_units(self, n_units: float) -> bool:
        if self.method == "gaffke_strata":
            return n_units <= min(self.n_blocks or 0, self.n_samples)
        return n_units == self.n_samples <= sum(self.sizes)

    @property
    def n_errors(self) -> None:
        """Errors in different strata weigh differently, so their total would mislead."""

    def observed(self) -> float | None:  # type: ignore[override]
        return self.estimate

    def _rates(self) -> WeightedRates:
        sizes, shares = _checked(self.sizes, self.shares)
        counts = list(zip(self.failures, (sizes * (shares > 0)).tolist(), strict=True))
        return WeightedRates.of(counts, sums=((self.lower, *shares * (self.upper - self.lower)),))

    def bound_at(self, log_delta: float) -> float:
        if self.method == "stratified_rates":
            return min(self._rates().bound_at(log_delta), self.upper)
        (sizes, shares), cells = _checked(self.sizes, self.shares), self._arrays()
        values, counts, weights = cells
        unseen, per_row = shares[sizes == 0].sum(), shares / np.where(sizes > 0, sizes, np.inf)
        if self.method == "betting_strata":
            return _means.betting(
                cells,
                (self.lower, self.upper),
                log_delta,
                residuals=self.residuals,
                n_effective=sizes @ (per_row / per_row.max()) ** 2,
                unseen=unseen / per_row.max(),
            )
        if unseen:  # every block gets the strata without rows, at the worst loss
            values = self.upper - (self.upper - values) * weights / (weights + unseen)
            others = (self.n_blocks or 0) - counts.sum()  # those in which no row counted
            cells = np.r_[values, self.upper], np.r_[counts, others], np.r_[weights, 0] + unseen
        return self._gaffke(cells, log_delta)

    def floor_at(self, log_delta: float) -> float:
        if self.method == "stratified_rates":
            return max(self._rates().floor_at(log_delta), self.lower)
        return super().floor_at(log_delta)


def _checked(sizes: ArrayLike, shares: ArrayLike) -> tuple[num.Floats, num.Floats]:
    n, w = num.count("sizes", sizes, least=0), num.rate("shares", shares)
    if n.shape != w.shape or abs(w.sum() - 1) > 1e-9:
        raise ValueError("each stratum needs a size and a share, and the shares must add up to 1.")
    return n, w
