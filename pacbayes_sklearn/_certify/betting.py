"""Evidence that a mean loss exceeds its limit, as the wealth of someone who bets that it does.

The proof is under "Monitoring" in ``docs/maths.md``. Stored monitors depend on the constants.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..bounds._numerics import Floats, Integers

N_BETS = 40
_LEAST_RISE = 1 / 64  # in the odds of a failure; the most cautious bet is the best one for it
_MOST_ODDS = 32  # the boldest bet stakes 32 parts of its wealth, and keeps 1
_EARLY_UNITS = 1000  # starting times within about this many weigh alike
_BLOCK = 16_384  # distinct losses at a time, which bounds the memory


@dataclass(frozen=True)
class Bettor:
    """One unit of wealth, spread over bets and over the batches at which betting may start."""

    n_units: int = 0
    total_loss: float = 0.0  # these two are only shown
    total_weight: float = 0.0
    log_wealth: tuple[float, ...] = ()  # of each bet, summed over its starts so far
    waiting: tuple[tuple[int, ...], ...] = ()  # each class's errors and rows, not yet bet on

    def __post_init__(self) -> None:
        if self.n_units < 0 or len(self.log_wealth) != (N_BETS if self.n_units else 0):
            raise ValueError(f"Malformed monitor: each statement must hold {N_BETS} bets.")

    @property
    def log_evidence(self) -> float:
        return float(np.logaddexp.reduce([*self.log_wealth, math.log(_reserve(self.n_units))]))

    def after(self, losses: Floats, weights: Floats, limit: float, repeats: Any = None) -> "Bettor":
        """The state after a batch of independent losses in [0, 1], whose order plays no part.

        Each counts `repeats` times, which may be a fraction; by default, once.
        """
        if not len(losses):
            return self
        repeats = np.ones(len(losses)) if repeats is None else repeats
        n_new = round(repeats.sum())
        fresh = math.log(_released(self.n_units, n_new) / N_BETS)
        log_wealth = np.logaddexp(self.log_wealth or np.full(N_BETS, -np.inf), fresh)
        odds = np.geomspace(_LEAST_RISE * limit, _MOST_ODDS, N_BETS)
        stakes = odds / (1 + odds)
        gains, which = np.unique(weights * (losses / limit - 1), return_inverse=True)
        counts = np.bincount(which, repeats)
        for start in range(0, len(gains), _BLOCK):
            block = slice(start, start + _BLOCK)
            log_wealth += counts[block] @ np.log1p(np.outer(gains[block], stakes))
        return Bettor(
            self.n_units + n_new,
            self.total_loss + float(losses @ (weights * repeats)),
            self.total_weight + float(weights @ repeats),
            tuple(log_wealth.tolist()),
        )

    def after_classes(self, counts: Integers, limit: float) -> "Bettor":
        """Likewise for a balanced error, from each class's errors and rows.

        Every class counts as much as the one with the fewest rows, so all wait until each has one.
        """
        totals = np.add(counts, self.waiting or 0)
        errors, sizes = totals.T
        if not sizes.all():
            return replace(self, waiting=tuple(map(tuple, totals.tolist())))
        wrong = sizes.min() * np.sum(errors / sizes)
        repeats = np.array([wrong, sizes.min() * len(sizes) - wrong])
        return self.after(np.array([1.0, 0.0]), np.ones(2), limit, repeats)


def _reserve(n_units: int) -> float:
    """The wealth kept for later starts. It falls so slowly that old monitors stay alert."""
    return 1 / (1 + math.log1p(n_units / _EARLY_UNITS))


def _released(n_before: int, n_new: int) -> float:
    """How far the reserve falls over a batch, without subtracting nearly equal numbers."""
    growth = math.log1p(n_new / (_EARLY_UNITS + n_before))
    return growth * _reserve(n_before) * _reserve(n_before + n_new)
