"""Losses that the user defines: a table of costs or gains, or any bounded function."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from .._evidence.caveats import Caveat
from ._base import Facts, Metric
from ._regression import limit_read_from_rows
from ._sample import Array, Mask, Sample


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


@dataclass(frozen=True)
class Cost(Metric):
    """The mean cost of a decision.

    Parameters
    ----------
    costs : dict
        From ``(true label, predicted label)`` to what that outcome costs, in any unit. An
        outcome that is not listed costs 0, and a negative cost is a gain.
    name : str, default="cost"
        Its name in sentences and in a table of certificates.

    Examples
    --------
    >>> Cost({("churns", "stays"): 500, ("stays", "churns"): 40}).loss_range
    (0.0, 500.0)
    """

    costs: Mapping[tuple[Any, Any], float]
    _: KW_ONLY
    name: str = "cost"

    target = "cost"
    wording = "mean {name}"
    meaning = "The mean {name} is an average, with each outcome priced as listed below."
    is_rate = False
    _tells_wrong_answers_apart = True

    def __post_init__(self) -> None:
        if not (
            isinstance(self.costs, Mapping)
            and all(isinstance(pair, tuple) and len(pair) == 2 for pair in self.costs)
            and all(map(_is_finite, self.costs.values()))
            and any(self.costs.values())
        ):
            raise ValueError(
                f"{type(self).__name__} takes a dict from (true label, predicted label) to a "
                "finite number, and not all 0, such as {('sick', 'well'): 10, ('well', 'sick'): "
                f"1}}; got {self.costs!r:.80}."
            )
        object.__setattr__(self, "costs", {pair: float(c) for pair, c in self.costs.items()})

    def __hash__(self) -> int:
        return hash((frozenset(self.costs.items()), self.name))

    def _for(self, study: Any) -> "Cost":
        costs = {(study.spelt(t), study.spelt(p)): c for (t, p), c in self.costs.items()}
        if len(costs) < len(self.costs):
            raise ValueError(f"The {self.name} spells one outcome in two ways. List each once.")
        return replace(self, costs=costs)

    @property
    def _prices(self) -> Mapping[tuple[Any, Any], float]:
        """The loss of each outcome that is listed."""
        return self.costs

    @property
    def loss_range(self) -> tuple[float, float]:
        return min(0.0, *self._prices.values()), max(0.0, *self._prices.values())

    def losses(self, y: Array, predicted: Array) -> Array:
        result = np.zeros(len(y))
        for (true, answer), price in self._prices.items():
            result[(y == true) & (predicted == answer)] = price
        return result

    def _given_the_worst(self, sample: Sample) -> Mask | None:
        """A class that is new to a monitor has no price either."""
        is_new = sample.y.codes >= len(sample.classes)
        return is_new if sample.no_class is None else is_new | sample.no_class

    def _needs_labels(self, sample: Sample) -> Mask:
        can_cost = [sample.predicted == answer for (_, answer), c in self.costs.items() if c]
        return np.any(can_cost, axis=0)

    def _baseline(self, sample: Sample, weights: Array | None) -> float:
        means = dict.fromkeys(sample.classes, 0.0)
        for (true, answer), price in self._prices.items():
            means[answer] += price * float(np.average(sample.y == true, weights=weights))
        return min(means.values())

    def remarks(self, risk_bound: float) -> Facts:
        outcomes = (f"{c:g} for {t!r} predicted as {p!r}" for (t, p), c in self.costs.items())
        return [(f"{self.target.title()}s", f"{'; '.join(outcomes)}; otherwise 0")]

    def stored(self) -> dict[str, Any]:
        costs = [(str(true), str(answer), cost) for (true, answer), cost in self.costs.items()]
        return {**super().stored(), "settings": {"name": self.name, "costs": costs}}

    @classmethod
    def _from_settings(cls, **settings: Any) -> "Cost":
        costs = {(true, answer): cost for true, answer, cost in settings.pop("costs", ())}
        return cls(costs, **settings)


@dataclass(frozen=True)
class Gain(Cost):
    """The mean profit of a decision, certified from below.

    Parameters
    ----------
    costs : dict
        From ``(true label, predicted label)`` to what that outcome earns, in any unit. An outcome
        that is not listed earns 0, and a negative amount is a loss.
    name : str, default="profit"
        Its name in sentences and in a table of certificates.

    Examples
    --------
    >>> from pacbayes_sklearn import certify_predictions
    >>> y, called = [1, 0, 0, 0] * 100, [1, 1, 0, 0] * 100
    >>> round(certify_predictions(y, called, Gain({(1, 1): 90, (0, 1): -10}))["profit"].bound)
    17
    """

    _: KW_ONLY
    name: str = "profit"

    target = "gain"
    higher_is_better = True
    __hash__ = Cost.__hash__

    @property
    def _prices(self) -> Mapping[tuple[Any, Any], float]:
        return {outcome: 0.0 - profit for outcome, profit in self.costs.items()}

    def from_risk(self, risk: float) -> float:
        return 0.0 - risk


@dataclass(frozen=True)
class Loss(Metric):
    """The mean of your own bounded loss.

    Parameters
    ----------
    function : callable
        ``function(y_true, y_pred)`` takes two arrays and returns the loss of each row. A row's
        loss must not depend on the other rows.
    upper : float
        The largest loss that can ever occur. Decide it without looking at the rows.
    lower : float, default=0.0
        The smallest.
    scores : bool, default=False
        Give the function the model's probabilities in place of its labels: those of the positive
        class, or with more classes and no ``pos_label``, a column for each.
    name : str, default="loss"
        Its name in sentences and in a table of certificates.

    Examples
    --------
    >>> grades_off = Loss(lambda true, predicted: abs(true - predicted), upper=4, name="grades off")
    >>> grades_off.describe()
    'mean grades off'
    """

    function: Callable[[Array, Array], Any]
    _: KW_ONLY
    upper: float
    lower: float = 0.0
    scores: bool = False
    name: str = "loss"

    target = "loss"
    wording = "mean {name}"
    meaning = "The mean {name} averages a penalty that the issuer defined. Lower is better."
    columns = property(lambda self: ("y", "scores" if self.scores else "predicted"))
    _about = property(lambda self: "classes" if self.scores else None)
    is_rate = False
    _runs_users_code = True

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"Loss takes a function of two arrays; got {self.function!r:.80}.")
        if not (_is_finite(self.lower) and _is_finite(self.upper) and self.lower < self.upper):
            raise ValueError(
                f"Loss needs finite limits with lower < upper; got {self.lower} and {self.upper}. "
                "An unbounded loss has no certificate: cap it with numpy.minimum."
            )

    @property
    def loss_range(self) -> tuple[float, float]:
        return float(self.lower), float(self.upper)

    def losses(self, y: Array, predicted: Array) -> Array:
        try:
            return np.asarray(self.function(y, predicted), dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The function of {self.name!r} failed: {error} It must take two arrays and "
                "return one loss for each row; see numpy.vectorize."
            ) from error

    def _caveats(self, sample: Sample) -> list[Caveat]:
        return limit_read_from_rows(repr(self.name), self.loss_range, self._losses(sample))

    def remarks(self, risk_bound: float) -> Facts:
        return [("Range", f"each loss is declared to lie from {self.lower:g} to {self.upper:g}")]

    def stored(self) -> dict[str, Any]:
        lower, upper = self.loss_range
        settings = {"name": self.name, "lower": lower, "upper": upper}
        flags = {"scores": self.scores, "is_given": isinstance(self, GivenLoss)}
        settings |= {name: True for name, is_set in flags.items() if is_set}
        return {**super().stored(), "settings": settings}

    @classmethod
    def _from_settings(cls, **settings: Any) -> "Loss":
        return (GivenLoss if settings.pop("is_given", False) else Loss)(_not_stored, **settings)

    @classmethod
    def _from_text(cls, *arguments: Any, **keywords: Any) -> Metric:
        if len(arguments) not in (0, 2):
            raise TypeError
        lower, upper = arguments or (None, None)
        return GivenLoss(_not_stored, lower=lower, upper=upper, **keywords)


class GivenLoss(Loss):
    """The mean of a column of losses that were worked out already. "loss(0, 20)" names it."""

    columns = ("loss",)
    _runs_users_code = False

    def __post_init__(self) -> None:
        if self.upper is not None:  # otherwise the study has the range
            super().__post_init__()

    def _for(self, study: Any) -> Metric:
        if study.loss_range is None and self.upper is None:
            raise ValueError(
                'A column of losses needs limits that no row can ever pass. Write "loss(0, 20)", '
                "or on the command line, pass --loss-range 0 20."
            )
        if study.loss_range is None:
            return self
        if self.upper is not None and tuple(study.loss_range) != self.loss_range:
            raise ValueError(f"The loss has two ranges: {self.loss_range} and {study.loss_range}.")
        return replace(self, lower=study.loss_range[0], upper=study.loss_range[1])

    def losses(self, loss: Array) -> Array:  # type: ignore[override]
        return loss


def _not_stored(y: Array, predicted: Array) -> Array:
    raise LookupError("A certificate does not hold your loss function. Pass the Loss itself.")
