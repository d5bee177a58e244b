"""How `delta`, the total chance of a false statement, is shared out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..bounds import _numerics as num


@dataclass(frozen=True)
class Ledger:
    """Candidates share `delta`, then one candidate's statements, then one statement's classes."""

    delta: float
    n_candidates: int = 1
    statement_share: float = 1.0
    n_classes: int = 1

    def spend(self, uses: Mapping[str, float]) -> dict[str, float]:
        """Every use of `delta`, when one proof splits its part in the shares `uses`."""
        delta = float(num.open_rate("delta", self.delta))
        candidate = 1 / float(num.count("n_candidates", self.n_candidates))
        if not 0 < self.statement_share <= 1:
            raise ValueError(f"statement_share must be in (0, 1]; got {self.statement_share}.")
        statement = candidate * self.statement_share
        own = statement / float(num.count("n_classes_sharing", self.n_classes))
        shares = {
            **{use: own * share for use, share in uses.items()},
            "other_classes": statement - own,
            "other_statements": candidate - statement,
            "other_candidates": 1 - candidate,
        }
        shares = {use: share for use, share in shares.items() if share > 0}
        if len(shares) > 1:
            delta *= 1 - 1e-15  # so that rounding cannot lift the sum above delta
        return {use: delta * share for use, share in shares.items()}
