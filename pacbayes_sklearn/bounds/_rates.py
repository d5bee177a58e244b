"""Upper bounds on a function of several rates, from independent binomial counts.

For two rates, a pair is *plausible* unless a test rejects it, and the bound is the largest value
of the function over the plausible pairs. The main test is Buehler's: outcomes are ranked by an
approximate limit, and rates are rejected if an outcome ranked this low is too unlikely. About 1%
of δ goes to tests that confine the search to a box. A weighted sum of more rates gets a pooled
binomial bound or Chernoff's, and the three rates of an unreliable judge get `judged_bound`. The
proofs are in ``docs/maths.md``. Stored certificates depend on the constants.

Results for two rates lie on a lattice that does not depend on δ, and the ranking uses only
arithmetic that IEEE 754 rounds in one way. So every machine finds the same bound.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import scipy  # its slow submodules load on first use
from numpy.typing import ArrayLike, NDArray
from scipy import special

from . import _numerics as num
from ._numerics import Floats

# The ranking is an approximate 95% limit, whatever δ is.
_Z = 1.645
# Each side of the box fails with probability δ/2000.
_LOG_SIDE_SHARE = -math.log(2000)
# Past these limits the search would be slow, and the bound is the box's corner.
_LEAST_LOG_DELTA = -30.0
_MOST_ROWS = 2e7


@dataclass(frozen=True)
class _Function:
    """A function that rises with the first rate, and rises or `falls` with the second."""

    value: Callable[[Floats, Floats], Floats]
    # An approximate limit, from each observed rate and its distance to its own limit.
    rank: Callable[[Floats, Floats, Floats, Floats], Floats]
    falls: bool


def _weighted_sum(w1: float, w2: float) -> _Function:
    """w1·p1 + w2·p2, ranked by Zou and Donner's limit. `w2` may be negative."""
    v1, v2 = np.array([w1, w2]) / max(w1, abs(w2))

    def rank(p1: Floats, d1: Floats, p2: Floats, d2: Floats) -> Floats:
        return v1 * p1 + v2 * p2 + np.sqrt(np.square(v1 * d1) + np.square(v2 * d2))

    return _Function(lambda p1, p2: w1 * p1 + w2 * p2, rank, falls=w2 < 0)


def _divide(p1: Floats, p2: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.where(p2 > 0, p1 / p2, np.inf)


def _ratio_rank(p1: Floats, d1: Floats, p2: Floats, d2: Floats) -> Floats:
    """The r at which the limit for p1 - r·p2 is 0."""
    lead = p2 * p2 - d2 * d2
    return _divide(p1 * p2 + np.sqrt(np.abs(np.square(p1 * d2) + d1 * d1 * lead)), lead)


_GAP = _weighted_sum(1.0, -1.0)
_RATIO = _Function(_divide, _ratio_rank, falls=True)


def sum_bound(counts: ArrayLike, sizes: ArrayLike, weights: ArrayLike, log_delta: float) -> float:
    """An upper bound on w1·p1 + w2·p2. Only the second weight may be negative."""
    k, n, (w1, w2) = _floats(counts, sizes, weights)
    n = np.where([w1 == 0, w2 == 0], 0.0, n)  # a rate without weight needs no share of δ
    if not n.any():
        return float(w1 + max(w2, 0))
    bound = _bound(_weighted_sum(w1, w2), np.minimum(k, n), n, log_delta)
    return float(min(bound, w1 + max(w2, 0)))


def ratio_bound(counts: ArrayLike, sizes: ArrayLike, log_delta: float) -> float:
    """An upper bound on p1/p2. It is infinite where the second count is 0."""
    k, n = _floats(counts, sizes)
    return _bound(_RATIO, k, n, log_delta) if k[1] else math.inf


def largest_gap_bound(counts: ArrayLike, sizes: ArrayLike, log_delta: float) -> float:
    """An upper bound on the largest of several rates minus the least. With one rate it is 1."""
    k, n = _floats(counts, sizes)
    return min(max(_largest(_GAP, k, n, log_delta), 0.0), 1.0) if k.size > 1 else 1.0


def largest_ratio_bound(counts: ArrayLike, sizes: ArrayLike, log_delta: float) -> float:
    """An upper bound on the largest of several rates over the least. With one it is infinite."""
    k, n = _floats(counts, sizes)
    return max(_largest(_RATIO, k, n, log_delta), 1.0) if k.size > 1 and k.all() else math.inf


def _floats(*arrays: ArrayLike) -> list[Floats]:
    return [np.asarray(array, dtype=np.float64) for array in arrays]


def _bound(function: _Function, k: Floats, n: Floats, log_delta: float) -> float:
    log_side = log_delta + _LOG_SIDE_SHARE
    if not n.all() or log_delta < _LEAST_LOG_DELTA or n.max() > _MOST_ROWS:
        log_each = log_side if n.all() else log_delta
        upper = num.upper_limit(k, n, log_each)
        second = num.lower_limit(k, n, log_each) if function.falls else upper
        return _past_rounding(function.value(upper[0], second[1]))
    axes = _Axis(k[0], n[0], log_side), _Axis(k[1], n[1], log_side, function.falls)
    return _search(function, *axes, log_delta)


def _past_rounding(value: Floats) -> float:
    return float(value + np.abs(value) * num.MARGIN)


class _Axis:
    """One side of the box: a lattice of rates, and the counts that those rates can produce.

    With `falls`, it counts the other rows, so that the function rises along every axis. A larger
    `stride` merges cells of the lattice, which is quicker and can only raise the bound.
    """

    def __init__(
        self, k: float, n: float, log_side: float, falls: bool = False, stride: int = 1
    ) -> None:
        k, side = n - k if falls else k, math.exp(log_side)
        deviation = math.sqrt(1 / (k + 1) + 1 / (n - k + 1))  # of the observed log odds
        # 128 points to a standard deviation, and fewer where the counts spread widely.
        step = deviation / min(max(12_000 * deviation, 16), 128)
        low, high = (
            special.logit(special.betaincinv(c, n - c + 1, side) if c else 1e-3 / n)
            for c in (k, n - k)
        )
        log_odds = step * np.arange(math.floor(low / step), math.ceil(-high / step) + 1)
        # Where no row (or every row) counted, the outermost cell reaches the rate 0 (or 1).
        log_odds[[0, -1]] = np.where([k == 0, k == n], [-200, 200], log_odds[[0, -1]])

        # By Bernstein's inequality, counts outside this range have probability below 1e-9·δ.
        ends, nats = special.expit(log_odds[[0, -1]]), 15 - log_side
        reach = np.sqrt(2 * nats * n * ends * (1 - ends)) + 2 * nats / 3
        first, last = math.floor(n * ends[0] - reach[0]), math.ceil(n * ends[1] + reach[1])
        counts = np.arange(max(first, 0), min(last, n) + 1.0)

        starts = log_odds[:-1:stride]
        # A row for each cell's start: the binomial chances of the counts, scaled to sum to 1.
        log_law = np.outer(starts, counts - counts[0])
        log_law[:, 1:] += np.cumsum(np.log((n - counts[:-1]) / counts[1:]))
        log_law -= log_law.max(axis=1, keepdims=True)
        law = np.exp(np.maximum(log_law, -100, out=log_law), out=log_law)  # subnormals are slow
        self.law = np.divide(law, law.sum(axis=1, keepdims=True), out=law)
        self.cumulative = np.cumsum(self.law, axis=1)
        self.rates = special.expit((-1 if falls else 1) * np.append(starts[1:], log_odds[-1]))
        # The ranking takes each count as an observed rate, and its distance to Wilson's limit.
        gap = _Z * _Z * (0.5 - counts / n) + _Z * np.sqrt(counts * (n - counts) / n + _Z * _Z / 4)
        distance = np.where(counts < n, gap / (n + _Z * _Z), 0.0)
        self.outcomes = np.array([(n - counts if falls else counts) / n, distance])
        self.seen = self.outcomes[:, int(k - counts[0])]


def _n_ranked_no_higher(function: _Function, first: _Axis, second: _Axis) -> NDArray[np.intp]:
    """For each first count, how many second counts rank no higher than what was seen."""
    seen = function.rank(*first.seen, *second.seen)
    limit = seen + 1e-11 * (1 + abs(seen))  # ties count as no higher
    n_first, n_second = first.outcomes.shape[1], second.outcomes.shape[1]
    if n_first * n_second < 30_000:
        return (function.rank(*first.outcomes[:, :, None], *second.outcomes) <= limit).sum(axis=1)
    found = np.zeros(n_first, dtype=np.intp)
    for power in reversed(range(n_second.bit_length())):  # a bisection for each
        trial = np.minimum(found + 2**power, n_second)
        rank = function.rank(*first.outcomes, *second.outcomes[:, trial - 1])
        found = np.where(rank <= limit, trial, found)
    return found


def _search(function: _Function, first: _Axis, second: _Axis, log_delta: float) -> float:
    """The function's largest value over the cells of the box that Buehler's test leaves."""
    n_lower = _n_ranked_no_higher(function, first, second)
    some = n_lower > 0
    chance = first.law[:, some] @ second.cumulative[:, n_lower[some] - 1].T
    # Taken from δ: the box's two lower sides, and the test in `_ceilings`, which implies its upper
    # sides. The last factor covers rounding, and the counts that the axes leave out.
    log_side = log_delta + _LOG_SIDE_SHARE
    level = (math.exp(log_delta) - math.exp(log_side) * (3 - log_side)) * (1 - 1e-6)
    n_plausible = np.count_nonzero(chance > level, axis=1)
    some = n_plausible > 0
    values = function.value(first.rates[some], second.rates[n_plausible[some] - 1])
    return _past_rounding(values.max())


def _largest(function: _Function, k: Floats, n: Floats, log_delta: float) -> float:
    """The largest bound over ordered pairs of rates, skipping pairs that cannot give it."""
    (k, n), copies = np.unique([k, n], axis=1, return_counts=True)
    log_side = log_delta + _LOG_SIDE_SHARE
    is_searched = (n > 0) & (n <= _MOST_ROWS) & (log_delta >= _LEAST_LOG_DELTA)
    is_searched = is_searched & is_searched[:, None]
    ceilings = np.full(is_searched.shape, np.inf)
    if not is_searched.all():
        upper, lower = num.upper_limit(k, n, log_side), num.lower_limit(k, n, log_side)
        ceilings = function.value(upper[:, None], lower)
    if is_searched.any():
        ceilings = np.where(is_searched, _ceilings(function, k, n, log_side), ceilings)
    alone = np.flatnonzero(copies == 1)
    ceilings[alone, alone] = -np.inf

    @cache
    def coarse(i: int, falls: bool) -> _Axis:
        return _Axis(k[i], n[i], log_side, falls, stride=8)

    best = -math.inf
    for index in np.argsort(-ceilings, axis=None, kind="stable"):
        i, j = divmod(int(index), k.size)
        if ceilings[i, j] <= best:
            break
        axes = (coarse(i, False), coarse(j, True)) if is_searched[i, j] else None
        if not axes or _search(function, *axes, log_delta) > best:
            best = max(best, _bound(function, k[[i, j]], n[[i, j]], log_delta))
    return best


def _ceilings(function: _Function, k: Floats, n: Floats, log_side: float) -> Floats:
    """A quick, looser bound for every pair: Fisher's test on the product of two binomial tails."""
    tails = np.exp(log_side * np.linspace(0, 1, 17)[1:, None])
    upper = np.where(k < n, special.betainccinv(k + 1, n - k, tails), 1.0)
    lower = np.where(k > 0, special.betaincinv(k, n - k + 1, tails), 0.0)
    ceilings = np.full((k.size, k.size), -np.inf)
    for first, second in zip(upper, lower[::-1], strict=True):
        ceilings = np.maximum(ceilings, function.value(first[:, None] * (1 + 1e-9), second))
    return ceilings


def can_pool(sizes: ArrayLike, weights: ArrayLike) -> bool:
    """Whether there are over two rates, with rows so alike in weight that pooling is tighter."""
    n, w = np.abs(_floats(sizes, weights))
    n, w = n[n * w > 0], w[n * w > 0]
    return n.size > 2 and bool(np.abs(w / n * n.sum() / w.sum() - 1).max() ** 2 * n.sum() <= 1)


def weighted_mean_bound(
    counts: ArrayLike, sizes: ArrayLike, weights: ArrayLike, log_delta: float, pooled: bool = False
) -> float:
    """An upper bound on Σ weights·rates, for weights of at least 0 and independent counts.

    A class without rows counts at the rate 1.
    """
    k, n, w = _floats(counts, sizes, weights)
    used = (n > 0) & (w > 0)
    total, unknown = w.sum(), w[~used].sum()
    k, n, w = k[used], n[used], w[used]
    if k.size <= 2:
        k, n, w = (np.pad(array, (0, 2 - k.size)) for array in (k, n, w))
        bound = sum_bound(k, n, w, log_delta)
    elif pooled:
        # Hoeffding's comparison with the binomial needs a count at least 1 below the mean.
        n_errors = n.sum() * num.upper_limit(k.sum(), n.sum(), log_delta)
        n_errors = min(max(n_errors, k.sum() + 1), n.sum())
        # The worst place for those errors is on the heaviest rows.
        order = np.argsort(-w / n)
        bound = np.interp(n_errors, np.r_[0, n[order].cumsum()], np.r_[0, w[order].cumsum()])
    else:
        # The classes' own bounds get more of δ where a few small classes make most of the noise.
        noise = w / w.max() / np.sqrt(n)
        share = min(noise @ noise / noise.sum() ** 2, 0.9)
        caps = num.upper_limit(k, n, log_delta + math.log(share / k.size))
        bound = w.sum() * _chernoff(k, n, w / w.sum(), caps, log_delta + math.log1p(-share))
    return float(min((bound + unknown) * (1 + num.MARGIN), total))


def _chernoff(k: Floats, n: Floats, w: Floats, caps: Floats, log_delta: float) -> float:
    """The largest w·p, over rates p below `caps`, that Chernoff's test on w·k/n leaves.

    The value is that of the Lagrangian dual, so it is safe however well the two searches
    (for the test's tilt, and for the constraint's multiplier) converge.
    """
    seen, per_row, root = float(w @ (k / n)), w / n, partial(scipy.optimize.brentq, disp=False)

    def solve(log_tilt: float) -> tuple[float, float]:
        """The bound that one tilt gives, and a number with the sign of its slope in the tilt."""
        tilt = math.exp(log_tilt)
        drop = -np.expm1(-np.minimum(tilt * per_row, 30))

        def worst_rates(multiplier: float) -> Floats:
            return np.clip(1 / drop - multiplier / per_row, 0, caps)

        def slack(multiplier: float) -> float:
            return tilt * seen + float(n @ np.log1p(-drop * worst_rates(multiplier))) - log_delta

        multiplier, most = 0.0, 2 * np.max(per_row / drop)
        if slack(0.0) < 0:
            multiplier = root(slack, 0, most, xtol=1e-300, rtol=1e-15)
        rates = worst_rates(multiplier)
        tilted = rates * (1 - drop) / (1 - drop * rates)
        return float(w @ rates + multiplier * slack(multiplier)), float(seen - w @ tilted)

    log_tilt, most = math.log(1e-3), math.log(30 / per_row.min())
    if solve(most)[1] <= 0:
        log_tilt = most
    elif solve(log_tilt)[1] < 0:
        log_tilt = root(lambda x: solve(x)[1], log_tilt, most, xtol=1e-12)
    return min(solve(log_tilt)[0], float(w @ caps)) * (1 + 100 * num.MARGIN)


ROWS_PER_LABEL = 3  # with fewer rows than this for each label, the judge is not used
_STEPS_PER_SD = 8  # of each rate's grid
_TAIL_SHARE = 1 / 4000  # of delta, for each tail that is cut off: two of each rate and each count
_LEAST_JUDGED_LOG_DELTA = -25.0  # below it the grids grow too large, so each rate is bounded alone
_ORDERING_LEVEL = 0.95  # not tied to delta, so that the bound grows as delta falls
_GRID_COST = 1.1 / (2 * _STEPS_PER_SD) ** 2  # in log probability; see `_Rate`


def judged_bound(
    n_accused: int, n_rows: int, counts: Sequence[int], sizes: Sequence[int], log_delta: float
) -> float:
    """An upper bound on the failure rate, however bad the judge is.

    Of all `n_rows`, the judge calls `n_accused` failures. A random sample of those rows has true
    labels: `sizes` rows that are (accused, not accused), of which `counts` truly fail. For a lower
    bound, pass the true successes as `counts`, and subtract the result from 1.

    The judge accuses a share w of the rows. The failure rate is w·p1 + (1 - w)·p0, where p1 is the
    rate among accused rows and p0 among the others. Given how many labelled rows are accused, the
    three rates have independent binomial counts, and this is Buehler's bound on all three at once.
    """
    n_labelled = sizes[0] + sizes[1]
    tallies = (n_accused - sizes[0], n_rows - n_labelled), *zip(counts, sizes, strict=True)
    if not all(0 <= count <= size for count, size in tallies):
        raise ValueError(
            f"{list(counts)} failures among {list(sizes)} labelled rows cannot be a sample of "
            f"{n_rows} rows, of which the judge accuses {n_accused}."
        )
    if not n_labelled or n_rows < ROWS_PER_LABEL * n_labelled:
        k, n = np.array(counts[0] + counts[1]), np.array(n_labelled)
        return float(num.upper_limit(k, n, log_delta))

    log_tail = log_delta + math.log(_TAIL_SHARE)
    share, accused, other = (_Rate(count, size, log_tail) for count, size in tallies)
    p1, p0 = accused.grid + accused.slack, other.grid + other.slack
    if log_delta < _LEAST_JUDGED_LOG_DELTA:
        bound = float(_mixed(share.grid, p1[-1:], p0[-1:]).max())
    else:
        chances = _chance_of_looking_as_good(share, accused, other)
        log_level = log_delta + math.log1p(-12 * _TAIL_SHARE) - 3 * _GRID_COST
        excess = np.log(np.maximum(chances, 1e-300)) - log_level
        bound = _largest_plausible(_mixed(share.grid, p1, p0).ravel(), excess.ravel())
    return min(1.0, (bound + share.slack) * (1 + num.MARGIN))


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
        self._range = float(num.lower_limit(k, n, log_tail)), float(num.upper_limit(k, n, log_tail))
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
    chances = (limits <= limits[seen] * (1 + num.MARGIN)).astype(np.float64)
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
