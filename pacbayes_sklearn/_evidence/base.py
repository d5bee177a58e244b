"""What every proof provides, and how delta is shared out. The proofs are in ``docs/maths.md``."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar, Protocol, Self

from ..bounds import _numerics as num
from ..exceptions import CertificateVerificationError
from .frozen import freeze, freeze_fields

Spent = Mapping[str, float]  # each use of delta, from the ledger


class Claimed(Protocol):
    """What a proof must know of a metric, to tell whether it can be about it."""

    target: ClassVar[str]
    is_error_by_label: ClassVar[bool]

    @property
    def loss_range(self) -> tuple[float, float]: ...


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What was observed on the certification rows, and the bound that follows from it."""

    known: ClassVar[dict[tuple[str, str], type[Evidence]]] = {}
    proves: ClassVar[tuple[tuple[str, str], ...]]  # the (predictor, method) pairs that it covers
    bounds_a_mean: ClassVar[bool] = True  # so it serves any metric that is one

    predictor: str
    method: str
    n_samples: int

    def __init_subclass__(cls) -> None:
        Evidence.known.update(dict.fromkeys(vars(cls).get("proves", ()), cls))

    def __post_init__(self) -> None:
        freeze_fields(self)

    def bound(self, spent: Spent) -> float:
        """The bound on the mean loss. It is asked for only if there are samples."""
        raise NotImplementedError

    def floor(self, delta: float) -> float:
        """A bound from the other side: the mean loss is at least this, but for a chance `delta`."""
        return -math.inf

    def observed(self) -> float | None:
        """The mean loss on the samples, likewise."""
        raise NotImplementedError

    def uses_of_delta(self) -> dict[str, float]:
        return {"bound": 1.0}

    def completed(self, spent: Spent) -> Self:
        """A copy with any intermediate figures worked out."""
        return self

    def figures(self) -> dict[str, Any]:
        """Those figures by name, each after the ones that it rests on."""
        return {}

    def ideal_bounds(self, spent: Spent) -> tuple[float, float]:
        """The bound as it would be with neither KL nor Monte Carlo, and with KL alone."""
        return self.bound(spent), self.bound(spent)

    def check(self, metric: Claimed) -> None:
        """Raise `ValueError` if this cannot be evidence about `metric`."""
        if metric.loss_range != (0, 1):
            raise ValueError(f"method {self.method!r} does not bound the {metric.target!r}.")

    @staticmethod
    def from_fields(values: Mapping[str, Any]) -> Evidence:
        """The evidence that has these fields. Others may be present if they are empty."""
        given = {name: value for name, value in freeze(values).items() if value not in (None, ())}
        predictor, method = given.get("predictor"), given.get("method")
        kind = Evidence.known.get((str(predictor), str(method)))
        if kind is None:
            problem = f"method {method!r} does not apply to predictor {predictor!r}."
        elif extra := sorted(given.keys() - {item.name for item in fields(kind)}):
            problem = f"the {method} bound for predictor {predictor!r} has no {extra}."
        elif lacking := [
            f.name for f in fields(kind) if f.default is MISSING and f.name not in given
        ]:
            problem = f"the {method} bound needs {lacking}."
        else:
            return kind(**given)
        raise CertificateVerificationError(f"The evidence is unusable: {problem}")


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
