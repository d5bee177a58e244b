"""The public `Requirements`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..._evidence.caveats import Caveat, warn_of
from ..._portable import Portable
from ...metrics._base import Metric
from ...metrics._names import columns_for
from ...metrics._prevalence import at_prevalence, checked_prevalence
from ...metrics._regression import checked_range
from .. import context
from ..certify import Issuer, Terms
from ..lookup import NoCertificate, unwrap
from ..observations import Observations
from ..observe import model_record, observe
from .limits import is_number, read_limits, read_toml
from .line import risk_limit, shares_of_delta
from .planning import planned_rows
from .sequential import SequentialTest
from .verdict import Verdict

_BY_UNUSED = Caveat(
    "warning",
    "No requirement is about the subgroups of by=, so the verdict is about all rows together. To "
    'hold each subgroup to a limit, require a metrics.Worst, such as "worst(error)".',
)


@dataclass(frozen=True, kw_only=True)
class Requirements(Portable):
    """What a model must be proved to do. Write them down before you look at the test rows.

    Parameters
    ----------
    at_least, at_most : dict, default=None
        From a metric to its limit. A metric is a name such as "recall", an object from
        :mod:`~pacbayes_sklearn.metrics`, or text such as "ratio(selection_rate)". A
        "selection_rate" may be held from either side, and others from their worse side.
    delta : float, default=0.05
        The probability that a model which misses a requirement passes. It is not split among them.
    n_candidates : int, default=None
        How many models, or tries, you would accept a pass from. None takes the count that you
        gave the estimator, or 1.
    pos_label, classes, prevalence, y_range, mean_bound : default=None
        As for :func:`certify_predictions`.
    purpose, data : str, default=""
        What the model is for, and where the test rows come from, in your words for the report.

    Examples
    --------
    >>> needs = Requirements(at_least={"recall": 0.8}, at_most={"error": 0.1})
    >>> y, predicted = [1] * 100 + [0] * 300, [1] * 92 + [0] * 308
    >>> needs.check_predictions(y, predicted).outcome
    'pass'
    """

    at_least: Mapping[Any, float] | None = None
    at_most: Mapping[Any, float] | None = None
    delta: float = 0.05
    n_candidates: int | None = None
    pos_label: Any = None
    classes: Any = None
    prevalence: Any = None
    y_range: Any = None
    mean_bound: str | None = None
    purpose: str = ""
    data: str = ""

    def __post_init__(self) -> None:
        read_limits(self.at_least, self.at_most, self.y_range)
        for name in "at_least", "at_most":  # a later change to the user's dict must not count
            object.__setattr__(self, name, dict(getattr(self, name) or {}))
        for name, value in ("delta", self.delta), ("n_candidates", self.n_candidates or 1):
            if not is_number(value):
                raise ValueError(f"{name} must be one number; got {value!r:.80}.")
        Terms.of(self.delta, self.n_candidates, self.mean_bound and str(self.mean_bound))
        for name in "purpose", "data":
            if not isinstance(text := getattr(self, name), str):
                raise ValueError(f"{name} must be a description in words; got {text!r:.80}.")
        if self.classes is not None:
            if isinstance(self.classes, str) or not hasattr(self.classes, "__len__"):
                raise ValueError(f"classes must list the labels; got {self.classes!r:.80}.")
            object.__setattr__(self, "classes", list(self.classes))
        if self.y_range is not None:
            checked_range(self.y_range)
        self._limits_at_prevalence()

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> Requirements:
        """Read a TOML file with the parameters as keys, and `at_least` and `at_most` as tables."""
        try:
            return cls(**read_toml(path, [item.name for item in fields(cls)]))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    @property
    def _limits(self) -> tuple[tuple[Metric, float], ...]:
        return read_limits(self.at_least, self.at_most, self.y_range)

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """The metric of each requirement, as :func:`rows_to_label` takes them."""
        return tuple(metric for metric, _ in self._limits)

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    @property
    def _task(self) -> dict[str, Any]:
        return self._given("pos_label", "classes", "prevalence", "y_range")

    def _limits_at_prevalence(self) -> Sequence[tuple[Metric, float]]:
        """Enough to tell which metrics stay plain rates, before the classes are known."""
        if self.prevalence is None:
            return self._limits
        ends = checked_prevalence(self.prevalence, self.classes or [0, 1])
        return [(at_prevalence(metric, *ends, (1, 0)), limit) for metric, limit in self._limits]

    def check(
        self, model: Any, X: Any, y: Any, *, check_overlap: bool = True, **columns: Any
    ) -> Verdict:
        """Test a fitted model once. To look again as labels come in, use :meth:`start`.

        Parameters
        ----------
        model, X, y, check_overlap
            As for :func:`certify_metrics`.
        **columns
            Its ``by``, ``groups``, ``incumbent``, ``judge`` and ``scores``.

        Returns
        -------
        Verdict
        """
        _refuse_others(columns, "by", "groups", "incumbent", "judge", "scores")
        found = observe(model, X, y, self.metrics, strict=check_overlap, **self._task, **columns)
        verdict = self._decide(found)
        warn_of(verdict._limitations, 2)
        return verdict

    def check_predictions(self, y: Any, predicted: Any, **columns: Any) -> Verdict:
        """Test any system once, from its answers.

        Parameters
        ----------
        y, predicted
            As for :func:`certify_predictions`.
        **columns
            Its ``by``, ``groups``, ``incumbent``, ``incumbent_scores``, ``judge``, ``scores`` and
            ``decided``.

        Returns
        -------
        Verdict
        """
        known = "by", "groups", "incumbent", "incumbent_scores", "judge", "scores", "decided"
        _refuse_others(columns, *known)
        verdict = self._decide(Observations(self.metrics, y, predicted, **self._task, **columns))
        warn_of(verdict._limitations, 2)
        return verdict

    def _decide(self, observations: Observations, metrics: Sequence[Metric] = ()) -> Verdict:
        """`metrics` may stand in for its own, with labels spelt as the observations spell them."""
        metrics = metrics or self.metrics
        if observations.sample.subgroups and "by" not in columns_for(metrics):
            observations.caveats.append(_BY_UNUSED)
        terms = Terms.of(self.delta, self.n_candidates, self.mean_bound)
        issuer, findings = Issuer(observations, metrics, terms), []
        shares = shares_of_delta(issuer.metrics, observations.origin.sampler is not None)
        for metric, (_, limit), share in zip(issuer.metrics, self._limits, shares, strict=True):
            risk_limit(metric, limit)  # a regressor's range is known only now
            findings.append((issuer.one(metric, share=share), limit, len(observations.sample)))
        return Verdict._of(findings, self.purpose, self.data)

    def plan(
        self, assumed: Mapping[Any, float], power: float = 0.8, *, prevalence: float | None = None
    ) -> int:
        """How many rows to label, for a check to pass with probability `power`.

        It serves rates such as error, recall, precision and F1, on independent rows. For one
        requirement it is exact. For several, it adds their chances of not passing, which is safe.

        Parameters
        ----------
        assumed : dict
            The true value of each metric. Precision and "npv" also need a "selection_rate", or a
            "recall" and `prevalence`. For a model that abstains, add its "coverage".
        power : float, default=0.8
            The probability of a pass, if the assumed values are true.
        prevalence : float, default=None
            The positive class's share of the test rows, for recall, specificity and F1. None takes
            that of the requirements.

        Returns
        -------
        int
            The power is reached with this many rows, and with any more.

        Examples
        --------
        >>> Requirements(at_most={"error": 0.1}).plan({"error": 0.05})
        203
        """
        prevalence = self.prevalence if prevalence is None else prevalence
        delta = self.delta / (self.n_candidates or 1)
        return planned_rows(self._limits_at_prevalence(), assumed, prevalence, power, delta)

    def start(self, model: Any = None) -> SequentialTest:
        """Begin a test that takes labelled batches, and may be read after each.

        It serves metrics that are a mean over rows. Stop when ``outcome_`` is "pass" or "fail".

        Parameters
        ----------
        model : fitted estimator or callable, default=None
            The model whose predictions will come. The verdict then holds its fingerprint, and
            takes its classes and count of candidates. It is not run, and its rows are not checked.

        Returns
        -------
        SequentialTest

        Examples
        --------
        >>> test = Requirements(at_most={"error": 0.1}).start()
        >>> test.update([0, 1] * 10, [0, 1] * 10).outcome_
        'undecided'
        >>> test.update([1, 0] * 20, [1, 0] * 20).outcome_
        'pass'
        """
        settings = self._given("delta", "pos_label", "classes", "y_range", "purpose", "data")
        n_candidates, record = 1, {}
        if model is not None:
            if not callable(model):
                check_is_fitted(model)
            with suppress(NoCertificate):
                n_candidates = unwrap(model).n_compared_by_hand
            if self.classes is None and hasattr(model, "classes_"):
                settings["classes"] = np.asarray(model.classes_).tolist()
            record = context.record(model, np.array([]), np.zeros(0, int), **model_record(model))
            record = {k: v for k, v in record.items() if k not in ("classes", "largest_class")}
        settings |= {"n_candidates": self.n_candidates or n_candidates, "model_record": record}
        return SequentialTest(self._limits_at_prevalence(), **settings)


def _refuse_others(columns: Mapping[str, Any], *known: str) -> None:
    if others := [name for name in columns if name not in known]:
        raise TypeError(
            f"A check takes no {others[0]}=, only {', '.join(known)}. Terms such as delta and "
            "pos_label are fixed beforehand: give them to Requirements."
        )
