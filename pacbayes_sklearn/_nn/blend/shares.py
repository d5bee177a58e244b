"""How much each member counts, learnt from its scores for rows that it never saw."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

_BIAS_PULL = 1.0
_LEAST_SHARE = 0.03  # of the total; a member with less is not worth its time in `predict`


def _smoothed(labels: NDArray[np.int64], n_classes: int, share: float) -> NDArray[np.float64]:
    """Targets, as classes × rows, with `share` of each label spread over all classes."""
    return (1 - share) * np.eye(n_classes)[:, labels] + share / n_classes


def learn_shares(
    scores: NDArray[np.floating],
    labels: NDArray[np.int64],
    expected: NDArray[np.float64],
    pull: float = 1.5,
    expected_bias: NDArray[np.float64] | float = 0.0,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Shares ≥ 0 and a bias for each class, for which ``Σ share·scores + bias`` has the least log
    loss. `scores` is members × rows × classes. The shares' sum is free, so this also calibrates.

    A share that strays from the `expected` one by d costs `pull`·d² nats.
    """
    n_members, n_rows, n_classes = scores.shape
    scores = np.ascontiguousarray(scores.transpose(0, 2, 1), dtype=np.float64)  # faster sums
    doubt = min(0.02, 1 / n_rows)  # rows without an error do not prove certainty
    targets = _smoothed(labels, n_classes, doubt)
    centre = np.r_[expected, np.zeros(n_classes) + expected_bias]
    pulls = np.r_[np.full(n_members, pull), np.full(n_classes, _BIAS_PULL)]

    def loss(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        # Unlike a matrix product's, einsum's rounding does not depend on the number of threads.
        blended = np.einsum("m,mcr->cr", values[:n_members], scores) + values[n_members:, None]
        logs = log_softmax(blended, axis=0)
        errors, away = np.exp(logs) - targets, values - centre
        gradient = np.r_[np.einsum("mcr,cr->m", scores, errors), errors.sum(1)] + 2 * pulls * away
        return pulls @ away**2 - np.sum(targets * logs), gradient

    def best(allowed: NDArray[np.bool_], least: float) -> NDArray[np.float64]:
        bounds = [(least, None) if one else (0, 0) for one in allowed] + [(None, None)] * n_classes
        return minimize(loss, centre, jac=True, bounds=bounds, method="L-BFGS-B").x

    shares = best(np.ones(n_members, dtype=bool), 0)[:n_members]
    values = best(shares >= _LEAST_SHARE * shares.sum(), 1e-3)  # so that some member is always left
    return values[:n_members], values[n_members:]


def softening(scores: NDArray[np.floating], labels: NDArray[np.int64], smoothing: float) -> float:
    """The factor on `scores`, at most 1, that best fits smoothed labels. It changes no decision."""
    targets = _smoothed(labels, scores.shape[1], smoothing).T

    def loss(factor: float) -> float:
        return -np.sum(targets * log_softmax(factor * scores, axis=1))

    return float(minimize_scalar(loss, bounds=(0.01, 1), method="bounded").x)
