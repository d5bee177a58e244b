"""An upper bound on a weighted sum of many rates. The proof is in ``docs/maths.md``."""

from __future__ import annotations

import math

import numpy as np
import scipy  # its slow submodules load on first use
from numpy.typing import ArrayLike

from . import _numerics as num
from ._numerics import Floats
from ._two_rates import sum_bound


def can_pool(sizes: ArrayLike, weights: ArrayLike) -> bool:
    """Whether there are over two rates, with rows so alike in weight that pooling is tighter."""
    n, w = np.asarray(sizes, dtype=np.float64), np.abs(np.asarray(weights, dtype=np.float64))
    n, w = n[n * w > 0], w[n * w > 0]
    return n.size > 2 and bool(np.abs(w / n * n.sum() / w.sum() - 1).max() ** 2 * n.sum() <= 1)


def weighted_mean_bound(
    counts: ArrayLike, sizes: ArrayLike, weights: ArrayLike, log_delta: float, pooled: bool = False
) -> float:
    """An upper bound on Σ weights·rates, for weights of at least 0 and independent counts.

    A class without rows counts at the rate 1.
    """
    k, n, w = (np.asarray(array, dtype=np.float64) for array in (counts, sizes, weights))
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
    seen, per_row = float(w @ (k / n)), w / n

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
            multiplier = scipy.optimize.brentq(slack, 0, most, xtol=1e-300, rtol=1e-15, disp=False)
        rates = worst_rates(multiplier)
        tilted = rates * (1 - drop) / (1 - drop * rates)
        return float(w @ rates + multiplier * slack(multiplier)), float(seen - w @ tilted)

    log_tilt, most = math.log(1e-3), math.log(30 / per_row.min())
    if solve(most)[1] <= 0:
        log_tilt = most
    elif solve(log_tilt)[1] < 0:
        log_tilt = scipy.optimize.brentq(
            lambda x: solve(x)[1], log_tilt, most, xtol=1e-12, disp=False
        )
    return min(solve(log_tilt)[0], float(w @ caps)) * (1 + 100 * num.MARGIN)
