"""A bound on a failure rate from an unreliable judge of all rows, and true labels for a few.

The judge accuses a share w of the rows. The failure rate is w·p1 + (1 - w)·p0, where p1 is the
rate among accused rows and p0 among the others. Given how many labelled rows are accused, the
three rates have independent binomial counts, and this is Buehler's bound on all three at once.
The proof is under "A judge" in ``docs/maths.md``. Stored certificates depend on the constants.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from scipy import special

from ._numerics import MARGIN, Floats, lower_limit, upper_limit

ROWS_PER_LABEL = 3  # with fewer rows than this for each label, the judge is not used
_STEPS_PER_SD = 8  # of each rate's grid
_TAIL_SHARE = 1 / 4000  # of delta, for each tail that is cut off: two of each rate and each count
_LEAST_LOG_DELTA = -25.0  # below it the grids grow too large, and each rate is bounded alone
_ORDERING_LEVEL = 0.95  # not tied to delta, so that the bound grows as delta falls
_GRID_COST = 1.1 / (2 * _STEPS_PER_SD) ** 2  # in log probability; see `_Rate`


def judged_bound(
    n_accused: int, n_rows: int, counts: Sequence[int], sizes: Sequence[int], log_delta: float
) -> float:
    """An upper bound on the failure rate, however bad the judge is.

    Of all `n_rows`, the judge calls `n_accused` failures. A random sample of those rows has true
    labels: `sizes` rows that are (accused, not accused), of which `counts` truly fail. For a lower
    bound, pass the true successes as `counts`, and subtract the result from 1.
    """
    n_labelled = sizes[0] + sizes[1]
    tallies = (n_accused - sizes[0], n_rows - n_labelled), *zip(counts, sizes, strict=True)
    if not all(0 <= count <= size for count, size in tallies):
        raise ValueError(
            f"{list(counts)} failures among {list(sizes)} labelled rows cannot be a sample of "
            f"{n_rows} rows, of which the judge accuses {n_accused}."
        )
    if not n_labelled or n_rows < ROWS_PER_LABEL * n_labelled:
        return float(upper_limit(np.array(counts[0] + counts[1]), np.array(n_labelled), log_delta))

    log_tail = log_delta + math.log(_TAIL_SHARE)
    share, accused, other = (_Rate(count, size, log_tail) for count, size in tallies)
    p1, p0 = accused.grid + accused.slack, other.grid + other.slack
    if log_delta < _LEAST_LOG_DELTA:
        bound = float(_mixed(share.grid, p1[-1:], p0[-1:]).max())
    else:
        chances = _chance_of_looking_as_good(share, accused, other)
        log_level = log_delta + math.log1p(-12 * _TAIL_SHARE) - 3 * _GRID_COST
        excess = np.log(np.maximum(chances, 1e-300)) - log_level
        bound = _largest_plausible(_mixed(share.grid, p1, p0).ravel(), excess.ravel())
    return min(1.0, (bound + share.slack) * (1 + MARGIN))


class _Rate:
    """A binomial rate, and the grid of the values that its count does not rule out.

    The grid is cut from one that depends on `size` alone. For any rate in the range, some weights
    on two neighbouring points give a mean within `slack` of it, and a mean log probability, for
    every count, at most `_GRID_COST` below its own.
    """

    def __init__(self, count: int, size: int, log_tail: float) -> None:
        self.count, self.size, self._tail = count, size, math.exp(log_tail)
        self._n_steps = math.ceil(math.pi * _STEPS_PER_SD * math.sqrt(max(size, 1)))
        self._step = math.pi / 2 / self._n_steps  # in arcsin √p, where the spread is constant
        self.slack = self._step**2
        k, n = np.array(count), np.array(size)
        self._range = float(lower_limit(k, n, log_tail)), float(upper_limit(k, n, log_tail))
        first, last = np.arcsin(np.sqrt(self._range)) / self._step
        steps = np.arange(max(math.floor(first), 1), min(math.ceil(last), self._n_steps - 1) + 1)
        self.grid: Floats = np.sin(steps * self._step) ** 2

    def bins(self, steps_per_bin: int) -> tuple[Floats, int, Floats]:
        """Bins of the counts that these rates can give, on edges that depend on `size` alone.

        Returns each bin's middle, the observed bin, and each bin's probability at each rate.
        """
        size, (low, high) = self.size, self._range
        angles = np.arange(0, self._n_steps, steps_per_bin) * self._step
        # The offset keeps edges such as size·sin²(π/4) clear of whole numbers.
        edges = np.unique(np.r_[-1, np.floor(size * np.sin(angles) ** 2 + 1 / math.pi), size])
        first = bisect_left(edges, True, key=lambda k: float(_tails(k, size, low)[0]) >= self._tail)
        last = bisect_left(edges, True, key=lambda k: float(_tails(k, size, high)[1]) < self._tail)
        edges = edges[first - 1 : last + 1]
        below, above = _tails(edges, size, self.grid[:, None])
        mass = np.where(below[:, 1:] < 0.5, np.diff(below), -np.diff(above))
        return (edges[:-1] + 1 + edges[1:]) / 2, int(np.searchsorted(edges, self.count)) - 1, mass

    def estimate_and_margin(self, counts: Floats) -> tuple[Floats, Floats]:
        estimate = counts / max(self.size, 1)
        limit = special.betaincinv(counts + 1, self.size - counts + 1, _ORDERING_LEVEL)
        return estimate, limit - estimate


def _tails(k: Floats, size: int, rate: Floats | float) -> tuple[Floats, Floats]:
    """The binomial chances of at most `k`, and of more, without the slow import of scipy.stats."""
    is_inside, terms = (k >= 0) & (k < size), (k + 1, size - k, rate)
    below = np.where(is_inside, special.betaincc(*terms), k >= size)
    return below, np.where(is_inside, special.betainc(*terms), k < 0)


def _mixed(share: Floats, accused: Floats, other: Floats) -> Floats:
    """w·p1 + (1 - w)·p0 for every combination, with an axis for each."""
    w = share[:, None, None]
    return w * accused[:, None] + (1 - w) * other


def _chance_of_looking_as_good(share: _Rate, accused: _Rate, other: _Rate) -> Floats:
    """At each point of the grid, the chance of an approximate limit as low as the observed one."""
    bins = [share.bins(4), accused.bins(1), other.bins(1)]
    counts, seen, masses = zip(*bins, strict=True)
    w = counts[0] / share.size
    p1, margin1 = accused.estimate_and_margin(counts[1])
    p0, margin0 = other.estimate_and_margin(counts[2])
    share_margin = special.ndtri(_ORDERING_LEVEL) * np.sqrt(w * (1 - w) / share.size)
    limits = _mixed(w, p1, p0) + np.sqrt(
        np.square(np.outer(w, margin1))[:, :, None]
        + np.square(np.outer(1 - w, margin0))[:, None, :]
        + np.square(share_margin[:, None, None] * (p1[:, None] - p0))
    )
    chances = (limits <= limits[seen] * (1 + MARGIN)).astype(np.float64)
    for mass in masses:  # each turns the leading axis of counts into a last axis of rates
        chances = np.tensordot(chances, mass, axes=(0, 1))
    return chances


def _largest_plausible(values: Floats, excess: Floats) -> float:
    """The largest mean of `values` under any weights that keep the mean `excess` at 0 or more.

    For every slope ≥ 0, max(values + slope·excess) is at least that. The best slope joins one
    point on each side of 0, and those two are improved in turn.
    """
    inside, outside = int(excess.argmax()), int(values.argmax())
    if excess[outside] >= 0:
        return float(values[outside])
    if excess[inside] < 0:  # every point is ruled out, so any bound holds
        return float(values.min())
    while True:
        slope = (values[outside] - values[inside]) / (excess[inside] - excess[outside])
        heights = values + slope * excess
        best = int(heights.argmax())
        if heights[best] <= heights[inside] + 1e-14:
            return float(heights[best])
        inside, outside = (best, outside) if excess[best] >= 0 else (inside, best)
