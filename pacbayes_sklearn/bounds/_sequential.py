"""Evidence that a mean loss is below a limit, which may be read after every batch.

It is the wealth of someone who starts with 1 and bets on that. If the mean is at the limit or
above it, the wealth ever reaches 1/δ with probability at most δ. The proof is under "Stopping when
proved" in ``docs/maths.md``. Stored tests and certificates depend on the constants.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ._numerics import MARGIN, Floats

N_BETS = 24
# Each bet is the best one for a rate whose log odds lie this far below the limit's.
_DROPS = np.geomspace(0.01, 4, N_BETS)
# Small drops take so many rows to prove that few users wait, so their bets get less of the wealth.
_SHARES = np.minimum(_DROPS / 0.25, 1) ** 2
_LOG_SHARES = np.log(_SHARES / _SHARES.sum())


def log_growth(gains: Floats, counts: ArrayLike, limit: float) -> Floats:
    """Each bet's log wealth, after `counts` rows with each of these `gains`, in any order.

    A gain is weight·(limit - loss). Losses and weights lie in [0, 1], and the limit strictly
    inside. The mean that is tested is E[weight·loss] / E[weight].
    """
    stakes = -np.expm1(-_DROPS) / (1 - limit + limit * np.exp(-_DROPS))  # below 1 / (1 - limit)
    return np.asarray(counts) @ np.log1p(np.outer(gains, stakes))


def log_evidence(growth: ArrayLike) -> float:
    """The log of the whole wealth, from `log_growth`."""
    return float(np.logaddexp.reduce(_LOG_SHARES + np.asarray(growth)))


def is_proved(growth: ArrayLike, log_delta: float) -> bool:
    """Whether the wealth has reached 1/δ, by more than rounding could explain."""
    return log_evidence(growth) >= -log_delta * (1 + 1000 * MARGIN)
