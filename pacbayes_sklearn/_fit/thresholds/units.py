"""The independent units among the bound rows: the rows themselves, or their groups.

Each method takes two masks over the bound rows: those that `failed`, and those that are
`counted` towards the rate at all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ..._evidence.base import Evidence
from ..._evidence.chosen import AnyChoice, FixedSequence, GroupSequence, GroupUnion
from ..._evidence.holdout import HoldOut
from ...bounds import _means

Mask = NDArray[np.bool_]

# Tests are made against a slightly lower limit, so that rounding cannot undo a pass.
_WITHIN = 1 - 1e-7


def binomial_passes(k: int, n: int, limit: float, level: float) -> bool:
    """Whether the binomial bound for `k` failures in `n`, at `level`, is within `limit`."""
    return bool(k < n and special.betaincc(k + 1, n - k, limit * _WITHIN) < level)


class Rows:
    """Every bound row is independent."""

    def __init__(self, n_rows: int) -> None:
        self.n_units, self.is_representative = n_rows, np.ones(n_rows, dtype=bool)

    def passes(self, failed: Mask, counted: Mask, limit: float, level: float) -> bool:
        """Whether the bound at `level` on the rate of failure is within `limit`."""
        tally = self._tally(failed, counted)
        return binomial_passes(tally["n_errors"], tally["n_samples"], limit, level)

    def at_target(self, failed: Mask, counted: Mask, **test: Any) -> Evidence:
        """Evidence on the rate that passed a `test`: its limit, level and budget."""
        return FixedSequence(**self._tally(failed, counted), **test)

    def at_listed_threshold(self, failed: Mask, counted: Mask, n_listed: int) -> Evidence:
        """Evidence on another rate, at a threshold from a list that was fixed beforehand."""
        return AnyChoice(**self._tally(failed, counted), log_choices=math.log(n_listed))

    def at_scores_of(self, failed: Mask, counted: Mask, rows: Sequence[int | None]) -> Evidence:
        """Likewise, at thresholds set by the scores of `rows`. None stands for an infinite one."""
        log_choices = len(rows) * math.log(self.n_units + 2)
        tally = self._tally(failed, counted)
        return AnyChoice(**tally, n_defining=len(rows), log_choices=log_choices)

    def on_other_class(self, failed: Mask, counted: Mask, row: int | None) -> Evidence:
        """Likewise, where only the rows that are not counted chose the threshold."""
        return HoldOut(**self._tally(failed, counted))

    def _tally(self, failed: Mask, counted: Mask) -> dict[str, Any]:
        n_errors, n_samples = np.count_nonzero(failed & counted), np.count_nonzero(counted)
        return {"n_errors": int(n_errors), "n_samples": int(n_samples)}


class Groups(Rows):
    """Groups are independent. Each that has counted rows gives the share of them that failed."""

    def __init__(self, groups: NDArray[Any], is_representative: Mask, seed: int = 0) -> None:
        _, self.group, self.sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self.n_units, self.is_representative = len(self.sizes), is_representative
        self._order = np.random.default_rng(seed).permutation(len(groups))

    def one_of_each(self, rows: Mask) -> Mask:
        """One of `rows`, picked at random, from each group that has any."""
        order = self._order[rows[self._order]]
        picked = order[np.unique(self.group[order], return_index=True)[1]]
        return np.isin(np.arange(len(rows)), picked)

    def n_holding(self, rows: Mask) -> int:
        """How many groups hold at least one of `rows`."""
        return len(np.unique(self.group[rows]))

    def passes(self, failed: Mask, counted: Mask, limit: float, level: float) -> bool:
        rates, counts = np.unique(self._rates(failed, counted), return_counts=True)
        arrays = rates, counts.astype(np.float64), np.ones(len(rates))
        return _means.gaffke_is_below(*arrays, 1.0, math.log(level), limit * _WITHIN)

    def at_target(self, failed: Mask, counted: Mask, **test: Any) -> Evidence:
        return GroupSequence(**self._tally(failed, counted), **test)

    def at_listed_threshold(self, failed: Mask, counted: Mask, n_listed: int) -> Evidence:
        return GroupUnion(**self._tally(failed, counted), log_choices=math.log(n_listed))

    def at_scores_of(self, failed: Mask, counted: Mask, rows: Sequence[int | None]) -> GroupUnion:
        is_defining = np.isin(self.group, self.group[[row for row in rows if row is not None]])
        every, defining = self._rates(failed, counted), self._rates(failed, counted & is_defining)
        return GroupUnion(
            **self._tally(failed, counted),
            log_choices=len(rows) * math.log((self.n_units + 1) * self.sizes.max()),
            defining=tuple(np.searchsorted(np.unique(every), defining).tolist()),
        )

    def on_other_class(self, failed: Mask, counted: Mask, row: int | None) -> Evidence:
        """Half of delta serves where no group holds both classes, and half where one does."""
        if self.n_holding(counted) + self.n_holding(~counted) == self.n_units:
            return self.at_listed_threshold(failed, counted, 2)
        evidence = self.at_scores_of(failed, counted, [row])
        return replace(evidence, log_choices=evidence.log_choices + math.log(2))

    def _rates(self, failed: Mask, counted: Mask) -> NDArray[np.float64]:
        n_failed, n_counted = (
            np.bincount(self.group[rows], minlength=self.n_units)
            for rows in (failed & counted, counted)
        )
        return n_failed[n_counted > 0] / n_counted[n_counted > 0]

    def _tally(self, failed: Mask, counted: Mask) -> dict[str, Any]:
        rates, counts = np.unique(self._rates(failed, counted), return_counts=True)
        return {"values": rates.tolist(), "counts": counts.tolist(), "n_samples": int(counts.sum())}
