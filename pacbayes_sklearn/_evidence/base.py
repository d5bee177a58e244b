"""What every proof provides, how delta is shared out, and the hold-out bound for a fixed model.

The proofs themselves are in ``docs/maths.md``.
"""

import math
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields, replace
from itertools import product
from typing import Any, ClassVar, Protocol, Self, dataclass_transform

import numpy as np
from scipy.special import logsumexp

from .. import bounds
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


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What was observed on the certification rows, and the bound that follows from it.

    Each subclass becomes a frozen dataclass, whose fields are what a certificate stores.
    """

    known: ClassVar["dict[tuple[str, str], type[Evidence]]"] = {}
    predictors: ClassVar[tuple[str, ...]] = ("deterministic",)  # that it covers
    methods: ClassVar[tuple[str, ...]]  # that it has, if there are more than its default `method`
    bounds_a_mean: ClassVar[bool] = True  # so it serves any metric that is one

    predictor: str
    method: str
    n_samples: int

    def __init_subclass__(cls) -> None:
        own = vars(dataclass(frozen=True, kw_only=True)(cls))
        methods = own.get("methods", [own["method"]] if "method" in own else [])
        Evidence.known.update(dict.fromkeys(product(cls.predictors, methods), cls))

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
    def from_fields(values: Mapping[str, Any]) -> "Evidence":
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


def error_rate(n_errors: int, n_samples: int) -> float:
    rate = num.count("n_errors", n_errors, least=0) / num.count("n_samples", n_samples)
    return float(num.rate("n_errors / n_samples", rate))


def finite(name: str, value: float | None) -> float:
    if value is None or not math.isfinite(value):
        raise ValueError(f"the bound needs a finite {name}; got {value}.")
    return value


def occam_penalty(log_ratio: float, spacing: float) -> float:
    """-ln b(exp(-r)) for the levels u_j = exp(-j·spacing) with weights 1/(j(j + 1)), j ≥ 1.

    The weights sum to 1. Cutting the sum short only raises the penalty.
    """
    if not 1e-3 <= spacing <= 1e3:
        raise ValueError(f"level_spacing must be in [0.001, 1000]; got {spacing}.")
    first = max(1, math.ceil(log_ratio / spacing * (1 + num.MARGIN)))
    j = float(first) + np.arange(math.ceil(30 / spacing))
    return -float(logsumexp(-spacing * j - np.log(j) - np.log(j + 1))) * (1 + num.MARGIN)


class FixedModel(Evidence):
    """A proof for a model that is independent of the rows.

    By Occam's hammer, it also holds for a network drawn from a posterior that has seen them,
    at a delta reduced by how far that draw lies from the prior.
    """

    predictors: ClassVar[tuple[str, ...]] = "deterministic", "draw"
    draw_fields: ClassVar = "predictor", "kl", "log_density_ratio", "level_spacing"

    predictor: str = "deterministic"
    kl: float | None = None
    log_density_ratio: float | None = None
    level_spacing: float | None = None

    def bound_at(self, log_delta: float) -> float:
        raise NotImplementedError

    def floor_at(self, log_delta: float) -> float:
        return -math.inf

    def log_level(self, delta: float) -> float:
        """The logarithm of what is left of `delta` once a drawn network has paid."""
        if self.predictor != "draw":
            return math.log(delta)
        ratio = finite("log_density_ratio", self.log_density_ratio)
        return math.log(delta) - occam_penalty(ratio, finite("level_spacing", self.level_spacing))

    def bound(self, spent: Spent) -> float:
        return self.bound_at(self.log_level(spent["bound"]))

    def floor(self, delta: float) -> float:
        return self.floor_at(self.log_level(delta)) if self.n_samples else -math.inf

    def ideal_bounds(self, spent: Spent) -> tuple[float, float]:
        """The levels are a price of moving from the prior, so they count as KL."""
        return self.bound_at(math.log(spent["bound"])), self.bound(spent)

    def check_predictor(self) -> None:
        drawn = self.kl, self.log_density_ratio, self.level_spacing
        if self.predictor != "draw" and drawn != (None, None, None):
            raise ValueError("a drawn network's evidence does not bound a deterministic one.")

    def check(self, metric: Any) -> None:
        self.check_predictor()
        if self.bounds_a_mean:
            super().check(metric)


class HoldOut(FixedModel):
    """`n_errors` of the `n_samples` rows that count were failures."""

    methods = "binomial", "chernoff"

    method: str = "binomial"
    n_errors: int

    def observed(self) -> float:
        return error_rate(self.n_errors, self.n_samples)

    def bound_at(self, log_delta: float) -> float:
        observed = self.observed()
        if self.method == "chernoff":
            return bounds.kl_inverse_upper(observed, -log_delta / self.n_samples)
        arguments = np.array([self.n_errors, self.n_samples, log_delta], dtype=float)
        return float(num.binomial_tail_inverse(*arguments))

    def floor_at(self, log_delta: float) -> float:
        return 1 - replace(self, n_errors=self.n_samples - self.n_errors).bound_at(log_delta)
