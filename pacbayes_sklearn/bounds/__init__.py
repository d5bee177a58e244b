"""Upper bounds on a true error rate or mean loss, each holding with probability 1 - δ or more.

A bound on a rate broadcasts over arrays, returns a float for scalars and is capped at 1. A
bound on a mean, or on two rates, returns one float. All err only on the safe side.
Arguments out of range, or NaN, raise :class:`ValueError`.
The formulas and their sources are in ``docs/maths.md``.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from . import _means, _rates
from . import _numerics as num
from ._means import Cells

__all__ = [
    "binary_kl",
    "binomial_bound",
    "chernoff_bound",
    "chernoff_mean_bound",
    "gaffke_bound",
    "kl_inverse_lower",
    "kl_inverse_upper",
    "monte_carlo_bound",
    "pac_bayes_catoni_bound",
    "pac_bayes_classic_bound",
    "pac_bayes_kl_bound",
    "pac_bayes_lambda_bound",
    "pac_bayes_quad_bound",
    "required_sample_size",
    "two_rate_bound",
]


def binary_kl(q: ArrayLike, p: ArrayLike) -> Any:
    """The divergence kl(q‖p) between Bernoulli laws with means `q` and `p`, in nats.

    >>> round(binary_kl(0.1, 0.2), 5)
    0.03669
    """
    return num.unwrap(num.kl(num.rate("q", q), num.rate("p", p)))


def kl_inverse_upper(q: ArrayLike, c: ArrayLike) -> Any:
    """The largest p with kl(q‖p) ≤ c, rounded up."""
    return num.unwrap(num.kl_inverse(num.rate("q", q), num.non_negative("c", c), 1.0))


def kl_inverse_lower(q: ArrayLike, c: ArrayLike) -> Any:
    """The smallest p with kl(q‖p) ≤ c, rounded down."""
    return num.unwrap(num.kl_inverse(num.rate("q", q), num.non_negative("c", c), 0.0))


def _counts(n_errors: ArrayLike, n_samples: ArrayLike, least: int = 1) -> tuple[num.Floats, ...]:
    k, n = num.count("n_errors", n_errors, least=0), num.count("n_samples", n_samples, least)
    if np.any(k > n):
        raise ValueError(f"n_errors ({k}) cannot exceed n_samples ({n}).")
    return k, n


def chernoff_bound(n_errors: ArrayLike, *, n_samples: ArrayLike, delta: ArrayLike) -> Any:
    """Chernoff's bound for a fixed classifier with `n_errors` on `n_samples` unseen rows."""
    k, n = _counts(n_errors, n_samples)
    return kl_inverse_upper(k / n, -num.log_delta(delta) / n)


def binomial_bound(n_errors: ArrayLike, *, n_samples: ArrayLike, delta: ArrayLike) -> Any:
    """The binomial tail (Clopper-Pearson) bound for a fixed classifier on unseen rows.

    It is never larger than :func:`chernoff_bound`.

    >>> round(binomial_bound(31, n_samples=460, delta=0.035), 4)
    0.0922
    """
    k, n = _counts(n_errors, n_samples)
    return num.unwrap(num.binomial_tail_inverse(k, n, num.log_delta(delta)))


def two_rate_bound(
    n_errors: ArrayLike,
    *,
    n_samples: ArrayLike,
    delta: float,
    function: Literal["sum", "ratio"] = "sum",
    weights: ArrayLike = (1, 1),
) -> float:
    """An exact upper bound on a weighted sum, or the ratio, of two rates on separate rows.

    It is much tighter than combining two calls of :func:`binomial_bound`.

    Parameters
    ----------
    n_errors : pair of int
        The events counted in each of two independent samples, such as two subgroups.
    n_samples : pair of int
        The rows in each. With 0 rows, that rate may be anything.
    delta : float in (0, 1)
        The failure probability.
    function : {"sum", "ratio"}, default="sum"
        Bound w₁p₁ + w₂p₂, or w₁p₁/(w₂p₂). For a lower bound on a sum, negate the weights and the
        result; on a ratio, swap the samples and take the reciprocal.
    weights : pair of float, default=(1, 1)
        w₁ and w₂, fixed without looking at the counts. A sum takes any signs.

    Returns
    -------
    float
        The bound. That on a ratio is infinite if the second count is 0.

    Examples
    --------
    A model errs on 30% of one subgroup and 20% of another. How much worse can the first be?

    >>> counts = {"n_errors": [45, 70], "n_samples": [150, 350], "delta": 0.05}
    >>> round(two_rate_bound(**counts, weights=[1, -1]), 3)
    0.174
    >>> round(two_rate_bound(**counts, function="ratio"), 2)
    1.97
    """
    w = num.checked("weights", weights, "finite numbers", np.isfinite)
    log_delta = num.single("delta", num.log_delta(delta))
    for name, pair in ("n_errors", n_errors), ("n_samples", n_samples), ("weights", w):
        if np.shape(pair) != (2,):
            raise ValueError(f"{name} must hold two numbers, one for each rate; got {pair!r:.80}.")
    k, n = _counts(n_errors, n_samples, least=0)
    if function == "ratio":
        num.checked("weights", w, "positive for a ratio", lambda v: v > 0)
        return float(w[0] / w[1] * _rates.ratio_bound(k, n, log_delta))
    if function != "sum":
        raise ValueError(f'function must be "sum" or "ratio"; got {function!r}.')
    if w[0] >= 0:
        return _rates.sum_bound(k, n, w, log_delta)
    # w₁p₁ is w₁ + |w₁|(1 - p₁), so the first sample's other rows are counted.
    return float(w[0] + _rates.sum_bound([n[0] - k[0], k[1]], n, [-w[0], w[1]], log_delta))


def monte_carlo_bound(empirical_risk: ArrayLike, *, n_trials: ArrayLike, delta: ArrayLike) -> Any:
    """Bound the expectation of a mean of `n_trials` independent trials in [0, 1]."""
    risk = num.rate("empirical_risk", empirical_risk)
    return kl_inverse_upper(risk, -num.log_delta(delta) / num.count("n_trials", n_trials))


def required_sample_size(
    risk_bound: ArrayLike, *, delta: ArrayLike = 0.05, empirical_risk: ArrayLike = 0.0
) -> Any:
    """The number of unseen rows with which :func:`binomial_bound` reaches a target.

    It does not plan a test, since it takes the observed error as known. If `empirical_risk` is
    the true error, this many rows reach the target only about half the time. For the rows that
    pass with a chosen probability, use :meth:`pacbayes_sklearn.Requirements.plan`.

    Parameters
    ----------
    risk_bound : array-like in (0, 1)
        The certificate wanted.
    delta : array-like in (0, 1), default=0.05
        The failure probability.
    empirical_risk : array-like, default=0.0
        The error rate that you expect to observe; the count of errors is rounded up.

    Returns
    -------
    int or ndarray of int
        Rows for the bound alone. Training needs more.

    Examples
    --------
    >>> required_sample_size(0.05, delta=0.05)
    59
    """
    target = num.open_rate("risk_bound", risk_bound)
    risk = num.rate("empirical_risk", empirical_risk)
    if np.any(risk >= target):
        raise ValueError(
            f"No number of rows certifies {target} at an observed error of {risk}. "
            "Choose a risk_bound above empirical_risk."
        )
    delta = num.open_rate("delta", delta)
    sizes = np.vectorize(_sample_size, otypes=[np.int64])(target, risk, delta)
    return int(sizes) if sizes.ndim == 0 else sizes


def _sample_size(target: float, risk: float, delta: float) -> int:
    def reached(k: int, n: int) -> bool:
        return n > k and binomial_bound(k, n_samples=n, delta=delta) <= target

    def suffices(k: int) -> bool:
        return reached(k, int(k / risk * (1 + num.MARGIN)))

    # The bound is a sawtooth in n, so find the fewest errors first, then the fewest rows.
    errors = num.first(suffices, most=int(2**53 * risk)) if risk else 0
    rows = None if errors is None else num.first(lambda n: reached(errors, n), most=2**53)
    if rows is None:
        raise ValueError("This target needs more than 2**53 rows. Raise risk_bound.")
    return rows


def _limit(name: str, value: float) -> float:
    rule = "a finite number (clip a loss that has no limit)"
    return num.single(name, num.checked(name, value, rule, np.isfinite))


def _sample(values: ArrayLike, counts: ArrayLike | None, lower: float, upper: float) -> Cells:
    """Check a sample of losses, and return its distinct values, their counts and unit weights."""
    rule = "finite numbers (give a missing loss the value of upper)"
    losses = num.checked("values", values, rule, np.isfinite)
    if losses.ndim != 1:
        raise ValueError(f"values must hold one loss for each row; got shape {losses.shape}.")
    if np.any(losses > upper):
        raise ValueError(
            f"values reach {losses.max()}, above upper={upper}. Set upper to the most that the "
            "loss can ever be, not to the most seen, or clip the loss and say so."
        )
    if np.any(losses < lower):
        raise ValueError(
            f"values go down to {losses.min()}, below lower={lower}. Set lower to the least that "
            "the loss can ever be, or use gaffke_bound, which needs no lower limit."
        )
    tally = np.ones_like(losses) if counts is None else num.count("counts", counts, least=0)
    if tally.shape != losses.shape:
        raise ValueError(
            f"counts has shape {tally.shape} and values {losses.shape}. Give one count for each "
            "value, or leave counts out."
        )
    if tally.sum() > 2**53:
        raise ValueError("counts add up to more than 2**53 rows. Bound a smaller sample.")
    distinct, index = np.unique(losses, return_inverse=True)
    return distinct, np.bincount(index, tally).astype(np.float64), np.ones_like(distinct)


def gaffke_bound(
    values: ArrayLike, *, counts: ArrayLike | None = None, upper: float, delta: float
) -> float:
    """Gaffke's bound on the mean of a loss that cannot exceed `upper`.

    It adapts to the spread of the losses, and on losses of 0 and 1 it is
    :func:`binomial_bound`. It is computed without sampling.

    Parameters
    ----------
    values : array-like of shape (n_values,)
        The losses on independent, identically distributed rows. They may be negative.
    counts : array-like of int of shape (n_values,), default=None
        How many rows had each value. By default, one each.
    upper : float
        The most that the loss can ever be, **fixed without looking at** `values`.
    delta : float in (0, 1)
        The failure probability.

    Returns
    -------
    float
        The bound, in the units of the loss. With no rows it is `upper`.

    See Also
    --------
    chernoff_mean_bound : A looser bound with an older proof.

    Notes
    -----
    The bound is the 1 - δ quantile of the mean of the losses and one more at `upper`, under
    flat Dirichlet weights. Its proof is recent: see "Bounded means" in :doc:`/maths`.

    Examples
    --------
    Of 500 decisions, 330 cost nothing, 140 cost 1 and 30 cost 5, which is 0.58 on average.

    >>> round(gaffke_bound([0, 1, 5], counts=[330, 140, 30], upper=5, delta=0.05), 4)
    0.6819
    """
    upper = _limit("upper", upper)
    log_delta = num.single("delta", num.log_delta(delta))
    return _means.gaffke(*_sample(values, counts, -np.inf, upper), upper, log_delta)


def chernoff_mean_bound(
    values: ArrayLike,
    *,
    counts: ArrayLike | None = None,
    lower: float = 0.0,
    upper: float,
    delta: float,
) -> float:
    """Chernoff's kl bound on the mean of a loss that lies between `lower` and `upper`.

    It is looser than :func:`gaffke_bound`, has an older proof, and takes the same arguments. It
    also needs `lower`, the least that the loss can ever be, **fixed without looking at** `values`.
    It reads only the mean of the losses and their number. On losses of 0 and 1 it is
    :func:`chernoff_bound`.
    """
    lower, upper = _limit("lower", lower), _limit("upper", upper)
    if lower > upper:
        raise ValueError(f"lower={lower} is above upper={upper}. Set lower to the least loss.")
    log_delta = num.single("delta", num.log_delta(delta))
    return _means.chernoff(*_sample(values, counts, lower, upper), lower, upper, log_delta)


def _risk_and_complexity(
    risk: ArrayLike, kl: ArrayLike, n_samples: ArrayLike, delta: ArrayLike, exact: bool
) -> tuple[num.Floats, num.Floats]:
    n = num.count("n_samples", n_samples)
    nats = num.non_negative("kl", kl) + num.log_constant(n, exact) - num.log_delta(delta)
    return num.rate("empirical_risk", risk), nats / n


def pac_bayes_kl_bound(
    empirical_risk: ArrayLike,
    *,
    kl: ArrayLike,
    n_samples: ArrayLike,
    delta: ArrayLike,
    exact_constant: bool = False,
) -> Any:
    """The PAC-Bayes-kl bound: kl⁺(L̂, B), with B = (KL + ln(2√n/δ))/n.

    Parameters
    ----------
    empirical_risk : array-like in [0, 1]
        L̂, the posterior's expected error on the certification rows, or an upper bound on it.
    kl : array-like
        KL(posterior ‖ prior), in nats.
    n_samples : array-like of int
        n, the number of rows that the prior never saw.
    delta : array-like in (0, 1)
        The failure probability.
    exact_constant : bool, default=False
        Replace the published 2√n by the smaller, exact ξ(n).

    Examples
    --------
    >>> round(pac_bayes_kl_bound(0.065, kl=1.5, n_samples=1840, delta=0.025), 4)
    0.0933
    """
    risk, b = _risk_and_complexity(empirical_risk, kl, n_samples, delta, exact_constant)
    return kl_inverse_upper(risk, b)


def pac_bayes_classic_bound(
    empirical_risk: ArrayLike,
    *,
    kl: ArrayLike,
    n_samples: ArrayLike,
    delta: ArrayLike,
    exact_constant: bool = False,
) -> Any:
    """L̂ + √(B/2), a relaxation of :func:`pac_bayes_kl_bound` with the same arguments."""
    risk, b = _risk_and_complexity(empirical_risk, kl, n_samples, delta, exact_constant)
    return num.round_up(risk + np.sqrt(b / 2))


def pac_bayes_quad_bound(
    empirical_risk: ArrayLike,
    *,
    kl: ArrayLike,
    n_samples: ArrayLike,
    delta: ArrayLike,
    exact_constant: bool = False,
) -> Any:
    """(√(L̂ + B/2) + √(B/2))², a relaxation of :func:`pac_bayes_kl_bound`."""
    risk, b = _risk_and_complexity(empirical_risk, kl, n_samples, delta, exact_constant)
    return num.round_up((np.sqrt(risk + b / 2) + np.sqrt(b / 2)) ** 2)


def pac_bayes_lambda_bound(
    empirical_risk: ArrayLike,
    *,
    kl: ArrayLike,
    n_samples: ArrayLike,
    delta: ArrayLike,
    lam: ArrayLike | None = None,
    exact_constant: bool = False,
) -> Any:
    """(L̂ + B/λ)/(1 - λ/2), a relaxation of :func:`pac_bayes_kl_bound`.

    It holds for every `lam` in (0, 2) at once. ``lam=None`` takes the best one, at which
    it equals :func:`pac_bayes_quad_bound`.
    """
    risk, b = _risk_and_complexity(empirical_risk, kl, n_samples, delta, exact_constant)
    if lam is None:
        lam = 2 / (np.sqrt(2 * risk / b + 1) + 1)
    lam = num.checked("lam", lam, "strictly between 0 and 2", lambda v: (v > 0) & (v < 2))
    return num.round_up((risk + b / lam) / (1 - lam / 2))


def pac_bayes_catoni_bound(
    empirical_risk: ArrayLike,
    *,
    kl: ArrayLike,
    n_samples: ArrayLike,
    delta: ArrayLike,
    beta: ArrayLike,
) -> Any:
    """Catoni's bound: (1 - exp(-βL̂ - (KL + ln(1/δ))/n))/(1 - exp(-β)).

    `beta` must be positive and **fixed without the certification rows**: the minimum over several
    values is no bound. The other arguments are those of :func:`pac_bayes_kl_bound`.
    """
    risk = num.rate("empirical_risk", empirical_risk)
    beta = num.checked("beta", beta, "positive and finite", lambda v: (v > 0) & np.isfinite(v))
    nats = num.non_negative("kl", kl) - num.log_delta(delta)
    exponent = beta * risk + nats / num.count("n_samples", n_samples)
    return num.round_up(np.expm1(-exponent) / np.expm1(-beta))
