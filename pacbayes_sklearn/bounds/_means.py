"""Upper bounds on the mean of a bounded loss, from its distinct values and their counts.

Arguments are float64 arrays that have been checked. With `weights` m in (0, 1], the target
is the ratio E[m·v]/E[m]. The proofs are in ``docs/maths.md``.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import scipy  # its slow submodules load on first use
from numpy.typing import ArrayLike, NDArray
from scipy import special

from . import _numerics as num
from ._numerics import Floats, Integers

Cells = tuple[Floats, Floats, Floats]  # distinct losses, their counts and their weights

# A certificate stores at most this many distinct pairs of loss and weight.
_MOST_CELLS = 2048
# Gaffke's bound is rounded up to this many bits: too coarse for rounding errors to show.
_BITS = 42
# More distinct values than this are condensed, at an error far below the slack.
_CONDENSE_ABOVE = 4096
_CONDENSE_SLACK = 1e-11
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)


def gaffke(
    values: Floats, counts: Floats, weights: Floats, upper: float, log_delta: float
) -> float:
    """The least y with P[Σⱼ weightsⱼ·(valuesⱼ - y)·Gⱼ + (upper - y)·G₀ > 0] ≤ δ, rounded up.

    Gⱼ ~ Gamma(countsⱼ) and G₀ ~ Gamma(1) are independent.
    """
    values, counts, weights = (array[counts > 0] for array in (values, counts, weights))
    if np.all(values == upper):
        return float(upper)
    scale = UnitScale(values.min(), upper)
    values, slack = scale.to_unit(values), 0.0
    if values.size > _CONDENSE_ABOVE and np.all(weights == 1):
        values, counts = _condense(values, counts)
        weights, slack = np.ones_like(values), _CONDENSE_SLACK
    values, counts, weights = (np.append(array, 1.0) for array in (values, counts, weights))
    return scale.from_unit(_quantile(values, counts, weights, log_delta) * (1 + slack))


def gaffke_is_below(
    values: Floats, counts: Floats, weights: Floats, upper: float, log_delta: float, limit: float
) -> bool:
    """Whether `gaffke` is at most `limit`, up to rounding, at a tenth of its cost."""
    slopes = np.append((weights * (values - limit))[counts > 0], upper - limit)
    counts = np.append(counts[counts > 0], 1.0)
    return bool(counts @ slopes <= 0 and _log_tail(slopes, counts) <= log_delta)


def chernoff(
    values: Floats, counts: Floats, weights: Floats, lower: float, upper: float, log_delta: float
) -> float:
    """The least c above the sample's ratio of means that the kl test rejects, rounded up.

    The test is that of c + weights·(values - c) having mean c.
    """
    if np.all(values[counts > 0] == upper):
        return float(upper)
    scale = UnitScale(lower, upper)
    mass, n = counts * weights, counts.sum()
    ratio = np.minimum(np.average(scale.to_unit(values), weights=mass) * (1 + num.MARGIN), 1.0)
    share, limit = mass.sum() / n, -log_delta / n * (1 + num.MARGIN)

    def is_rejected(c: Floats) -> ArrayLike:
        gap = share * (c - ratio)
        return num.kl(c - gap, c, gap) > limit

    return scale.from_unit(float(num.bisect(is_rejected, ratio, np.ones(()))) * (1 + num.MARGIN))


def tally(losses: Floats, weights: Floats) -> tuple[Floats, Integers, Floats, tuple[float, ...]]:
    """The distinct pairs of loss and weight, as values, counts and weights; and the residuals.

    Too many pairs are merged into cells, each of which keeps its total weight and its weighted
    mean loss. The residuals then say how far the rows lie from their cells. They are the 2-norm
    and the largest magnitude of those distances in weight·(loss - mean loss), then in weight.
    """
    pairs, counts = np.unique(losses + 1j * weights, return_counts=True)
    if pairs.size <= _MOST_CELLS:
        return pairs.real, counts, pairs.imag, ()
    excess = weights * (losses - np.average(losses, weights=weights))
    n_bands = 1 if np.ptp(weights) == 0 else 4
    cells = _bins(excess, _MOST_CELLS // n_bands) * n_bands + _bins(weights, n_bands)
    cells = (np.cumsum(np.bincount(cells) > 0) - 1)[cells]  # renumbered without the empty ones
    counts, mass = np.bincount(cells), np.bincount(cells, weights)
    values = np.clip(np.bincount(cells, weights * losses) / mass, losses.min(), losses.max())
    distances = (own - (np.bincount(cells, own) / counts)[cells] for own in (excess, weights))
    norms = [float(scipy.linalg.norm(own, order)) for own in distances for order in (2, np.inf)]
    return values, counts, mass / counts, tuple(norms)


def _bins(values: Floats, n_bins: int) -> NDArray[np.intp]:
    """Each value's bin. Widths go as density^(-1/3), which minimises the squared distances."""
    ordered = np.sort(values)
    length = np.cumsum(np.diff(ordered) ** (2 / 3))
    last = np.searchsorted(length, length[-1] * np.arange(1, n_bins) / n_bins)
    return np.searchsorted(ordered[last], values)


def gaffke_on_cells(
    cells: Cells, upper: float, log_delta: float, residuals: Sequence[float], centre: float
) -> float:
    """At least `gaffke` of the rows that `tally` merged, whose mean loss was `centre`."""
    # Each of three sums of exponentials strays further than this with a chance below δ/1000.
    nats = math.log(1000) - log_delta
    in_excess, in_weight = np.reshape(residuals, (2, 2)) @ [math.sqrt(2 * nats), nats]
    _, counts, weights = cells
    least_mass = counts @ weights - math.sqrt(2 * nats * (counts @ weights**2))
    if least_mass <= in_weight:
        return float(upper)
    margin = max(gaffke(*cells, upper, log_delta + math.log(0.997)) - centre, 0)
    return float(min(centre + (margin * least_mass + in_excess) / (least_mass - in_weight), upper))


class UnitScale:
    """The map from [lower, upper] to [0, 1], free of overflow at any magnitude."""

    def __init__(self, lower: float, upper: float) -> None:
        self.upper = float(upper)
        self.exponent = math.frexp(max(abs(lower), abs(upper)))[1]
        self.start = math.ldexp(lower, -self.exponent)
        self.span = math.ldexp(upper, -self.exponent) - self.start

    def to_unit(self, values: Floats) -> Floats:
        return (np.ldexp(values, -self.exponent) - self.start) / self.span

    def from_unit(self, share: float) -> float:
        """The inverse, rounded up and capped at `upper`."""
        if share >= 1:
            return self.upper
        value = math.ldexp(self.start + share * self.span, self.exponent)
        return min(math.nextafter(value, math.inf), self.upper)


def _condense(values: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Replace each narrow bin of values in [0, 1] by two points with its first three moments.

    The tail depends on the values through Σ counts·ln(1 - s·(values - y)), and this is Gauss's
    rule for that sum. Bins narrow towards 0 and 1, where the logarithm's singularity may lie.
    """
    position = np.log((values + np.average(values, weights=counts)) / (1 - values + 1e-13))
    bins = (128 * (position - position.min())).astype(np.intp)
    bins = (np.cumsum(np.bincount(bins) > 0) - 1)[bins]  # renumbered without the empty ones
    rows = np.bincount(bins, counts)
    mean = np.bincount(bins, counts * values) / rows
    offset = values - mean[bins]
    mean += np.bincount(bins, counts * offset) / rows  # takes out the long sum's rounding error
    offset = values - mean[bins]
    squares = counts * offset * offset
    deviation = np.sqrt(np.bincount(bins, squares) / rows)
    skew = np.bincount(bins, squares * offset) / np.maximum(rows * deviation**3, 1e-300)
    ratio = np.exp(np.arcsinh(skew / 2))
    points = np.append(mean - deviation / ratio, mean + deviation * ratio)
    return np.clip(points, 0, 1), np.append(rows / (1 + ratio**-2), rows / (1 + ratio**2))


def _quantile(values: Floats, counts: Floats, weights: Floats, log_delta: float) -> float:
    """Gaffke's bound for values in [0, 1] that already include the extra row at 1."""
    target = special.ndtri_exp(log_delta)

    @cache
    def excess(y: float) -> float:
        """Positive where y is too small. As a normal score, it is nearly linear in y."""
        slopes = weights * (values - y)
        side = 1 if counts @ slopes <= 0 else -1  # the smaller tail is the accurate one
        return side * special.ndtri_exp(_log_tail(side * slopes, counts)) - target

    # Bracket the root, in growing steps from the mean.
    mass, top = counts * weights, 1 - 2.0**-_BITS
    low = high = min(np.average(values, weights=mass), top)
    spread = math.sqrt(counts @ (weights * (values - low)) ** 2) / mass.sum()
    step = max(spread * (1 + abs(target)), low * 2.0**-_BITS)
    while excess(high) > 0:
        if high == top:
            return 1.0
        low, high, step = high, min(high + step, top), 4 * step
    while excess(low) <= 0:
        low, high, step = max(low - step, (low + values.min()) / 2), low, 4 * step
        if low == high:
            return high * (1 + num.MARGIN)
    root = scipy.optimize.brentq(excess, low, high, xtol=1e-300, rtol=2.0**-_BITS / 8, maxiter=500)

    # Go to the first safe point of a fixed grid, so that the bound is monotone in δ to the
    # last bit, whichever way the search went.
    unit = math.ldexp(1, math.frexp(root)[1] - _BITS)
    nearest = min(round(root / unit) * unit, top)
    return (nearest + unit * (excess(nearest) > 0)) * (1 + 2.0**-_BITS)


def _log_tail(slopes: Floats, counts: Floats) -> float:
    """ln P[Σⱼ slopesⱼ·Gⱼ > 0], for independent Gⱼ ~ Gamma(countsⱼ).

    It is ∫ M(s)/s ds/(2πi), where M(s) = Π(1 - s·slopes)^-counts, along any path that crosses
    the real axis between 0 and M's first pole. The path taken crosses at the saddle point.
    """
    if slopes.max() <= 0:
        return -math.inf
    slopes = slopes / slopes.max()  # puts the first pole at 1

    def gradient(logit: float) -> float:
        tilt = special.expit(logit) * slopes
        return math.asinh(counts @ (tilt / (1 - tilt)) - 1)

    first, last = -math.log(2 * counts.sum()), 25.0
    if gradient(last) <= 0:  # the tail is below exp(-1e10), and Markov's inequality will do
        return float(-counts @ np.log1p(-special.expit(last) * slopes))
    tilt = special.expit(scipy.optimize.brentq(gradient, first, last, xtol=1e-9)) * slopes
    # With s = saddle·(1 + z), the factor 1/s is one more pole, at z = -1.
    integral = _descend(np.append(tilt / (1 - tilt), -1.0), np.append(counts, 1.0))
    return float(-counts @ np.log1p(-tilt)) + math.log(integral / math.pi)


def _descend(inverse_poles: Floats, counts: Floats) -> float:
    """Im ∫ Π(1 - z·inverse_poles)^-counts dz, from a saddle point at 0 to infinity above it.

    On a vertical line the integrand can oscillate for millions of turns before it fades. This
    path is made of straight steps downhill, on which it hardly turns. Every pole is real and
    downhill always leads away from the real axis, so no pole is crossed. Steps are short enough
    for the Gauss-Legendre rule to be exact to rounding.
    """
    inverse = inverse_poles.astype(np.complex128)  # 1/(pole - z), at the current z
    fractions = np.append((_NODES + 1) / 2, 1.0)[:, None]  # the nodes, then the step's end
    z, log_height, total, direction, fall = 0j, 0j, 0.0, 1j, 0.0
    while True:
        closeness = np.abs(inverse)
        curvature = math.sqrt(counts @ closeness**2)
        step = direction / max(closeness.max() / 0.6, curvature / 3, fall / 12)
        # ln(1 + x + iy) by parts, since NumPy's complex log1p loses small arguments.
        shift = -step * inverse
        x, y = fractions * shift.real, fractions * shift.imag
        log_modulus, angle = np.log1p(x * (2 + x) + y * y) / 2, np.arctan2(y, 1 + x)
        logs = log_height - log_modulus @ counts - 1j * (angle @ counts)
        total += (step / 2 * (_NODE_WEIGHTS @ np.exp(logs[:-1]))).imag
        z, log_height, inverse = z + step, logs[-1], inverse / (1 + shift)
        if not abs(z) * math.exp(log_height.real) > 1e-16 * abs(total):
            return total
        gradient = complex(counts @ inverse.real, counts @ inverse.imag)
        fall = abs(gradient)
        direction = -gradient.conjugate() / fall


# Rows from strata of fixed sizes are independent, but their means differ, which Gaffke's bound does
# not allow. Either they are partitioned into blocks that have one mean, or they get `betting`.
# A bet's odds are 6·2^step over the root of the effective number of rows. The middle step suits
# a rate near 10%, and the further a step is from it, the less of the wealth its bet gets.
_STEPS = np.arange(-5, 9)
_LOG_WEALTH = -np.abs(_STEPS) / 2 - np.logaddexp.reduce(-np.abs(_STEPS) / 2)


def best_n_blocks(sizes: Floats, shares: Floats) -> int:
    """The number of blocks that gives the least margin, or 0 if other bounds promise less.

    Margins are forecast from the sizes alone, for a rate near 10%. Few blocks are costly, since
    Gaffke's bound adds one at the worst loss. So are blocks of uneven sizes.
    """
    n_blocks = np.arange(1, sizes.min() + 1)
    rows, n_larger = np.divmod(sizes[:, None], n_blocks)
    variance = shares**2 @ ((n_blocks - n_larger) / rows + n_larger / (rows + 1)) / n_blocks**2
    margins = 0.5 * np.sqrt(variance) + 1.4 / n_blocks
    otherwise = 0.8 * math.sqrt(shares**2 @ (1 / sizes)) + 2 * np.max(shares / sizes)
    return int(n_blocks[margins.argmin()]) if margins.min() < otherwise else 0


def blocks(
    losses: Sequence[Floats], sizes: Floats, shares: Floats, n_blocks: int
) -> tuple[Floats, Floats]:
    """The mean loss and the weight of each block that has a row that counts.

    `losses` has an array for each stratum, of the rows that count. The partition is seeded by
    the sorted ranks, so neither the order of the rows nor that of the strata can matter.
    """
    values = np.unique(np.concatenate(losses))
    strata = sorted(
        (int(n), np.searchsorted(values, np.sort(own)).astype("<i8").tobytes(), share)
        for n, own, share in zip(sizes, losses, shares, strict=True)
    )
    rng = num.generator_from(b"".join(b"%d:%b" % stratum[:2] for stratum in strata))
    total, mass = np.zeros((2, n_blocks))
    for n, ranks, share in strata:
        own = values[np.frombuffer(ranks, "<i8")]
        block = rng.permutation(n)[: own.size] % n_blocks
        per_row = share / np.bincount(np.arange(n) % n_blocks)
        total += per_row * np.bincount(block, own, n_blocks)
        mass += per_row * np.bincount(block, minlength=n_blocks)
    return total[mass > 0] / mass[mass > 0], np.minimum(mass[mass > 0], 1)


def betting(
    cells: Cells,
    limits: tuple[float, float],
    log_delta: float,
    *,
    residuals: Sequence[float],
    n_effective: float,
    unseen: float,
) -> float:
    """The least mean at which a fixed mixture of bets against it has grown to 1/δ, rounded up.

    `cells` and `residuals` come from `tally`. The strata without rows have the total
    weight `unseen`. `n_effective` is the sum of the squared weights of all rows, counted or not.
    """
    scale, (values, counts, weights) = UnitScale(*limits), cells
    if np.all(values == scale.upper):
        return scale.upper
    values = scale.to_unit(values)
    centre = min(np.average(values, weights=counts * weights), 1.0)
    in_excess, _, in_weight, _ = residuals or (0.0,) * 4
    odds = 6 * 2.0**_STEPS / math.sqrt(n_effective)
    stakes = odds / (1 + odds)

    def is_rejected(y: Floats) -> bool:
        if y >= 1:
            return True
        growth = np.log1p(np.outer(stakes, weights * (y - values) / (1 - y))) @ counts
        merged = (in_excess / (limits[1] - limits[0]) + (y - centre) * in_weight) / (1 - y)
        growth -= stakes * unseen + (odds * merged) ** 2 / 2
        return np.logaddexp.reduce(_LOG_WEALTH + growth) > -log_delta * (1 + 1000 * num.MARGIN)

    bound = num.bisect(is_rejected, np.array(centre), np.ones(()))
    return scale.from_unit(float(bound) * (1 + num.MARGIN))
