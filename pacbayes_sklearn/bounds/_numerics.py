"""Argument checks and one-sided float64 arithmetic behind :mod:`bounds`."""

import hashlib
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# Relative slack that outweighs the rounding error of the formulas in this package.
MARGIN = 1e-12
# Below this ln δ, binomial tails are too close to underflow to use directly.
_LOG_UNDERFLOW = -500.0


def checked(name: str, value: ArrayLike, rule: str, holds: Callable[[Floats], ArrayLike]) -> Floats:
    """Return `value` as float64, or raise if `holds` fails anywhere (as it does on NaN)."""
    try:
        raw = np.asarray(value)
        if raw.dtype.kind not in "biufO":
            raise TypeError
        array = raw.astype(np.float64) + 0.0  # turns -0.0 into 0.0
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be {rule}; got {value!r}.") from None
    bad = ~np.asarray(holds(array))
    if bad.any():
        raise ValueError(f"{name} must be {rule}; got {np.asarray(array)[bad].flat[0]}.")
    return array


def rate(name: str, value: ArrayLike) -> Floats:
    return checked(name, value, "in [0, 1]", lambda v: (v >= 0) & (v <= 1))


def open_rate(name: str, value: ArrayLike) -> Floats:
    return checked(name, value, "strictly between 0 and 1", lambda v: (v > 0) & (v < 1))


def non_negative(name: str, value: ArrayLike) -> Floats:
    return checked(name, value, "at least 0", lambda v: v >= 0)


def count(name: str, value: ArrayLike, least: int = 1) -> Floats:
    rule = f"a whole number, at least {least}"
    return checked(name, value, rule, lambda v: np.isfinite(v) & (v >= least) & (v == np.floor(v)))


def log_delta(delta: ArrayLike) -> Floats:
    return np.log(open_rate("delta", delta))


def single(name: str, value: Floats) -> float:
    if value.ndim:
        raise ValueError(f"{name} must be one number; got {value}. Make one call for each.")
    return float(value)


def unwrap(array: ArrayLike) -> Any:
    """Return a float for a scalar, and the array otherwise."""
    array = np.asarray(array)
    return float(array) if array.ndim == 0 else array


def round_up(bound: Floats) -> Any:
    """Push a closed-form bound past its rounding error, and cap it at 1."""
    return unwrap(np.minimum(bound * (1 + MARGIN), 1.0))


def generator_from(content: bytes) -> np.random.Generator:
    """Random numbers that are the same for the same sample, and unrelated for any other."""
    return np.random.default_rng(int.from_bytes(hashlib.sha256(content).digest(), "little"))


def bisect(is_safe: Callable[[Floats], ArrayLike], unsafe: Floats, safe: Floats) -> Floats:
    """Narrow non-negative brackets to adjacent floats and return their safe ends.

    Halving the bit patterns, not the values, gives full relative precision near 0.
    """
    bad, good = (np.array(end).view(np.int64) for end in np.broadcast_arrays(unsafe, safe))
    while (np.abs(good - bad) > 1).any():
        middle = np.asarray(bad + (good - bad) // 2)
        accept = is_safe(middle.view(np.float64))
        good, bad = np.where(accept, middle, good), np.where(accept, bad, middle)
    return good.view(np.float64)


def first(holds: Callable[[int], bool], most: int, too_few: int = 0) -> int | None:
    """A whole number at which `holds` turns true, above `too_few`. None if not by `most`."""
    while not holds(enough := min(2 * too_few + 1, most)):
        if enough == most:
            return None
        too_few = enough
    return bisect_left(range(enough), True, lo=too_few + 1, key=holds)


def _kl_term(a: Floats, b: Floats, gap: Floats) -> Floats:
    """a·ln(a/b) + gap, where gap = b - a. It is never negative, so sums do not cancel."""
    x = gap / a
    series = x * x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x * (1 / 5 - x * (1 / 6 - x / 7)))))
    near = np.where(np.abs(x) < 3e-3, series, x - np.log1p(x))
    far = gap + a * (np.log(a) - np.log(b))
    return np.where(a == 0, b, np.where((x > -0.5) & (x < 1e6), a * near, far))


def kl(q: Floats, p: Floats, gap: Floats | None = None) -> Floats:
    """kl(q‖p). Pass `gap` where p - q is known more precisely than by subtraction."""
    gap = p - q if gap is None else gap
    with np.errstate(all="ignore"):
        return _kl_term(q, p, gap) + _kl_term(1 - q, 1 - p, -gap)


def kl_inverse(q: Floats, c: Floats, towards: float) -> Floats:
    """The p between q and `towards` (0 or 1) at which kl(q‖p) reaches c, or just past it."""
    q, c = np.broadcast_arrays(q, c)
    limit = c * (1 + MARGIN)
    root = bisect(lambda p: kl(q, p) > limit, q, np.full(q.shape, towards))
    return np.where(c == 0, q, root)


def binomial_tail_inverse(k: Floats, n: Floats, log_delta: Floats) -> Floats:
    """The largest p with ln P[Bin(n, p) ≤ k] ≥ `log_delta`, or just above it."""
    k, n, log_delta = np.broadcast_arrays(k, n, log_delta)
    tiny = log_delta < _LOG_UNDERFLOW

    def is_safe(p: Floats) -> ArrayLike:
        with np.errstate(all="ignore"):
            log_tail = np.log(special.betaincc(k + 1, n - k, p))
            if tiny.any():  # an upper bound will do: the terms fall at least geometrically from k
                ratio = k * (1 - p) / ((n - k + 1) * p)
                log_choose = -np.log1p(n) - special.betaln(k + 1, n - k + 1)
                log_term = log_choose + special.xlogy(k, p) + special.xlog1py(n - k, -p)
                ceiling = np.where(ratio < 1, log_term - np.log1p(-ratio) + MARGIN * n, 0.0)
                log_tail = np.where(tiny, ceiling, log_tail)
        return log_tail < log_delta

    root = bisect(is_safe, np.zeros(k.shape), np.ones(k.shape)) * (1 + 100 * MARGIN)
    # Chernoff's bound is valid too and equal at k = 0; the minimum keeps the two ordered.
    if not ((root < 1) & (kl(k / n, np.minimum(root, 1)) < -log_delta / n)).all():
        root = np.minimum(root, kl_inverse(k / n, -log_delta / n, 1.0))
    return np.where(k == n, 1.0, root)


def upper_limit(k: Floats, n: Floats, log_delta: float) -> Floats:
    """The binomial upper bound on each rate. Without rows it is 1."""
    return binomial_tail_inverse(np.where(n > 0, k, 1.0), np.maximum(n, 1), np.array(log_delta))


def lower_limit(k: Floats, n: Floats, log_delta: float) -> Floats:
    """The binomial lower bound on each rate, precise near 0. Without rows it is 0."""
    if log_delta < _LOG_UNDERFLOW:
        return kl_inverse(k / np.maximum(n, 1), -log_delta / np.maximum(n, 1), 0.0)
    delta, zeros = np.exp(log_delta), np.zeros(np.shape(k))
    root = bisect(lambda p: special.betainc(k, n - k + 1, p) < delta, zeros + 1, zeros)
    return np.where(k > 0, root * (1 - 100 * MARGIN), 0.0)


def _xi(n: float) -> float:
    """Maurer's ξ(n), which equals 1 plus Ramanujan's Q(n) = Σₖ n!/((n - k)!·nᵏ)."""
    if n > 1e6:  # the next term of the expansion is negative
        return float(np.sqrt(np.pi * n / 2) + 2 / 3 + np.sqrt(np.pi / (2 * n)) / 12)
    steps = np.arange(min(n, 12 * np.sqrt(n) + 50))  # later terms are below 1e-30
    return float(1 + np.cumprod(1 - steps / n).sum())


def log_constant(n: ArrayLike, exact: bool) -> Floats:
    """ln ξ(n), or the published ln 2√n."""
    return np.log(np.vectorize(_xi, otypes=[float])(n) if exact else 2 * np.sqrt(n))
