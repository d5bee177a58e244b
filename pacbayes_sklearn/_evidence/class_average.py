"""The mean of the classes' bounds, which bounds the balanced error."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..bounds import _numerics as num
from .base import Evidence, Spent


@dataclass(frozen=True, kw_only=True)
class ClassAverage(Evidence):
    proves = (("deterministic", "mean"), ("draw", "mean"), ("stochastic", "mean"))
    bounds_a_mean = False

    method: str = "mean"
    parts: tuple[Any, ...]  # a certificate for each class

    def uses_of_delta(self) -> dict[str, float]:
        return {"classes": 1.0}

    def completed(self, spent: Spent) -> ClassAverage:
        return replace(self, n_samples=sum(part.n_samples for part in self.parts))

    def figures(self) -> dict[str, int]:
        return {"n_samples": self.n_samples}

    def observed(self) -> float | None:
        risks = [part.empirical_risk for part in self.parts if part.empirical_risk is not None]
        return float(np.mean(risks)) if len(risks) == len(self.parts) else None

    def bound(self, spent: Spent) -> float:
        return num.round_up(np.mean([part.risk_bound for part in self.parts], axis=0))

    def check(self, metric: Any) -> None:
        """The classes' certificates check themselves."""

    def floor(self, delta: float) -> float:
        floors = [max(part.evidence.floor(delta / len(self.parts)), 0.0) for part in self.parts]
        return float(np.mean(floors))
