"""The largest of several subgroups' bounds, each at the full delta (Berger 1982)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from .base import Evidence, Spent
from .holdout import for_fixed_models


@dataclass(frozen=True, kw_only=True)
class WorstOf(Evidence):
    """The truly worst subgroup is a fixed one, and only its own bound has to hold.

    That is untrue of a posterior, which the rows have shaped, so it serves no stochastic predictor.
    """

    proves = for_fixed_models("worst_of")
    bounds_a_mean = False

    method: str = "worst_of"
    members: tuple[Evidence, ...]
    names: tuple[str, ...]  # of the subgroups
    worst_possible: float  # the bound for a subgroup without rows

    @classmethod
    def of(cls, members: Sequence[Evidence], names: Sequence[str], worst_possible: float) -> Self:
        return cls(
            predictor=members[0].predictor,
            n_samples=sum(member.n_samples for member in members),
            members=tuple(members),
            names=tuple(names),
            worst_possible=worst_possible,
        )

    def observed(self) -> float | None:
        seen = [member.observed() for member in self.members if member.n_samples]
        return max((value for value in seen if value is not None), default=None)

    def bound(self, spent: Spent) -> float:
        return max(m.bound(spent) if m.n_samples else self.worst_possible for m in self.members)

    def floor(self, delta: float) -> float:
        return max(member.floor(delta / len(self.members)) for member in self.members)

    def check(self, metric: Any) -> None:
        predictors = {member.predictor for member in self.members}
        if predictors != {self.predictor} or len(self.members) != len(self.names):
            raise ValueError("each subgroup needs evidence about the same predictor.")
