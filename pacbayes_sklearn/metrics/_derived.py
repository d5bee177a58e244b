"""The base of metrics that are made from another."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from .._evidence.caveats import Caveat
from ._base import Facts, Metric
from ._names import as_metric
from ._sample import Mask, Sample


@dataclass(frozen=True)
class Derived(Metric):
    """It reads as the metric that it is made `of` does, unless a subclass says otherwise."""

    of: Any  # a metric, or its name

    columns = property(lambda self: self.of.columns)
    higher_is_better = property(lambda self: self.of.higher_is_better)
    is_rate = property(lambda self: self.of.is_rate)
    _about = property(lambda self: self.of._about)
    _tells_wrong_answers_apart = property(lambda self: self.of._tells_wrong_answers_apart)
    _runs_users_code = property(lambda self: self.of._runs_users_code)

    def __post_init__(self) -> None:
        object.__setattr__(self, "of", as_metric(self.of))

    @property
    def key(self) -> Any:
        return f"{self.target}({self.of.key})"

    @property
    def loss_range(self) -> tuple[float, float]:
        return self.of.loss_range

    def from_risk(self, risk: float) -> float:
        return self.of.from_risk(risk)

    def remarks(self, risk_bound: float) -> Facts:
        return self.of.remarks(risk_bound)

    def _for(self, study: Any) -> Metric:
        return replace(self, of=self.of._for(study))

    def _settled(self, sample: Sample) -> Metric:
        return replace(self, of=self.of._settled(sample))

    def _needs_labels(self, sample: Sample) -> Mask:
        return self.of._needs_labels(sample)

    def _may_count(self, sample: Sample) -> Mask:
        return self.of._may_count(sample)

    def _accusations(self, sample: Sample) -> None:
        return None

    def _caveats(self, sample: Sample) -> list[Caveat]:
        return self.of._caveats(sample)

    def stored(self) -> dict[str, Any]:
        stored = super().stored()
        return {**stored, "settings": {**stored["settings"], "of": self.of.stored()}}

    @classmethod
    def _from_settings(cls, **settings: Any) -> Metric:
        return cls(Metric.restore(**settings.pop("of", {})), **settings)


def innermost(metric: Metric) -> Metric:
    return innermost(metric.of) if isinstance(metric, Derived) else metric


def with_innermost(metric: Metric, inner: Metric) -> Metric:
    if isinstance(metric, Derived):
        return replace(metric, of=with_innermost(metric.of, inner))
    return inner
