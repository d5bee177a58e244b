"""Bounds on a mean loss from a sample that has a fixed number of rows from each stratum."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..bounds import _means, _rates
from ..bounds import _numerics as num
from .base import for_fixed_models
from .bounded_mean import BoundedMean, tallied
from .rates import WeightedRates


@dataclass(frozen=True, kw_only=True)
class Stratified(BoundedMean):
    """`sizes` rows were drawn from strata that make up these `shares` of the population.

    With "stratified_rates", the evidence is each stratum's `failures`. With "gaffke_strata", the
    units that `values` describes are blocks of rows, and with "betting_strata" they are rows.
    """

    proves = for_fixed_models("stratified_rates", "gaffke_strata", "betting_strata")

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
