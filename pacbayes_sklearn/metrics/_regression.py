"""How far a predicted number lies from the true one, and the limits that were declared for it."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from .._evidence.base import Evidence
from .._evidence.caveats import Caveat
from .._evidence.ranking import Quantile
from ._base import Composite, Facts, Metric
from ._designs import Rows
from ._sample import Array, Sample


def checked_range(y_range: Any) -> tuple[float, float]:
    ends = [float(end) for end in np.ravel(y_range).tolist() if isinstance(end, Real)]
    if np.size(y_range) != 2 or len(ends) != 2 or not 0 < ends[1] - ends[0] < 1e150:
        raise ValueError(
            f"y_range must be two finite numbers, (low, high) with low < high; got {y_range!r}. "
            'If y has no limit, certify a metrics.ErrorQuantile, or fit with y_range="auto".'
        )
    return ends[0], ends[1]


def _misses(sample: Sample) -> Array:
    """How far each prediction is off. One that is no number is off by infinity."""
    misses = np.nan_to_num(np.abs(sample.y - sample.predicted), nan=np.inf, posinf=np.inf)
    return misses if sample.unanswered is None else np.where(sample.unanswered, np.inf, misses)


@dataclass(frozen=True)
class AbsoluteError(Metric):
    """Either y and the predictions lie from `low` to `high`, or a miss is `capped` to match."""

    low: Any = None  # None takes the study's range
    high: Any = None
    capped: bool = True

    target = "absolute_error"
    wording = "mean absolute error"
    meaning = "The mean absolute error is how far a prediction lies from the truth, on average."
    is_rate = False
    power: ClassVar[int] = 1
    _about = "quantities"

    @property
    def loss_range(self) -> tuple[float, float]:
        return 0.0, (self.high - self.low) ** self.power

    def _for(self, study: Any) -> Metric:
        if self.low is not None:
            return self
        if study.y_range is None:
            raise ValueError(
                f"{self.target!r} needs y_range=(low, high), the values that y can ever take, "
                "since one huge miss could dominate a mean. A metrics.ErrorQuantile needs no range."
            )
        return replace(self, low=study.y_range[0], high=study.y_range[1], capped=study.clips_misses)

    @classmethod
    def _from_text(cls, *arguments: Any, **keywords: Any) -> Metric:
        return cls(*(checked_range(arguments) if arguments else ()), **keywords)

    def check_in_range(self, y: Array) -> None:
        outside = y[(y < self.low) | (y > self.high)]
        if len(outside) and not self.capped:
            raise ValueError(
                f"y holds {outside[0]:g}, outside y_range=({self.low:g}, {self.high:g}). Declare "
                'a range that holds for any row, or use y_range="auto" to cap the loss.'
            )

    def losses(self, y: Array, predicted: Array) -> Array:
        self.check_in_range(y)
        miss = np.fmin(np.abs(y - predicted), self.high - self.low)  # NaN counts as the worst
        return np.minimum(miss**self.power, self.loss_range[1])

    def _caveats(self, sample: Sample) -> list[Caveat]:
        width = self.high - self.low
        if not (n_clipped := int(np.sum(_misses(sample) > width))):
            return []
        caveat = (
            f"The loss was capped. {n_clipped:,} of the {len(sample):,} rows are missed by "
            f"more than {width:g}, the width of y's range, and are clipped to that. The unclipped "
            "loss may exceed the certificate. Declare a y_range that covers it."
        )
        return [Caveat("warning", caveat)]

    def describe(self) -> str:
        if not self.capped:
            return self.wording
        return f"{self.wording}, with each row's loss clipped at {self.loss_range[1]:,.5g},"

    def explain(self) -> str:
        clipped = (
            f" Here it is clipped: a miss of more than {self.high - self.low:,.5g} counts as only "
            "that much, so the unclipped figure may be larger."
        )
        return self.meaning + (clipped if self.capped else "")

    def remarks(self, risk_bound: float) -> Facts:
        terms = "; a larger miss is clipped" if self.capped else ", declared for every row"
        return [("Range of y", f"{self.low:g} to {self.high:g}{terms}")]


class SquaredError(AbsoluteError):
    target = "squared_error"
    wording = "mean squared error"
    meaning = (
        "The mean squared error is the average of each miss multiplied by itself, so large misses "
        "count for much more."
    )
    power = 2


@dataclass(frozen=True)
class WithinTolerance(Metric):
    tolerance: Any = None  # None takes the regressor's

    target = "within_tolerance"
    wording = "share of predictions within {tolerance:g} of the truth"
    meaning = "A prediction counts as good if it misses by at most {tolerance:g}."
    higher_is_better = True
    _about = "quantities"

    def _for(self, study: Any) -> Metric:
        if self.tolerance is None and not isinstance(study.fitted_metric, WithinTolerance):
            raise ValueError('Say how close is close enough, as in "within_tolerance(2.5)".')
        return study.fitted_metric if self.tolerance is None else self

    @classmethod
    def _from_text(cls, *arguments: Any, **keywords: Any) -> Metric:
        if not all(0 <= tolerance < math.inf for tolerance in arguments):
            raise TypeError
        return cls(*arguments, **keywords)

    def losses(self, y: Array, predicted: Array) -> Array:
        return ~(np.abs(y - predicted) <= self.tolerance)


@dataclass(frozen=True)
class ErrorQuantile(Composite):
    """The miss that a regressor stays within on a given share of rows.

    It needs no range, so it suits heavy tails. Each prediction plus or minus the bound is an
    interval that holds the truth for at least that share of new rows. With too few rows, the
    bound is infinite.

    Parameters
    ----------
    share : float in (0, 1), default=0.9
        The share of rows whose absolute error is at most the certified one.

    Examples
    --------
    >>> from pacbayes_sklearn import certify_predictions
    >>> certify_predictions(range(100), [0] * 100, [ErrorQuantile(0.9)])["error_quantile"].bound
    95.0
    """

    share: float = 0.9

    target = "error_quantile"
    is_rate = False
    loss_range = (0.0, math.inf)
    proof = Quantile
    _about = "quantities"

    def __post_init__(self) -> None:
        if not (isinstance(self.share, Real) and 0 < self.share < 1):
            raise ValueError(f"ErrorQuantile takes a share between 0 and 1; got {self.share!r}.")

    @property
    def key(self) -> str:
        return f"error_quantile({self.share:g})"

    def describe(self) -> str:
        return f"{100 * self.share:g}% quantile of the absolute error"

    def explain(self) -> str:
        return f"On {100 * self.share:g}% of rows, the model misses by no more than that quantile."

    def remarks(self, risk_bound: float) -> Facts:
        share = f"{100 * self.share:g}%"
        return [("Interval", f"prediction ± the {share} bound holds the truth for {share} of rows")]

    def _evidence(self, sample: Sample, design: Rows) -> Evidence:
        return Quantile.of(_misses(sample), self.share, **design.draw)

    def _agrees_with(self, evidence: Quantile) -> bool:
        return evidence.quantile == self.share


_MANY_TIES = 5  # so many rows at a limit show that it is a real one
_FEW_VALUES = 12  # as on a rating scale, whose ends are real too
_CALENDAR_LIMITS = 24, 31, 36, 48, 52, 365, 366  # such as the days of exposure in a year


def limit_read_from_rows(name: str, limits: tuple[float, ...], values: Array) -> list[Caveat]:
    """A caveat if a limit is the very extreme of `values`, and neither round nor often reached."""
    if len(np.unique(values)) <= _FEW_VALUES:
        return []
    for limit in limits:
        n_ties = np.isclose(values, limit, 1e-6, 0).sum()
        is_round = limit == float(f"{limit:.1g}") or limit in _CALENDAR_LIMITS
        is_round &= not limit == n_ties == 1  # as after dividing by the largest value
        is_extreme = any(math.isclose(limit, v, rel_tol=1e-6) for v in (values.min(), values.max()))
        if is_extreme and not is_round and n_ties < _MANY_TIES:
            caveat = (
                f"The limit {limit:g} in {name} is the most extreme value in these rows, so it was "
                "probably read from them. A later row can pass it, and the certificate is then too "
                "small. Declare limits that no row can ever pass."
            )
            return [Caveat("limit_from_rows", caveat)]
    return []
