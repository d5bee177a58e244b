"""Losses that the user defines: a table of costs, or any bounded function."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from .._evidence.caveats import Caveat
from ._base import Facts, Metric
from ._limits import limit_read_from_rows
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

    def __post_init__(self) -> None:
        if not (
            isinstance(self.costs, Mapping)
            and all(isinstance(pair, tuple) and len(pair) == 2 for pair in self.costs)
            and all(map(_is_finite, self.costs.values()))
            and any(self.costs.values())
        ):
            raise ValueError(
                "Cost takes a dict from (true label, predicted label) to a finite number, and not "
                f"all 0, such as {{('sick', 'well'): 10, ('well', 'sick'): 1}}; "
                f"got {self.costs!r:.80}."
            )
        object.__setattr__(self, "costs", {pair: float(c) for pair, c in self.costs.items()})

    def __hash__(self) -> int:
        return hash((frozenset(self.costs.items()), self.name))

    def among(self, classes: list[Any]) -> Cost:
        if unknown := [label for pair in self.costs for label in pair if label not in classes]:
            raise ValueError(
                f"The costs name the unknown label {unknown[0]!r}; the classes are {classes}. "
                "Write each key as (true label, predicted label)."
            )
        spelt = {label: label for label in classes}
        return replace(self, costs={(spelt[t], spelt[p]): c for (t, p), c in self.costs.items()})

    @property
    def loss_range(self) -> tuple[float, float]:
        return min(0.0, *self.costs.values()), max(0.0, *self.costs.values())

    def losses(self, y: Array, predicted: Array) -> Array:
        result = np.zeros(len(y))
        for (true, answer), cost in self.costs.items():
            result[(y == true) & (predicted == answer)] = cost
        return result

    def _needs_labels(self, sample: Sample) -> Mask:
        can_cost = [sample.predicted == answer for (_, answer), c in self.costs.items() if c]
        return np.any(can_cost, axis=0)

    def _baseline(self, sample: Sample) -> float:
        means = dict.fromkeys(sample.classes, 0.0)
        for (true, answer), cost in self.costs.items():
            means[answer] += cost * float(np.mean(sample.y == true))
        return min(means.values())

    def remarks(self, risk_bound: float) -> Facts:
        outcomes = (f"{c:g} for {t!r} predicted as {p!r}" for (t, p), c in self.costs.items())
        return [("Costs", f"{'; '.join(outcomes)}; otherwise 0")]

    def stored(self) -> dict[str, Any]:
        costs = [(str(true), str(answer), cost) for (true, answer), cost in self.costs.items()]
        return {**super().stored(), "settings": {"name": self.name, "costs": costs}}

    @classmethod
    def _from_settings(cls, **settings: Any) -> Cost:
        costs = {(true, answer): cost for true, answer, cost in settings.pop("costs", ())}
        return cls(costs, **settings)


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
    meaning = (
        "The mean {name} is the average of a penalty that the issuer defined. Lower is better."
    )
    columns = property(lambda self: ("y", "scores" if self.scores else "predicted"))
    _about = property(lambda self: "classes" if self.scores else None)
    is_rate = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(
                f"Loss takes a function of (y_true, y_pred); got {self.function!r:.80}."
            )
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
        return limit_read_from_rows(repr(self.name), (self.upper,), self._losses(sample))

    def remarks(self, risk_bound: float) -> Facts:
        return [("Range", f"no row's {self.name} can leave {self.lower:g} to {self.upper:g}")]

    def stored(self) -> dict[str, Any]:
        lower, upper = self.loss_range
        settings = {"name": self.name, "lower": lower, "upper": upper}
        return {
            **super().stored(),
            "settings": settings | ({"scores": True} if self.scores else {}),
        }

    @classmethod
    def _from_settings(cls, **settings: Any) -> Loss:
        return cls(_not_stored, **settings)


def _not_stored(y: Array, predicted: Array) -> Array:
    raise LookupError("A certificate does not hold your loss function. Pass the Loss itself.")
